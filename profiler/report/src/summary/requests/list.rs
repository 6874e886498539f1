//! The slowest requests, in three lines each.

use std::fmt::Write;

use jprof_model::text::short_name;

use crate::{
    explain::Explanation,
    filter::local_with_millis,
    summary::{millis, offset, request_words},
};

pub fn write(heading: &str, requests: &[Explanation], origin: u64) -> String {
    let has_several_services = requests.windows(2).any(|pair| pair[0].service != pair[1].service);
    let mut text = format!("{:>8}{:>9}  {heading}\n", "ms", "from");
    for request in requests {
        let duration = millis(request.duration());
        let from = offset(request.range.start, origin);
        let clock = local_with_millis(request.range.start);
        let service = request.service.as_deref().filter(|_| has_several_services);
        let service = service.map(|it| format!(" in {}", short_name(it))).unwrap_or_default();
        let _ = writeln!(text, "{duration:>8}{from:>9}  {}", request_words::title(request));
        let _ = writeln!(text, "{:19}At {clock}{service}: {}", "", request_words::split(request));
        let _ = writeln!(text, "{:19}{}", "", request_words::main_cause(request));
    }
    text
}
