//! The data that is embedded in a page, as `assets/data.js` reads it. Times are nanoseconds from
//! [`Data::origin`]. Stored pages are read back, so the names of the fields must not change.

use jprof_model::{
    events::{Unit, Waits},
    loss::Loss,
    samples::TimeRange,
    state::State,
};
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
    /// The service of each process.
    pub services: Vec<(u32, String)>,
    pub notes: Vec<String>,
    /// The lines that [`crate::formats::remarks`] defines. Only jprof reads them, and not the
    /// scripts. Pages of earlier releases have none.
    pub remarks: Option<Vec<String>>,
    /// The time from which all others count, in nanoseconds since 1970. It is zero if unknown.
    pub origin: u64,
    pub is_timed: bool,
    /// The name of each thread state, and its explanation.
    pub states: Vec<(String, String)>,
    pub names: Vec<String>,
    /// The indices in `names` of the application's own methods.
    pub application_names: Vec<u32>,
    pub files: Vec<String>,
    /// Each frame has an index in `names`, an index in `files`, a line number and a kind.
    pub frames: Vec<(u32, u32, u32, String)>,
    pub tree: TreeColumns,
    pub threads: Vec<ThreadData>,
    pub labels: Vec<Label>,
    pub events: Vec<EventData>,
    /// The JVM's pauses and the times when it was throttled. In these columns, `threads` has
    /// process ids, and `stacks` has indices in `stall_titles`.
    pub stalls: Columns,
    pub stall_titles: Vec<String>,
    /// Only the scripts read this. Pages of earlier releases list their requests in another form.
    #[serde(skip_deserializing)]
    pub listing: Listing,
}

/// Holds all stacks as one tree, in depth-first order. A stack is the number of its last node. The
/// root is node 0, and is not listed.
#[derive(Default, Serialize, Deserialize)]
pub struct TreeColumns {
    /// For each node, how many levels its parent is above the previous node.
    pub rises: Vec<u32>,
    pub frames: Vec<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadData {
    pub name: String,
    pub pool: String,
    pub process: u32,
}

/// The route and the logging context of a sample's request, by which the page can filter.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub route: String,
    pub context: Vec<(String, String)>,
    /// The sample's attributes. They are stored exactly as they are, and are not made printable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<(String, String)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EventData {
    pub name: String,
    pub help: String,
    /// The unit of the weights is "time", "bytes" or "count".
    pub unit: String,
    /// The words that follow the total, as in "8.82 s of CPU time".
    pub total_words: String,
    /// The unit of a rate, such as "cores", and the weight per second that makes one such unit.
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
    /// The nanoseconds for which the event was recorded, or zero if that is unknown.
    pub length: u64,
    /// The start and the end of each range that was recorded.
    pub covered: Vec<(i64, i64)>,
    pub quality: String,
    pub losses: Vec<LossData>,
    /// One clause for each kind of loss, which sums it up over the whole recording.
    pub loss_notes: Vec<String>,
    pub rows: Columns,
    pub difference: Option<Difference>,
}

impl EventData {
    pub fn without_rows(profile: &Profile, origin: u64) -> Self {
        let event = profile.event;
        let rate = Scale::over(event.unit, 1.0);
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
    /// The kind is "samples" or "stacks", for what was lost.
    kind: String,
}

impl LossData {
    pub fn new(Loss { range, samples, kind, .. }: &Loss, origin: u64) -> Self {
        let [start, end] = [range.start, range.end].map(|time| offset(time, origin));
        Self { start, end, samples: *samples, kind: kind.name().into() }
    }
}

/// Holds rows of samples in order of their starts, with one column for each field. A column leaves
/// out the zeroes at its end.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Columns {
    pub length: usize,
    /// The length of the steps to which the rows' times were rounded, or zero if all times are
    /// exact.
    pub resolution: u64,
    /// Rows that are longer than this have kept their exact times.
    pub exact_above: u64,
    /// The time from the previous row's start to this row's start.
    pub gaps: Vec<i64>,
    pub durations: Vec<u64>,
    /// The weight less the duration. For most waits that is zero, which packs well.
    pub surpluses: Vec<i64>,
    pub counts: Vec<u64>,
    pub threads: Vec<u32>,
    pub stacks: Vec<u32>,
    /// States, requests and holders' requests are numbered from one. Zero means that a row has
    /// none.
    pub states: Vec<u8>,
    pub requests: Vec<u32>,
    pub holder_requests: Vec<u32>,
    pub labels: Vec<u32>,
    /// For a sample of a lock's holder, these two columns have the thread that waited and its
    /// stack.
    pub waiter_threads: Vec<u32>,
    pub waiter_stacks: Vec<u32>,
}

