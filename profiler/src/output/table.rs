//! Rows of text in columns.

use std::fmt::Write;

use super::printable;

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
