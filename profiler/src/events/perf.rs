//! Any of the kernel's perf events. Each name makes an event of its own.

use std::sync::{Mutex, PoisonError};

use super::{
    Definition, Event, Instants, JfrTypes, Measure, PprofNames, PyroscopeNames, Unit, Waits, Words,
};
use crate::sampler::{Trigger, usual_perf_name};

pub const PREFIX: &str = "perf:";
pub const HELP: &str = "A count of a software or hardware event or a tracepoint, spelt as `perf list` does, such as perf:page-faults";
const MAX_NAME_BYTES: usize = 128;
/// Files can name any number, and none is ever freed.
const MAX_EVENTS: usize = 256;

static KNOWN: Mutex<Vec<Event>> = Mutex::new(Vec::new());

/// Whether or not this kernel has it, since a file can come from another.
pub fn named(name: &str) -> Option<Event> {
    let name = name.to_ascii_lowercase();
    let own = name.strip_prefix(PREFIX).filter(|it| (1..=MAX_NAME_BYTES).contains(&it.len()))?;
    own.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_:".contains(&it)).then_some(())?;
    let name = format!("{PREFIX}{}", usual_perf_name(own).unwrap_or(own));
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if known.len() < MAX_EVENTS && known.iter().all(|event| event.name != name) {
        known.push(Event(Box::leak(Box::new(define(name.clone().leak())))));
    }
    known.iter().copied().find(|event| event.name == name)
}

/// Among those that have been named.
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
    // Neither JFR's names nor Pyroscope's can have the other signs.
    let plain: &str = own.replace(['-', ':'], "_").leak();
    Definition {
        name,
        aliases: &[],
        help: format!("The perf event {own}").leak(),
        is_in_all: false,
        unit: Unit::Count,
        has_class_leaf: false,
        instants: Some(Instants {
            trigger: Trigger::Perf(own),
            measure: |header, _, _| Measure {
                count: 1,
                weight: header.weight,
                ..Measure::default()
            },
        }),
        waits: Waits::None,
        other_triggers: &[],
        set_up: None,
        words: Words {
            total: own,
            leaves: "Top by self count",
            caveat: None,
            why_empty: "It never happened in the JVM",
            more_samples: None,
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
