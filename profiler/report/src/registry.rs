//! The table of everything that jprof reads and writes, and the ways to look a format up in it.
//!
//! The table lists the page as well as the codecs in [`formats`](crate::formats), so it sits above
//! both. A new format is one module in `formats` and one entry in [`ALL`].

use std::path::Path;

use crate::{
    formats::{Format, collapsed, jfr, pprof},
    page,
};

/// A file's content is tried against the formats in this order. Collapsed stacks come last, because
/// any text could be collapsed stacks.
pub const ALL: [&Format; 4] = [&jfr::FORMAT, &page::FORMAT, &pprof::FORMAT, &collapsed::FORMAT];

/// Returns the format that has this name or alias, in any letter case.
pub fn by_name(name: &str) -> Option<&'static Format> {
    let matches = |own: &&str| own.eq_ignore_ascii_case(name);
    ALL.into_iter().find(|format| matches(&format.name) || format.aliases.iter().any(matches))
}

/// Returns the format that the ending of a file's name stands for, in any letter case.
pub fn by_ending(path: &Path) -> Option<&'static Format> {
    let name = path.to_string_lossy().to_lowercase();
    ALL.into_iter().find(|format| format.endings.iter().any(|ending| name.ends_with(ending)))
}

/// Returns the format of a file that begins with the bytes in `head`.
pub fn by_content(head: &[u8]) -> Option<&'static Format> {
    ALL.into_iter().find(|format| (format.recognises)(head))
}

/// Lists the endings of all formats, for an error message.
pub fn all_endings() -> String {
    ALL.map(|format| format.endings).concat().join(", ")
}
