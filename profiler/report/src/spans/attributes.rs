//! The attributes of jprof's spans. Their names are OpenTelemetry's where it has one, and otherwise
//! begin with `jprof.`.

use std::{fmt::Write, net::SocketAddr};

use jiff::Timestamp;
use jprof_model::text::printable;
use jprof_proto::otlp::{KeyValue, Value};

use super::Source;
use crate::{
    explain::{Cause, Culprit, Finding, Recorded, Resource, ShortStack},
    summary::{cause_words, request_words},
};

/// Tempo cuts a longer value.
const MAX_VALUE_BYTES: usize = 2048;
const MAX_CULPRITS: usize = 5;
const MILLI: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLI;

#[derive(Default)]
struct Attributes(Vec<KeyValue>);

impl Attributes {
    fn add(&mut self, key: &str, value: Value) {
        self.0.push(KeyValue { key: key.into(), value: Some(value) });
    }

    /// Adds nothing for a text that is unknown or empty.
    fn text(&mut self, key: &str, text: Option<impl AsRef<str>>) {
        if let Some(text) = text.as_ref().map(AsRef::as_ref).filter(|it| !it.is_empty()) {
            self.add(key, Value::of_text(&text[..text.floor_char_boundary(MAX_VALUE_BYTES)]));
        }
    }

    /// Adds nothing for a number that is unknown or zero.
    fn number(&mut self, key: &str, number: Option<u64>) {
        if let Some(number) = number.filter(|it| *it != 0) {
            self.add(key, Value { integer: number.try_into().ok(), ..Value::default() });
        }
    }

    fn millis(&mut self, key: &str, nanos: u64) {
        self.number(key, Some(nanos.saturating_add(MILLI / 2) / MILLI));
    }
}

pub fn of_cause(cause: &Cause) -> Vec<KeyValue> {
    let mut all = Attributes::default();
    all.text("jprof.explanation", Some(cause_words::sentences(cause)));
    all.text("jprof.cause", Some(cause.kind.name()));
    all.millis("jprof.cause.ms", cause.nanos);
    all.number("jprof.cause.count", cause.count);
    all.text("jprof.resource", cause_words::resource_of(cause));
    match &cause.resource {
        Some(Resource::Peer(peer)) => {
            let address = peer.parse::<SocketAddr>().ok();
            all.text("network.peer.address", address.map(|it| it.ip().to_string()));
            all.number("network.peer.port", address.map(|it| it.port().into()));
        }
        Some(Resource::File(path)) => {
            all.text("file.path", Some(path).filter(|it| it.starts_with('/')))
        }
        _ => {}
    }
    if let Some(place) = cause_words::main_place(cause) {
        let stack = &cause.placement.stack;
        let line = stack.frames.iter().map(|it| &it.1).find(|it| it.function.name == *place.method);
        all.text("code.function.name", Some(&place.method));
        all.text("code.file.path", line.map(|it| printable(&it.function.file)));
        all.number("code.line.number", line.map(|it| it.number.into()));
        all.text("code.stacktrace", Some(stack_trace(stack)));
    }
    if let Some(first) = cause.culprits.first() {
        add_culprit(&mut all, first);
    }
    let line = |it: &Culprit| format!("{} ms: {}", it.nanos / MILLI, cause_words::culprit(it));
    let lines = Vec::from_iter(cause.culprits.iter().take(MAX_CULPRITS).map(line));
    all.text("jprof.culprits", (lines.len() > 1).then(|| lines.join("\n")));
    all.0
}

fn add_culprit(all: &mut Attributes, Culprit { actor, nanos, .. }: &Culprit) {
    let texts = [
        ("jprof.culprit.method", &actor.method),
        ("jprof.culprit.route", &actor.route),
        ("jprof.culprit.thread", &actor.thread),
        ("jprof.culprit.process", &actor.process),
        ("jprof.culprit.pod", &actor.pod),
    ];
    texts.into_iter().for_each(|(key, text)| all.text(key, text.as_deref().map(printable)));
    all.text("jprof.culprit.request", actor.request.as_ref().map(|it| it.id().to_string()));
    all.text("jprof.culprit.trace_id", actor.trace.map(|it| it.to_string()));
    all.millis("jprof.culprit.ms", *nanos);
}

/// Returns what only the first of a request's spans says.
pub fn of_request(finding: &Finding, source: &Source<'_>, recorded: &Recorded) -> Vec<KeyValue> {
    let request = &finding.explanation;
    let mut all = Attributes::default();
    all.text("jprof.request.id", Some(request.id.to_string()));
    all.text("jprof.request.route", request.route.as_deref().map(printable));
    all.millis("jprof.request.ms", request.range.end.saturating_sub(finding.start));
    if finding.goes_on {
        all.add("jprof.request.goes_on", Value { flag: Some(true), ..Value::default() });
    }
    for (key, value) in &request.request.context {
        all.text(&format!("jprof.context.{key}"), Some(printable(value)));
    }
    all.text("thread.name", request.thread.as_deref().map(printable));
    all.number("jprof.similar_requests_left_out", Some(finding.left_out));
    all.text("jprof.node", Some(source.node));
    let command = |start: &String| {
        let [from, to] = [finding.start / SECOND, request.range.end / SECOND + 1]
            .map(|it| Timestamp::from_second(it as i64).unwrap_or_default());
        format!("{start} --from {from} --to {to} --trace {}", request.id)
    };
    all.text("jprof.command", source.report_command.as_ref().map(command));
    let mut notes = request_words::caveats(std::slice::from_ref(request), recorded);
    if source.lost_until > request.range.start {
        notes.push(
            "Samples were lost at about this time, so a cause or a culprit can be missing.".into(),
        );
    }
    all.text("jprof.notes", Some(notes.join(" ")));
    all.0
}

/// Writes a stack as Java does, with as many whole lines as fit in an attribute.
fn stack_trace(stack: &ShortStack) -> String {
    /// The last line, which counts the frames that are left, needs at most this much room.
    const LAST_LINE_BYTES: usize = 32;
    let gap = |count| if count == 0 { String::new() } else { format!("... {count} more\n") };
    let (mut text, mut next) = (String::new(), 0);
    for (depth, line) in &stack.frames {
        let mut lines = format!("{}at {}", gap(depth - next), printable(&line.function.name));
        let file = line.function.file.rsplit('/').next().unwrap_or_default();
        let _ = match (printable(file), line.number) {
            (file, _) if file.is_empty() => writeln!(lines),
            (file, 0) => writeln!(lines, "({file})"),
            (file, number) => writeln!(lines, "({file}:{number})"),
        };
        if text.len() + lines.len() + LAST_LINE_BYTES > MAX_VALUE_BYTES {
            break;
        }
        text += &lines;
        next = depth + 1;
    }
    (text + &gap(stack.depth - next)).trim_end().into()
}
