//! Names for addresses in the kernel.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

/// What lies beyond these is in no listed function, as BPF programs may be.
const END_MARKERS: [&str; 2] = ["_etext", "_einittext"];

/// The function around each of `addresses`, which are in order. Without `CAP_SYSLOG` the kernel
/// shows no addresses, and there are no names.
pub fn kernel_names(addresses: &[u64]) -> Vec<Option<String>> {
    match File::open("/proc/kallsyms") {
        Ok(file) if !addresses.is_empty() => names_from(BufReader::new(file), addresses),
        _ => vec![None; addresses.len()],
    }
}

/// Reads the list once and keeps none of it: it has over 100,000 lines, not all in order.
fn names_from(list: impl BufRead, addresses: &[u64]) -> Vec<Option<String>> {
    let mut nearest: Vec<Option<(u64, String)>> = vec![None; addresses.len()];
    for line in list.lines().map_while(Result::ok) {
        let mut fields = line.split_ascii_whitespace();
        let (Some(start), Some("t" | "T" | "w" | "W"), Some(name)) =
            (fields.next(), fields.next(), fields.next())
        else {
            continue;
        };
        let Ok(start @ 1..) = u64::from_str_radix(start, 16) else { continue };
        let first_after = addresses.partition_point(|address| *address < start);
        if let Some(best) = nearest.get_mut(first_after)
            && best.as_ref().is_none_or(|(other, _)| *other <= start)
        {
            *best = Some((start, name.split('.').next().unwrap_or(name).to_owned()));
        }
    }
    // An address with no symbol between it and the one before is in the same function.
    let mut current = None;
    let names = nearest.into_iter().map(|found| {
        current = found.map(|(_, name)| name).or(current.take());
        current.clone().filter(|name| !END_MARKERS.contains(&&**name))
    });
    names.collect()
}

#[cfg(test)]
mod tests {
    use super::names_from;

    #[test]
    fn an_address_takes_the_last_function_before_it() {
        let list = "0300 t in_module\t[m]\n0100 T first\n0150 D data\n0200 t second.isra.0\n";
        let names = names_from(list.as_bytes(), &[0x50, 0x100, 0x1ff, 0x210, 0x300]);
        let expected = [None, Some("first"), Some("first"), Some("second"), Some("in_module")];
        assert_eq!(names.iter().map(Option::as_deref).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn hidden_addresses_and_those_past_the_end_name_nothing() {
        assert_eq!(names_from("0010 T first\n0020 T _einittext\n".as_bytes(), &[0x100]), [None]);
        assert_eq!(names_from("0000 T first\n".as_bytes(), &[0x100]), [None]);
    }
}
