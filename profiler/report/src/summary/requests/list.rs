//! The slowest requests, in three lines each.

use std::fmt::Write;

use crate::{
    explain::{Explanation, Recorded},
    filter::local_with_millis,
    summary::{millis, offset, request_words},
};

pub fn write(requests: &[Explanation], recorded: &Recorded, origin: u64) -> String {
    let mut text = format!("{:>8}{:>9}  Slowest requests\n", "ms", "from");
    for request in requests {
        let duration = millis(request.duration());
        let from = offset(request.range.start, origin);
        let clock = local_with_millis(request.range.start);
        let _ = writeln!(text, "{duration:>8}{from:>9}  {}", request_words::title(request));
        let _ = writeln!(text, "{:19}At {clock}: {}", "", request_words::split(request, recorded));
        let _ = writeln!(text, "{:19}{}", "", request_words::main_cause(request));
    }
    text
}
