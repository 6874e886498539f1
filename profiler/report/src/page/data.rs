//! What a page holds, as `assets/data.js` reads it. Times are nanoseconds from [`Data::origin`].

use jprof_model::{events::{Unit, Waits}, loss::Loss, samples::TimeRange, state::State};
use serde::{Deserialize, Serialize};

use crate::{
    diff::Uncertainty,
    profile::{Profile, Scale},
};

/// The kind of the frame that names a thread which runs no Java.
pub const THREAD_KIND: &str = "thread";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Data {
    pub title: String,
    pub programs: Vec<(u32, String)>,
    pub notes: Vec<String>,
    /// The lines of [`crate::formats::remarks`], which only jprof reads. Earlier releases wrote none.
    pub remarks: Option<Vec<String>>,
    /// In nanoseconds since 1970. Zero if unknown.
    pub origin: u64,
    pub is_timed: bool,
    /// Each with what it means.
    pub states: Vec<(String, String)>,
    pub names: Vec<String>,
    pub files: Vec<String>,
    /// The index of a name, that of a file, a line and a kind.
    pub frames: Vec<(u32, u32, u32, String)>,
    pub tree: TreeColumns,
    pub threads: Vec<ThreadData>,
    pub labels: Vec<Label>,
    pub events: Vec<EventData>,
    /// In their columns, `threads` has process ids, and `stacks` has indices in `stall_titles`.
    pub stalls: Columns,
    pub stall_titles: Vec<String>,
    pub requests: Vec<RequestData>,
    pub request_note: String,
}

/// All stacks as one tree, depth first. A stack is the number of its last node. The root is node 0,
/// and is not listed.
#[derive(Default, Serialize, Deserialize)]
pub struct TreeColumns {
    /// How many levels the node's parent is above the node before.
    pub rises: Vec<u32>,
    pub frames: Vec<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadData {
    pub name: String,
    pub pool: String,
    pub process: u32,
}

/// What a sample's request can be filtered by.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub route: String,
    pub context: Vec<(String, String)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EventData {
    pub name: String,
    pub help: String,
    /// "time", "bytes" or "count".
    pub unit: String,
    /// Follows the total, as in "8.82 s of CPU time".
    pub total_words: String,
    /// The unit of a weight for each second, and the weight of one.
    pub rate: (String, f64),
    pub has_states: bool,
    /// Whether each sample weighs one period, so that a weight tells the number of samples.
    pub has_equal_weights: bool,
    /// Whether the event accounts for all of each thread's time. The lanes show such an event.
    pub has_all_thread_time: bool,
    /// Whether a row is the wait of one thread, on the stack of the thread that held the lock.
    pub is_of_lock_holders: bool,
    pub period: u64,
    pub has_mixed_periods: bool,
    /// Zero if unknown.
    pub length: u64,
    pub covered: Vec<(i64, i64)>,
    pub quality: String,
    pub losses: Vec<LossData>,
    /// What the losses come to, as clauses.
    pub loss_notes: Vec<String>,
    pub rows: Columns,
    pub difference: Option<Difference>,
}

impl EventData {
    pub fn without_rows(profile: &Profile, origin: u64) -> Self {
        let (event, rate) = (profile.event, Scale::over(profile.event.unit, 1.0));
        let offsets = |TimeRange { start, end }| (offset(start, origin), offset(end, origin));
        Self {
            name: event.name.into(),
            help: event.help.into(),
            unit: match event.unit {
                Unit::CpuTime | Unit::ThreadTime => "time".into(),
                Unit::Bytes => "bytes".into(),
                Unit::Count => "count".into(),
            },
            total_words: event.words.total.into(),
            rate: (rate.unit.into(), 1.0 / rate.of(1.0)),
            has_states: event.has_states(),
            has_equal_weights: event.unit == Unit::CpuTime,
            has_all_thread_time: event.waits == Waits::All,
            is_of_lock_holders: event.waits == Waits::LockHolders,
            period: profile.period.as_nanos() as u64,
            has_mixed_periods: profile.has_mixed_periods,
            length: profile.coverage.duration().as_nanos() as u64,
            covered: profile.coverage.ranges().map(offsets).collect(),
            ..Self::default()
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct LossData {
    start: i64,
    end: i64,
    samples: u64,
    /// "samples" or "stacks".
    kind: String,
}

impl LossData {
    pub fn new(Loss { range, samples, kind, .. }: &Loss, origin: u64) -> Self {
        let [start, end] = [range.start, range.end].map(|time| offset(time, origin));
        Self { start, end, samples: *samples, kind: kind.name().into() }
    }
}

/// Samples in order of their starts. A column leaves out the zeroes at its end.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Columns {
    pub length: usize,
    /// The steps to which rows were moved, unless they are longer than `exact_above`. Zero if none was.
    pub resolution: u64,
    pub exact_above: u64,
    /// From the start of the row before.
    pub gaps: Vec<i64>,
    pub durations: Vec<u64>,
    /// The weight less the duration, which for most waits is nothing.
    pub surpluses: Vec<i64>,
    pub counts: Vec<u64>,
    pub threads: Vec<u32>,
    pub stacks: Vec<u32>,
    /// These three count from one. Zero is none.
    pub states: Vec<u8>,
    pub requests: Vec<u32>,
    pub holder_requests: Vec<u32>,
    pub labels: Vec<u32>,
    pub waiter_threads: Vec<u32>,
    pub waiter_stacks: Vec<u32>,
}

/// Has an amount for each row, in place of its weight.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Difference {
    pub unit: String,
    /// Each of these is before, and after.
    pub amounts: [Vec<f32>; 2],
    pub variances: [Vec<f32>; 2],
    pub uncertainty: Uncertainty,
    /// Whether the page opens with idle time shown.
    pub shows_idle: bool,
    pub caveats: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RequestData {
    /// Empty if there are no traces.
    pub trace: String,
    pub label: Label,
    pub start: i64,
    pub end: i64,
    /// Nanoseconds, by the number of the state.
    pub states: Vec<(u8, u64)>,
    pub split: String,
    pub cause: String,
}

pub fn offset(time: u64, origin: u64) -> i64 {
    time.wrapping_sub(origin) as i64
}

pub fn state_number(state: Option<State>) -> u8 {
    state.map_or(0, |state| state as u8 + 1)
}
