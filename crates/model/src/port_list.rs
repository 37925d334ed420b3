//! What `--device` says: one port, a list, every rail, or every rail but some.

use std::str::FromStr;

use crate::path::DeviceRequest;

/// The longest list that is accepted. No machine has nearly this many ports.
const MOST_NAMES: usize = 256;

/// The value of `--device`, such as `mlx5_0`, `mlx5_0,mlx5_1:2`, `all`, `all,mlx5_8` or
/// `^mlx5_2,mlx5_5`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PortList {
    /// Whether every rail is used, apart from those in `excluded`.
    pub every_rail: bool,
    /// Ports that are used whether or not they are rails.
    pub named: Vec<DeviceRequest>,
    /// Rails that are left out.
    pub excluded: Vec<DeviceRequest>,
}

impl FromStr for PortList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let excludes = text.trim_start().strip_prefix('^');
        let mut list = Self { every_rail: excludes.is_some(), ..Self::default() };
        let words: Vec<&str> = excludes.unwrap_or(text).split(',').map(str::trim).collect();
        if words.len() > MOST_NAMES {
            return Err(format!("a list may have at most {MOST_NAMES} names"));
        }
        for word in words {
            let names = match (word, excludes) {
                ("all", Some(_)) => return Err("^all leaves no port".into()),
                ("all", None) => {
                    list.every_rail = true;
                    continue;
                }
                _ if word.starts_with('^') => {
                    return Err("write ^ once, ahead of the whole list: ^mlx5_0,mlx5_1".into());
                }
                (_, Some(_)) => &mut list.excluded,
                (_, None) => &mut list.named,
            };
            let name = word.parse()?;
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(list)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn names(requests: &[DeviceRequest]) -> Vec<String> {
        requests.iter().map(DeviceRequest::to_string).collect()
    }

    #[test]
    fn lists_and_exclusions() {
        let read = |text: &str| {
            let list: PortList = text.parse().unwrap();
            (list.every_rail, names(&list.named).join(" "), names(&list.excluded).join(" "))
        };
        assert_eq!(read("a, b:2,a"), (false, "a b:2".into(), "".into()));
        assert_eq!(read("all"), (true, "".into(), "".into()));
        assert_eq!(read("all,a"), (true, "a".into(), "".into()));
        assert_eq!(read("^a,b:1"), (true, "".into(), "a b:1".into()));
        for bad in ["", "^", "a,", "a,^b", "^a,^b", "^all", "a:0", &["a"; 257].join(",")] {
            assert!(bad.parse::<PortList>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_accepted_reads_the_same_when_written_again(text in "[ab12^:, ]{0,12}") {
            let Ok(list) = text.parse::<PortList>() else { return Ok(()) };
            let again = match list.every_rail {
                true => format!("^{}", names(&list.excluded).join(",")),
                false => names(&list.named).join(","),
            };
            prop_assert_eq!(again.parse(), Ok(list));
        }
    }
}
