//! Names for addresses in the kernel.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
};

/// These symbols end the kernel's code. An address beyond them, as that of a BPF program may be, is
/// in no listed function.
const END_MARKERS: [&str; 2] = ["_etext", "_einittext"];

/// The kernel's functions. They are worth keeping, since the kernel takes longer to list them than
/// jprof takes to make a profile.
#[derive(Default)]
pub struct KernelSymbols {
    /// Each function's address and the place of its name in `names`, in order of address.
    functions: Vec<(u64, Range<u32>)>,
    names: String,
}

impl KernelSymbols {
    /// Reads `/proc/kallsyms`. Without `CAP_SYSLOG` the kernel shows no addresses there, and no
    /// function gets a name.
    pub fn read() -> Self {
        File::open("/proc/kallsyms")
            .map(|file| Self::parse(BufReader::new(file)))
            .unwrap_or_default()
    }

    fn parse(list: impl BufRead) -> Self {
        let Self { mut functions, mut names } = Self::default();
        for line in list.lines().map_while(Result::ok) {
            let mut fields = line.split_ascii_whitespace();
            // Up to half of the symbols mark the padding in front of a function (`__pfx_`), and are
            // left out.
            if let (Some(start), Some("t" | "T" | "w" | "W"), Some(name)) =
                (fields.next(), fields.next(), fields.next())
                && let Ok(start @ 1..) = u64::from_str_radix(start, 16)
                && !name.starts_with("__pfx_")
            {
                let place = names.len() as u32;
                names.extend(name.split('.').next());
                functions.push((start, place..names.len() as u32));
            }
        }
        functions.sort_by_key(|function| function.0);
        functions.shrink_to_fit();
        names.shrink_to_fit();
        Self { functions, names }
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let index = self.functions.partition_point(|it| it.0 <= address).checked_sub(1)?;
        let Range { start, end } = self.functions[index].1;
        Some(&self.names[start as usize..end as usize]).filter(|name| !END_MARKERS.contains(name))
    }
}

#[cfg(test)]
mod tests {
    use super::KernelSymbols;

    #[test]
    fn an_address_takes_the_last_function_before_it() {
        let list = "0300 t in_module\t[m]\n0100 T first\n0150 D data\n0200 t second.isra.0\n";
        let symbols = KernelSymbols::parse(list.as_bytes());
        let expected = [None, Some("first"), Some("first"), Some("second"), Some("in_module")];
        assert_eq!([0x50, 0x100, 0x1ff, 0x210, 0x300].map(|it| symbols.name(it)), expected);
    }

    #[test]
    fn hidden_addresses_and_those_past_the_end_name_nothing() {
        for list in ["0000 T first\n", "0010 T first\n0020 T _einittext\n"] {
            assert_eq!(KernelSymbols::parse(list.as_bytes()).name(0x100), None);
        }
    }
}
