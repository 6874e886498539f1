//! Formats text for people to read. The names in it come from a JVM or a file, and are not trusted.

use std::{borrow::Cow, fmt::Write};

const MAX_NAME_CHARACTERS: usize = 200;

/// Replaces every character that could end a line, move the cursor or reorder a row.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |it: char| {
        it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.contains(is_unsafe) { text.replace(is_unsafe, "\u{fffd}").into() } else { text.into() }
}

/// Lays out rows in aligned columns, and makes every cell printable. The last column is not padded,
/// so it can have any width.
pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    /// Padding stops at this width, so that one absurdly long cell does not widen every row.
    const MAX_WIDTH: usize = 40;
    let width = |column: usize| {
        let widest = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        if column + 1 == COLUMNS { 0 } else { widest.min(MAX_WIDTH) + 1 }
    };
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            let end = if width == 0 { '\n' } else { ' ' };
            let _ = write!(text, "{:width$}{end}", printable(cell));
        }
    }
    text
}

/// Makes a name printable and at most a few lines long. A long name keeps both its ends, which have
/// the package and the method.
pub fn short_name(name: &str) -> String {
    let name = printable(name);
    let length = name.chars().count();
    let kept = MAX_NAME_CHARACTERS / 2;
    if length <= MAX_NAME_CHARACTERS {
        return name.into();
    }
    name.chars().take(kept - 1).chain(['…']).chain(name.chars().skip(length - kept)).collect()
}

/// Formats a percentage. A small part is never rounded to 0%, nor nearly all to 100%.
pub fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        ..0.1 if part != 0 => "<0.1%".into(),
        percent if percent > 99.9 && part != whole => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

/// Formats a number with two or three significant digits. A large number keeps all its whole
/// digits, and one below 0.0001 gets only one digit, so that it fits a column.
pub fn number(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.00001 => "<1e-5".into(),
        ..0.001 => format!("{value:.5}"),
        // From this bound on, a value rounds to 0.010, which has two digits already.
        ..0.00995 => format!("{value:.4}"),
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}
