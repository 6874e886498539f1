//! Leads each JVM to its service's batch in the open round.

use std::sync::Arc;

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;
use jprof_model::{
    events::Event,
    loss::{Loss, LossKind},
    samples::{Labels, TimeRange},
};

use super::{BatchBuilder, RecordKind, add_loss};

pub type Builders = IndexMap<Arc<Labels>, BatchBuilder, RandomState>;

#[derive(Default)]
pub struct OpenBatches {
    pub builders: Builders,
    /// The index of each builder by the address of a JVM's labels, so that no sample has to
    /// compare their texts. The labels are kept alive, so that no others can get that address.
    indices: HashMap<usize, (Arc<Labels>, usize)>,
}

impl OpenBatches {
    pub fn get(&mut self, labels: &Arc<Labels>) -> &mut BatchBuilder {
        let (_, index) = self.indices.entry(Arc::as_ptr(labels).addr()).or_insert_with(|| {
            let entry = self.builders.entry(labels.clone());
            let index = entry.index();
            entry.or_default();
            (labels.clone(), index)
        });
        &mut self.builders[*index]
    }

    pub fn take(&mut self) -> Builders {
        self.indices.clear();
        std::mem::take(&mut self.builders)
    }
}

/// Where one JVM writes its samples. The batch is only created once something asks for it.
pub struct Output<'a> {
    /// All events that are being recorded.
    pub events: &'a [Event],
    /// Whether any of the events needs to know who holds locks.
    pub wants_holders: bool,
    pub(super) labels: &'a Arc<Labels>,
    pub(super) batches: &'a mut OpenBatches,
    pub(super) lost_stacks: &'a mut u64,
}

impl<'a> Output<'a> {
    pub fn batch(&mut self) -> &mut BatchBuilder {
        self.batches.get(self.labels)
    }

    pub fn into_batch(self) -> &'a mut BatchBuilder {
        self.batches.get(self.labels)
    }

    /// Notes that a record came without its frames, because the ring buffer was nearly full.
    pub fn note_lost_stack(&mut self, kind: RecordKind, range: TimeRange) {
        *self.lost_stacks += 1;
        let losses = &mut self.batches.get(self.labels).losses;
        for &event in self.events.iter().filter(|it| kind.is_sample_of(**it)) {
            let loss = Loss {
                range: range.clone(),
                event: Some(event),
                samples: 1,
                kind: LossKind::Stacks,
            };
            add_loss(losses, loss);
        }
    }
}