/// The figures of one event in a comparison. Its rows have these amounts in place of weights.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Difference {
    pub unit: String,
    /// `amounts` and `variances` each have one column for before and one for after.
    pub amounts: [Vec<f32>; 2],
    pub variances: [Vec<f32>; 2],
    pub uncertainty: Uncertainty,
    /// Whether the page opens with idle time shown.
    pub shows_idle: bool,
    pub caveats: Vec<String>,
}

/// The requests that a page lists, and the groups of the slow ones.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// The slowest comes first. Elsewhere a request's number is its place here, counted from one, and
    /// zero stands for none.
    pub requests: Vec<RequestData>,
    /// The most time lost comes first. They are numbered as the requests are.
    pub groups: Vec<GroupData>,
    /// A request that has taken more nanoseconds than this is slow.
    pub slower_than: u64,
    /// Whether the page was written with `--trace`.
    pub is_of_one_trace: bool,
    /// Whether it was written with `--trace` or `--route`, and so lacks the samples of other requests.
    pub lacks_other_requests: bool,
    pub note: String,
    /// See [`crate::formats::Provenance::recordings`].
    pub recordings: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestData {
    /// The id that `--trace` takes.
    pub id: String,
    /// The id of the trace. It is empty if the request has none.
    pub trace: String,
    pub name: String,
    pub label: Label,
    pub process: u32,
    pub start: i64,
    pub end: i64,
    pub group: u32,
    /// Says in words how the request's time is split among the states.
    pub split: String,
    /// The main cause and the others that are worth a sentence come first.
    pub causes: Vec<CauseData>,
    pub steps: Vec<StepData>,
    pub steps_left_out: usize,
}

#[derive(Serialize)]
pub struct CauseData {
    /// The name of a thread's state, or "queue" or "unknown". It decides the colour.
    pub state: &'static str,
    pub nanos: u64,
    /// It is empty for a cause that is too small to be told.
    pub text: String,
    /// The peer or the file that was waited for, spelled as in a sample's attributes.
    pub peer: String,
    pub file: String,
    pub culprit: Option<CulpritData>,
}

/// One row of a request's waterfall.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StepData {
    pub start: i64,
    pub end: i64,
    pub state: &'static str,
    pub thread: String,
    /// Whether `thread` is a thread's name. Virtual threads with no name of their own share one.
    pub has_thread: bool,
    pub text: String,
    pub culprits: Vec<CulpritData>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CulpritData {
    /// Names the culprit, and says what it was doing.
    pub text: String,
    /// How much of the wait is due to it, and the time in which that lies.
    pub nanos: u64,
    pub start: i64,
    pub end: i64,
    /// The state that it mostly had meanwhile, or "unknown".
    pub state: &'static str,
    pub role: Role,
    /// The number of its request. If the page lacks that, `id` is what `--trace` takes.
    pub request: u32,
    pub id: String,
    /// The name of its thread, if that is in a recorded JVM and the name leads to the culprit.
    pub thread: String,
    pub process: u32,
}

/// Says which samples show what a culprit did.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// It has held a lock, so the event of lock holders has its stacks.
    Holder,
    /// It has allocated before a pause, so what it did during the pause says nothing.
    Allocator,
    /// Its own time during the wait shows it.
    Other,
}

/// The slow requests that have one cause and one culprit, as `--causes` lists them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupData {
    /// Names the cause in a few words, for a menu or a lane.
    pub title: String,
    pub text: String,
    pub state: &'static str,
    pub nanos: u64,
    pub count: u64,
    pub is_of_tasks: bool,
    pub routes: Vec<String>,
    /// Lists the routes that were hit most.
    pub hit: String,
    /// The start and the end of each time in which its requests went on.
    pub times: Vec<(i64, i64)>,
    /// The number of the request that has lost most.
    pub example: u32,
}

/// Returns the nanoseconds from `origin` to `time`, which are negative for an earlier time.
pub fn offset(time: u64, origin: u64) -> i64 {
    time.wrapping_sub(origin) as i64
}

/// Returns the number that [`Columns::states`] has for a state.
pub fn state_number(state: Option<State>) -> u8 {
    state.map_or(0, |state| state as u8 + 1)
}
