//! Reads and writes lists of hosts in Slurm's form, such as `node[01-64],login`, and reads host
//! files.

use std::collections::HashSet;

/// The most hosts in a list. It is above the size of the largest clusters, and low enough that a
/// mistyped range is refused at once.
pub const MOST_HOSTS: usize = 65_536;
const LONGEST_NAME: usize = 300;

/// Returns the names in a list, in order and without repeats. The error says what is wrong with it.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for item in items(list)? {
        hosts.extend(of_item(item, MOST_HOSTS - hosts.len())?);
    }
    Ok(distinct(hosts))
}

/// Removes repeated names, and keeps the order.
pub fn distinct(mut hosts: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    hosts.retain(|host| seen.insert(host.clone()));
    hosts
}

/// Splits a list at the commas and blanks that are outside brackets.
fn items(list: &str) -> Result<Vec<&str>, String> {
    let (mut depth, mut is_balanced) = (0, true);
    let items = list.split(|c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        is_balanced &= (0..=1).contains(&depth);
        depth == 0 && (c == ',' || c.is_whitespace())
    });
    let items = items.filter(|item| !item.is_empty()).collect();
    (is_balanced && depth == 0).then_some(items).ok_or_else(|| "its brackets do not match".into())
}

/// Expands one item, such as `r[1-2]n[1-8]`, to at most `room` names.
fn of_item(item: &str, room: usize) -> Result<Vec<String>, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:%@[],#".contains(c);
    let not_a_name = || format!("'{}' is not a host's name", start_of(item));
    if item.starts_with('-') || !item.chars().all(is_plain) {
        return Err(not_a_name());
    }
    let too_many = || format!("it names over {} hosts", crate::units::grouped(MOST_HOSTS as u64));
    let (mut names, mut rest) = (vec![String::new()], item);
    while !rest.is_empty() {
        let bracketed = rest.strip_prefix('[').and_then(|it| it.split_once(']'));
        let (parts, after) = match bracketed {
            // These brackets hold an IPv6 address and not a range.
            Some((inside, after)) if inside.contains(':') => (vec![format!("[{inside}]")], after),
            Some((inside, after)) => (numbers(inside, room).ok_or_else(too_many)??, after),
            None => {
                let (text, after) =
                    rest.split_at(rest[1..].find('[').map_or(rest.len(), |at| at + 1));
                (vec![text.to_owned()], after)
            }
        };
        if names.len().saturating_mul(parts.len()) > room {
            return Err(too_many());
        }
        let longest = |all: &[String]| all.iter().map(String::len).max().unwrap_or(0);
        if longest(&names) + longest(&parts) > LONGEST_NAME {
            return Err(format!("a name is over {LONGEST_NAME} characters long"));
        }
        let extended = |name| parts.iter().map(move |part| format!("{name}{part}"));
        names = names.into_iter().flat_map(extended).collect();
        rest = after;
    }
    names.iter().all(|name| has_host(name)).then_some(names).ok_or_else(not_a_name)
}

/// Shortens a bad name for an error message.
fn start_of(text: &str) -> String {
    text.chars().take(40).collect()
}

/// Whether anything is left of the name without its user and its port.
fn has_host(name: &str) -> bool {
    !crate::text::user_and_host(split_port(name).0).1.is_empty()
}

/// Expands ranges such as `01-03,7`. Numbers are padded to the width of the first in their range.
/// Returns `None` if there are more than `room`.
fn numbers(ranges: &str, room: usize) -> Option<Result<Vec<String>, String>> {
    let mut all = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (first.parse::<u32>(), last.parse::<u32>(), first.len()) {
            (Ok(from), Ok(to), width @ ..=10) if from <= to => {
                if (to - from) as usize >= room - all.len() {
                    return None;
                }
                all.extend((from..=to).map(|number| format!("{number:0width$}")));
            }
            _ => return Some(Err(format!("'{}' is not a range like 01-64", start_of(range)))),
        }
    }
    Some(Ok(all))
}

/// Reads the text of a host file for mpirun, pdsh or PBS.
///
/// In such files, `NAME:N` can give a number of slots. So N is taken as a port only if it is 1,024
/// or more.
pub fn of_file(text: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    let lines = (1..).zip(text.split('\n'));
    // A carriage return alone ends a line too, but editors do not count it as one.
    for (number, line) in lines.flat_map(|(number, it)| it.split('\r').map(move |it| (number, it)))
    {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        // The names end where options begin, as in `slots=4`, `slots = 4`, or Grid Engine's `node1
        // 4 all.q@node1 UNDEFINED`.
        let words: Vec<&str> = words.collect();
        let is_option = |at: usize| {
            words[at].contains('=')
                || words.get(at + 1).is_some_and(|next| next.starts_with('='))
                || (at > 0 && words[at].bytes().all(|byte| byte.is_ascii_digit()))
        };
        let names = &words[..(0..words.len()).find(|&at| is_option(at)).unwrap_or(words.len())];
        let named = expand(&names.join(" ")).map_err(|flaw| format!("line {number}: {flaw}"))?;
        hosts.extend(named.into_iter().map(|host| match split_port(&host) {
            (name, Some(..1024)) => name.to_owned(),
            _ => host,
        }));
        // PBS repeats a host for each of its CPUs.
        if hosts.len() > 4 * MOST_HOSTS {
            hosts = distinct(hosts);
            if hosts.len() > MOST_HOSTS {
                break;
            }
        }
    }
    let hosts = distinct(hosts);
    (hosts.len() <= MOST_HOSTS).then_some(hosts).ok_or_else(|| "it names too many hosts".into())
}

