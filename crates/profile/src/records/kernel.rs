//! Finds the kernel function and module at an address. The crates that read /proc/kallsyms drop the
//! module's name, which we need.

use std::ops::Range;

use crate::modules::KERNEL;

/// No function is this long. An address that is further from a symbol lies in code that is not
/// listed.
const LONGEST_FUNCTION: u64 = 64 << 10;

#[derive(Default)]
pub(crate) struct KernelSymbols {
    /// The whole of /proc/kallsyms.
    text: String,
    /// Sorted by address: where each function starts, and where its name and module are in `text`.
    functions: Vec<(u64, Range<u32>)>,
}

impl KernelSymbols {
    pub fn of_this_machine() -> Self {
        Self::parse(std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
    }

    pub fn parse(text: String) -> Self {
        let function = |line: &str| {
            let (address, rest) = line.split_once(' ')?;
            let name = rest.strip_prefix(['t', 'T', 'w', 'W'])?.strip_prefix(' ')?;
            let start = (name.as_ptr().addr() - text.as_ptr().addr()) as u32;
            // For a user who may not see kernel addresses, every address reads as zero.
            let address = u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;
            (!name.starts_with("__pfx_")).then_some((address, start..start + name.len() as u32))
        };
        let mut functions: Vec<_> = text.lines().filter_map(function).collect();
        functions.sort_by_key(|(address, _)| *address);
        log::debug!("/proc/kallsyms gives the addresses of {} functions", functions.len());
        Self { text, functions }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// The start of the function that holds `address`, its module and its name.
    pub fn find(&self, address: u64) -> Option<(u64, &str, &str)> {
        let after = self.functions.partition_point(|(start, _)| *start <= address);
        let (start, place) = self.functions[..after].last()?;
        let rest = self.text_at(place);
        let (function, module) = rest.split_once('\t').unwrap_or((rest, KERNEL));
        (address - start < LONGEST_FUNCTION)
            .then(|| (*start, module.trim_matches(['[', ']']), function))
    }

    pub fn has_at(&self, name: &str, address: u64) -> bool {
        self.functions.iter().any(|(start, place)| *start == address && self.text_at(place) == name)
    }

    fn text_at(&self, place: &Range<u32>) -> &str {
        &self.text[place.start as usize..place.end as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_keeps_its_module_and_hidden_addresses_name_nothing() {
        let text = "ffffffffc0001000 t create_qp\t[ib_uverbs]\nffffffff81000000 T _text\nffffffff81000100 D data\n";
        let symbols = KernelSymbols::parse(text.into());
        let in_module = (0xffffffffc0001000, "ib_uverbs", "create_qp");
        assert_eq!(symbols.find(0xffffffffc0001010), Some(in_module));
        assert_eq!(symbols.find(0xffffffff81000200), Some((0xffffffff81000000, "kernel", "_text")));
        assert_eq!([symbols.find(1), symbols.find(0xffffffffd0000000)], [None, None]);
        assert!(KernelSymbols::parse("0000000000000000 T _text\n".into()).is_empty());
    }
}
