//! Any of the kernel's perf events. Each name makes an event of its own.

use std::sync::{Mutex, PoisonError};

use super::{
    Definition, Event, Instants, JfrTypes, PprofNames, PyroscopeNames, Unit, Waits, Words,
};

pub const PREFIX: &str = "perf:";
pub const HELP: &str = "A count of a software or hardware event or a tracepoint, spelt as `perf list` does, such as perf:page-faults";
const MAX_NAME_BYTES: usize = 128;
/// A file can name any number of events, and a definition is never freed, so there is a limit.
const MAX_EVENTS: usize = 256;

/// Pairs of an alias from `perf list` and the usual name, so that an event has the same name in
/// every file.
const ALIASES: [(&str, &str); 7] = [
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("idle-cycles-frontend", "stalled-cycles-frontend"),
    ("idle-cycles-backend", "stalled-cycles-backend"),
];

static KNOWN: Mutex<Vec<Event>> = Mutex::new(Vec::new());

/// Returns the perf event with this name, and defines it on first use. The running kernel need not
/// support it, since a file can come from another machine.
pub fn named(name: &str) -> Option<Event> {
    let name = name.to_ascii_lowercase();
    let own = name.strip_prefix(PREFIX).filter(|it| (1..=MAX_NAME_BYTES).contains(&it.len()))?;
    own.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_:".contains(&it)).then_some(())?;
    let name = format!(
        "{PREFIX}{}",
        ALIASES.iter().find(|(alias, _)| *alias == own).map_or(own, |(_, usual)| usual)
    );
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if known.len() < MAX_EVENTS && known.iter().all(|event| event.name != name) {
        known.push(Event(Box::leak(Box::new(define(name.clone().leak())))));
    }
    known.iter().copied().find(|event| event.name == name)
}

/// Returns the event's position among the perf events that have been defined.
pub fn number(event: Event) -> usize {
    KNOWN
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .iter()
        .take_while(|it| **it != event)
        .count()
}

fn define(name: &'static str) -> Definition {
    let own = &name[PREFIX.len()..];
    // Neither JFR nor Pyroscope allows a hyphen or a colon in the name of a type.
    let plain: &str = own.replace(['-', ':'], "_").leak();
    Definition {
        name,
        aliases: &[],
        help: format!("The perf event {own}").leak(),
        is_in_all: false,
        unit: Unit::Count,
        has_class_leaf: false,
        is_heap_allocation: false,
        is_known_late: false,
        instants: Some(Instants::Occurrences),
        continuous_substitute: None,
        waits: Waits::None,
        words: Words {
            total: own,
            leaves: "Top by self count",
            caveat: None,
            why_empty: "It never happened in the JVM",
            more_samples: None,
            why_untracked: None,
        },
        pprof: PprofNames {
            count: "samples",
            own_count: format!("{plain}_samples").leak(),
            weight: name,
            period: plain,
            foreign: &[],
        },
        pyroscope: PyroscopeNames { profile: "perf", types: ["samples", plain] },
        jfr: JfrTypes { own: format!("jprof.Perf_{plain}").leak(), standard: None },
    }
}

#[cfg(test)]
mod tests {
    use super::Event;

    #[test]
    fn an_alias_gives_the_event_with_the_usual_name() {
        assert_eq!(Event::named("perf:Faults").unwrap().name, "perf:page-faults");
    }
}
