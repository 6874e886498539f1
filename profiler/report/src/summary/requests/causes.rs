//! The slow requests grouped by cause, in a few lines for each group.

use std::fmt::Write;

use jprof_model::text::{number, short_name};

use crate::{
    explain::Incident,
    filter::local_with_millis,
    summary::{cause_words, millis, offset, request_words},
};

/// Lists the first `count` groups, whose requests took over `slow_nanos`.
pub fn write(incidents: &[Incident], count: usize, slow_nanos: u64, origin: u64) -> String {
    let has_several_services =
        incidents.windows(2).any(|pair| pair[0].example.service != pair[1].example.service);
    let mut text = format!(
        "{:>8}{:>7}{:>9}  Requests of over {} ms by cause, the most time lost first\n",
        "seconds",
        "count",
        "from",
        millis(slow_nanos)
    );
    for incident in incidents.iter().take(count) {
        let (Incident { example, nanos, count, .. }, range) = (incident, incident.range());
        let seconds = number(*nanos as f64 / 1e9);
        let lines = example.main_cause().map(cause_words::lines_without_times).unwrap_or_default();
        let cause = lines.join(&format!("\n{:26}", ""));
        let _ = writeln!(text, "{seconds:>8}{count:>7}{:>9}  {cause}", offset(range.start, origin));
        let service = example.service.as_deref().filter(|_| has_several_services);
        let service = service.map(|it| format!(" in {}", short_name(it))).unwrap_or_default();
        let _ = writeln!(
            text,
            "{:26}It hit {}{service}, from {}.",
            "",
            request_words::routes(incident),
            local_with_millis(range.start)
        );
        let _ = writeln!(
            text,
            "{:26}The worst{} took {} ms: --trace {}",
            "",
            if example.is_task { ", a task," } else { "" },
            millis(example.duration()),
            example.id
        );
    }
    text
}
