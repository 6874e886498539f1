//! The slowest requests, in three lines each.

use std::fmt::Write;

use super::{Requests, millis, trail::Trail, verdict::Verdict};
use crate::{filter::local_with_millis, summary::offset};

pub fn write(requests: &Requests, trails: &[&Trail], origin: u64) -> String {
    let mut text = format!("{:>8}{:>9}  Slowest requests\n", "ms", "from");
    for trail in trails {
        let verdict = Verdict::of(requests, trail);
        let (start, duration) =
            (verdict.range.start, millis(verdict.range.end - verdict.range.start));
        let _ = writeln!(text, "{duration:>8}{:>9}  {}", offset(start, origin), verdict.title());
        let _ = writeln!(
            text,
            "{:19}At {}: {}.{}",
            "",
            local_with_millis(start),
            verdict.split(),
            verdict.cuts()
        );
        let _ = writeln!(text, "{:19}{}", "", verdict.cause());
    }
    text
}
