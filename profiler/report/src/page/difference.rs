//! Writes the page of `jprof diff`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use jprof_model::{application::Application, frames::Thread, text::printable};

use super::{
    data::{Columns, Data, Difference, EventData, state_number},
    tables::Tables,
    write::write_page,
};
use crate::{
    diff::{Comparison, Uncertainty},
    profile::Sum,
    summary::heading,
};

/// The sums before and after, keyed by the numbers of the stack, the thread and the state.
type Sums = BTreeMap<(u32, u32, u8), [Sum; 2]>;

pub fn write(comparisons: &[Comparison], into: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables::default();
    let sums = Vec::from_iter(comparisons.iter().map(|it| side_by_side(it, &mut tables)));
    let mut application = Application::default();
    let profiles = comparisons.iter().flat_map(|it| [&it.before, &it.after]);
    profiles.for_each(|it| application.merge(&it.application));
    let (data, places) = tables.finish(&application);
    let events = comparisons.iter().zip(sums).map(|(it, sums)| event_data(it, &sums, &places));
    let title = comparisons.first().map(|it| it.sources.join(" → ")).unwrap_or_default();
    write_page(&Data { title: printable(&title).into(), events: events.collect(), ..data }, into)
}

fn side_by_side(Comparison { before, after, .. }: &Comparison, tables: &mut Tables) -> Sums {
    let mut sums = Sums::new();
    for (side, profile) in [before, after].into_iter().enumerate() {
        let frames = tables.frames(&profile.locations);
        // The two sides are usually different processes, so threads are matched by name alone.
        let threads = Vec::from_iter(
            profile.threads.iter().map(|it| tables.thread(&Thread::named(&it.name))),
        );
        for stack in &profile.stacks {
            let thread = threads[stack.thread as usize];
            let node = tables.stack(&stack.locations, &frames, thread);
            let state = state_number(profile.event.implied_state().or(stack.state));
            sums.entry((node.number, thread, state)).or_default()[side] += stack.sum;
        }
    }
    sums
}

/// `places` has the number that each node has in the page's data.
fn event_data(comparison: &Comparison, sums: &Sums, places: &[u32]) -> EventData {
    let Comparison { before, after, scales, .. } = comparison;
    let column =
        |cell: &dyn Fn(&[Sum; 2]) -> f64| sums.values().map(|it| cell(it) as f32).collect();
    EventData {
        quality: format!("Before: {}. After: {}.", heading(before), heading(after)),
        rows: Columns {
            length: sums.len(),
            stacks: sums.keys().map(|key| places[key.0 as usize]).collect(),
            threads: sums.keys().map(|key| key.1).collect(),
            states: sums.keys().map(|key| key.2).collect(),
            ..Columns::default()
        },
        difference: Some(Difference {
            unit: scales[1].unit.into(),
            amounts: [0, 1].map(|side| column(&|sums| scales[side].of(sums[side].weight as f64))),
            variances: [0, 1].map(|side| column(&|sums| comparison.variance(side, sums[side]))),
            uncertainty: Uncertainty::new(comparison),
            shows_idle: comparison.shows_idle,
            caveats: comparison.caveats(),
        }),
        ..EventData::without_rows(after, 0)
    }
}
