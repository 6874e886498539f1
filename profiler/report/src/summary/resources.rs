//! Adds up the waits for each peer, file and pool, and those for a CPU that another process had.

use std::{cmp::Reverse, fmt::Write};

use foldhash::HashMap;
use jprof_model::{
    samples::{Batch, Sample},
    state::State,
    text::{number, short_name},
    wait_facts::{SAME_JVM, WaitFacts},
};

const SHOWN: usize = 6;
const MAX_ROWS: usize = 10_000;
const OTHERS: &str = "[others]";

/// It has the nanoseconds of each row, by the row's kind and name.
#[derive(Default)]
pub struct Resources(HashMap<(&'static str, String), u64>);

impl Resources {
    pub fn add<'a>(&mut self, batch: &Batch, samples: impl Iterator<Item = &'a Sample>) {
        let mut by_attributes = HashMap::<_, u64>::default();
        let mut blocked_until = HashMap::<_, Vec<u64>>::default();
        for sample in samples.filter(|it| it.attributes.is_some() && it.state != Some(State::Idle))
        {
            let sum = by_attributes.entry(sample.attributes).or_default();
            *sum = sum.saturating_add(sample.weight);
            if sample.state == Some(State::Io) {
                blocked_until
                    .entry(sample.thread)
                    .or_default()
                    .push(sample.time.saturating_add(sample.duration));
            }
        }
        for (id, nanos) in by_attributes {
            let facts = batch.table.attributes.get(id).map(WaitFacts::of).unwrap_or_default();
            let pod = facts.rival_pod.map(|it| format!(" in the pod {it}")).unwrap_or_default();
            let rival =
                facts.rival.filter(|it| **it != *SAME_JVM).map(|it| format!("{it}{pod}").into());
            let rows =
                [("peer", facts.peer), ("file", facts.file), ("pool", facts.pool), ("cpu", rival)];
            for (kind, name) in rows.into_iter().filter_map(|(kind, name)| Some((kind, name?))) {
                self.add_row(kind, &name, nanos);
            }
        }
        // A reply counts where its reader's own wait has not named the peer, as under a selector.
        blocked_until.values_mut().for_each(|ends| ends.sort_unstable());
        for reply in batch.replies.iter().filter(|it| it.count == 1) {
            let ends = blocked_until.get(&reply.thread).map_or(&[][..], Vec::as_slice);
            let next_end =
                ends.get(ends.partition_point(|end| *end < reply.sent.midpoint(reply.read)));
            if next_end.is_none_or(|end| *end > reply.read) {
                self.add_row(
                    "peer",
                    &reply.peer.to_string(),
                    reply.arrived.saturating_sub(reply.sent),
                );
            }
        }
    }

    fn add_row(&mut self, kind: &'static str, name: &str, nanos: u64) {
        let key = (kind, short_name(name));
        let has_room = self.0.len() < MAX_ROWS || self.0.contains_key(&key);
        let sum = self.0.entry(if has_room { key } else { (kind, OTHERS.into()) }).or_default();
        *sum = sum.saturating_add(nanos);
    }

    pub fn text(&self) -> String {
        let mut rows = Vec::from_iter(&self.0);
        rows.sort_by_key(|(key, nanos)| (Reverse(**nanos), *key));
        let mut text = String::new();
        if !rows.is_empty() {
            text += "\n seconds  for   Peers, files and pools that were waited for, and who else had the CPU\n";
        }
        for ((kind, name), nanos) in rows.into_iter().take(SHOWN) {
            let _ = writeln!(text, "{:>8}  {kind:5} {name}", number(*nanos as f64 / 1e9));
        }
        text
    }
}
