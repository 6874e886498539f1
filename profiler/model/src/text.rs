//! Text for people, made of names that come from a JVM or a file.

use std::{borrow::Cow, fmt::Write};

const MAX_NAME_CHARACTERS: usize = 200;

/// Text from a JVM, with nothing left that could end a line, move a cursor or reorder a row.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |it: char| {
        it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.contains(is_unsafe) { text.replace(is_unsafe, "\u{fffd}").into() } else { text.into() }
}

/// Cells may come from a JVM. The last column is not padded, so it can be of any width.
pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    /// So that one absurd cell does not widen every row.
    const MAX_WIDTH: usize = 40;
    let width = |column: usize| {
        let widest = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        if column + 1 == COLUMNS { 0 } else { widest.min(MAX_WIDTH) + 1 }
    };
    let (widths, mut text): ([usize; COLUMNS], _) = (std::array::from_fn(width), String::new());
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            let end = if width == 0 { '\n' } else { ' ' };
            let _ = write!(text, "{:width$}{end}", printable(cell));
        }
    }
    text
}

/// Printable, and at most a few lines long. Keeps both ends, which have the package and the method.
pub fn short_name(name: &str) -> String {
    let name = printable(name);
    let (length, kept) = (name.chars().count(), MAX_NAME_CHARACTERS / 2);
    if length <= MAX_NAME_CHARACTERS {
        return name.into();
    }
    name.chars().take(kept - 1).chain(['…']).chain(name.chars().skip(length - kept)).collect()
}

/// Never rounds a few to none, or nearly all to all.
pub fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        ..0.1 if part != 0 => "<0.1%".into(),
        percent if percent > 99.9 && part != whole => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

/// With about three digits.
pub fn number(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.00001 => "<1e-5".into(),
        ..0.001 => format!("{value:.5}"),
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}