/// Splits the port off `node1:18600` or `[::1]:18600`. A name without one is returned whole.
pub fn split_port(host: &str) -> (&str, Option<u16>) {
    match host.rsplit_once(':').map(|(name, port)| (name, port.parse())) {
        Some((name, Ok(port))) if !name.contains(':') || name.ends_with(']') => (name, Some(port)),
        _ => (host, None),
    }
}

/// Writes hosts as a short list that Slurm reads, such as `n[9-10,12],login`. Names with different
/// stems stay in the order in which they first appear.
pub fn compress<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    let mut stems: Vec<(&str, Vec<(usize, u32)>)> = Vec::new();
    let mut places = std::collections::HashMap::new();
    for host in hosts {
        let stem = host.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = host[stem.len()..].parse::<u32>().ok().filter(|_| !host.contains(':'));
        // An address is easier to read whole.
        let is_address = host.parse::<std::net::IpAddr>().is_ok();
        let Some(number) = number.filter(|_| host.len() - stem.len() <= 10 && !is_address) else {
            stems.push((host, Vec::new()));
            continue;
        };
        let place = *places.entry(stem).or_insert_with(|| {
            stems.push((stem, Vec::new()));
            stems.len() - 1
        });
        stems[place].1.push((host.len() - stem.len(), number));
    }
    distinct(stems.into_iter().map(|(stem, numbers)| with_ranges(stem, numbers)).collect())
        .join(",")
}

/// Writes `stem[01-03,7]`. Each of `numbers` is a count of digits and a value.
fn with_ranges(stem: &str, mut numbers: Vec<(usize, u32)>) -> String {
    numbers.sort_unstable();
    numbers.dedup();
    let text = |(width, number): (usize, u32)| format!("{number:0width$}");
    let mut ranges: Vec<[(usize, u32); 2]> = Vec::new();
    for &next in &numbers {
        let continues = |[first, last]: &[(usize, u32); 2]| {
            last.1.checked_add(1) == Some(next.1) && text((first.0, next.1)) == text(next)
        };
        match ranges.last_mut() {
            Some(range) if continues(range) => range[1] = next,
            _ => ranges.push([next; 2]),
        }
    }
    let range = |[first, last]: [(usize, u32); 2]| match first == last {
        true => text(first),
        false => format!("{}-{}", text(first), text(last)),
    };
    let list = ranges.into_iter().map(range).collect::<Vec<_>>().join(",");
    if numbers.len() > 1 { format!("{stem}[{list}]") } else { format!("{stem}{list}") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn lists_as_slurm_writes_them() {
        let expanded = |list| expand(list).unwrap().join(" ");
        assert_eq!(expanded("n[08-10,3],login n08"), "n08 n09 n10 n3 login");
        assert_eq!(expanded("r[1-2]n[9-10]-ib"), "r1n9-ib r1n10-ib r2n9-ib r2n10-ib");
        assert_eq!(
            expanded("[::1]:[7000-7001],10.0.0.[1-2]"),
            "[::1]:7000 [::1]:7001 10.0.0.1 10.0.0.2"
        );
        let bad_brackets = ["n[1-", "n]", "n[[1]]", "n[2-1]", "n[]", "n[a]"];
        let (bad_names, too_many) = (["-oProxy", "a;b"], ["n[0-4000000000]", "[1-300][1-300]"]);
        for list in bad_brackets.into_iter().chain(bad_names).chain(too_many) {
            assert!(expand(list).is_err(), "{list}");
        }
        assert_eq!(
            compress(["n10", "n9", "login", "n12", "g01", "g02", "10.0.0.1"]),
            "n[9-10,12],login,g[01-02],10.0.0.1"
        );
    }

    #[test]
    fn host_files_as_people_have_them() {
        let text = "# rack 1\r\n\r\nn1 slots=4 max_slots=8\r\nn1\n  n2:16 # MPICH\nn[3-4]\nn5 slots = 2\n\
                    n6 4 all.q@n6 UNDEFINED\nn7:18600\nn8,n9\nn2";
        assert_eq!(of_file(text).unwrap().join(" "), "n1 n2 n3 n4 n5 n6 n7:18600 n8 n9");
        assert_eq!(of_file("a\r\n\r\nb[\r\n").unwrap_err(), "line 3: its brackets do not match");
    }

    #[test]
    fn a_port_or_a_user_alone_is_no_host() {
        for name in [":2", ":18600", "me@", "me@:[1-2]"] {
            let flaw = format!("line 2: '{name}' is not a host's name");
            assert_eq!(of_file(&format!("n1\n{name}")), Err(flaw));
        }
    }

    #[test]
    fn the_longest_name_of_a_range_is_held_to_the_limit() {
        let with = |range| expand(&format!("{}[{range}]", "n".repeat(LONGEST_NAME - 1)));
        assert!(with("8-9").is_ok() && with("9-10").is_err());
    }

    #[test]
    fn the_longest_compressed_list_is_read_back() {
        let hosts: Vec<_> = (0..MOST_HOSTS).map(|it| format!("n{:010}", 2 * it)).collect();
        assert!(expand(&compress(hosts.iter().map(String::as_str))).unwrap() == hosts);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_compressed_list_expands_to_the_same_hosts(hosts in prop::collection::btree_set("(n|r1n|a-)(0{0,2}[0-9]{0,2})", 0..60)) {
            let again = expand(&compress(hosts.iter().map(String::as_str))).unwrap();
            prop_assert_eq!(again.into_iter().collect::<std::collections::BTreeSet<_>>(), hosts);
        }

        #[test]
        fn any_text_is_hosts_or_an_error(text in "[-n0-3,:#= µ\\[\\]\r\n]{0,24}") {
            for hosts in [expand(&text), of_file(&text)].into_iter().flatten() {
                prop_assert!(hosts.iter().all(|host| !host.starts_with('-') && !host.contains([' ', '\n'])));
            }
        }
    }
}
