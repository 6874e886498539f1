//! Batches of samples. Recordings and files produce them, and filters and sinks consume them.

mod quality;
mod reply;
mod response;
mod sample;
mod services;
mod stall;

use std::collections::{BTreeMap, BTreeSet};

pub use self::{
    quality::{Quality, Sampling},
    reply::Reply,
    response::Response,
    sample::{Counterpart, Sample},
    services::{Labels, SERVICE_NAME, Services},
    stall::{CpuLimit, Pause, Stall, StallCause},
};
pub use crate::time::{TimeRange, merge_ranges};
use crate::{Pid, application::Application, events::Event, frames::StackTable, loss::Loss};

/// The samples of one range of time, with everything that they refer to.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub range: TimeRange,
    /// Whether each sample has its own time. Otherwise each is a total for the whole range.
    pub is_timed: bool,
    /// Every event that was recorded, even if it has no samples.
    pub events: BTreeMap<Event, Sampling>,
    pub table: StackTable,
    pub samples: Vec<Sample>,
    pub stalls: Vec<Stall>,
    pub responses: Vec<Response>,
    pub replies: Vec<Reply>,
    pub losses: Vec<Loss>,
    /// Each note tells the user of something that the recording could not see, and how to fix that.
    pub notes: BTreeSet<String>,
    /// The jar or main class of each process, where that is known.
    pub programs: BTreeMap<Pid, String>,
    pub services: Services,
    /// The pod of each process that has one, as `NAMESPACE/NAME`. Only JFR files keep it.
    pub pods: BTreeMap<Pid, String>,
    pub application: Application,
    /// The `service.name` in the spans of each process, where that has been read. No file keeps it.
    pub traced_services: BTreeMap<Pid, String>,
    /// When the host's monotonic clock was at zero, in nanoseconds since 1970. No file keeps it.
    pub clock_origin: u64,
}

/// A consumer of batches, which keeps what it needs from each.
pub trait Sink {
    fn add(&mut self, batch: &Batch);
}
