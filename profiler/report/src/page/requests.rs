//! Puts the explanations of requests into the page's data, in the same words as the terminal.

use std::cmp::Reverse;

use foldhash::HashMap;
use jprof_model::{
    frames::{ASYNCHRONOUS_REQUEST, UNKNOWN_THREAD, UNNAMED_VIRTUAL_THREAD},
    samples::TimeRange,
    state::State,
    text::{printable, short_name},
};

use super::{
    data::{CauseData, CulpritData, GroupData, RequestData, Role, StepData, offset},
    tables::printable_label,
};
use crate::{
    explain::{
        Activity, Actor, Cause, CauseKind, Culprit, Details, Doing, Explanation, Incident,
        LockTime, PauseBlame, QueueKind, Ranking, Resource,
    },
    filter::{Identity, ShortId},
    summary::{
        cause_words,
        path::{self, Row, Source},
        request_words,
    },
};

/// A wait shows at most this many culprits beneath it.
const MAX_CULPRITS: usize = 3;
/// Many threads can have one of these names at once.
const SHARED_NAMES: [&str; 3] = [UNNAMED_VIRTUAL_THREAD, ASYNCHRONOUS_REQUEST, UNKNOWN_THREAD];

/// Words the requests of a ranking, and links them to each other by their numbers.
pub struct Wording<'a> {
    ranking: &'a Ranking,
    origin: u64,
    by_id: HashMap<ShortId, u32>,
    /// The groups that have their example among the requests, which is all of them as a rule.
    groups: Vec<(&'a Incident, u32)>,
    /// The times in which each thread has worked for a request, with that request's number.
    by_thread: HashMap<(u32, &'a str), Vec<(&'a TimeRange, u32)>>,
}

impl<'a> Wording<'a> {
    pub fn new(ranking: &'a Ranking, origin: u64) -> Self {
        let mut by_id = HashMap::default();
        let mut by_thread = HashMap::<_, Vec<_>>::default();
        for ((request, details), number) in ranking.requests.iter().zip(&ranking.details).zip(1..) {
            let ids = request.footprint.identities.iter().map(Identity::id).chain([request.id]);
            by_id.extend(ids.map(|id| (id, number)));
            for activity in &details.history.activities {
                let key = (request.footprint.process.0, &*activity.thread);
                by_thread.entry(key).or_default().push((&activity.range, number));
            }
        }
        let with_example = |it: &'a Incident| Some((it, *by_id.get(&it.example.id)?));
        let groups = ranking.incidents.iter().filter_map(with_example).collect();
        Self { ranking, origin, by_id, groups, by_thread }
    }

    pub fn requests(&self) -> Vec<RequestData> {
        let groups = HashMap::from_iter(self.groups.iter().map(|(it, _)| it.number).zip(1..));
        let request = |(request, details): (&Explanation, &Details)| {
            let (rows, left_out) = path::rows([(request, &details.history)]);
            let route = request.route.as_deref().unwrap_or_default();
            RequestData {
                id: request.id.to_string(),
                trace: request.request.trace.text(),
                name: request_words::name(request),
                label: printable_label(route, &request.request.context),
                process: request.footprint.process.0,
                start: offset(request.range.start, self.origin),
                end: offset(request.range.end, self.origin),
                group: details.incident.and_then(|it| groups.get(&it)).copied().unwrap_or(0),
                split: request_words::split(request),
                causes: self.causes(request),
                steps: self.steps(request, &rows),
                steps_left_out: left_out.len() + details.history.dropped,
            }
        };
        self.ranking.requests.iter().zip(&self.ranking.details).map(request).collect()
    }

    pub fn groups(&self) -> Vec<GroupData> {
        let group = |(incident, example): &(&Incident, u32)| {
            let cause = incident.example.main_cause();
            let routes = incident.routes().into_iter().filter_map(|(route, _)| route);
            let offsets =
                |it: TimeRange| (offset(it.start, self.origin), offset(it.end, self.origin));
            GroupData {
                title: cause.map(title).unwrap_or_default(),
                text: cause.map(cause_words::without_times).unwrap_or_default(),
                state: state_name(cause.map_or(CauseKind::Unknown, |it| it.kind)),
                nanos: incident.nanos,
                count: incident.count,
                is_of_tasks: incident.example.is_task,
                routes: routes.map(|it| printable(it).into()).collect(),
                hit: request_words::routes(incident),
                times: incident.times().into_iter().map(offsets).collect(),
                example: *example,
            }
        };
        self.groups.iter().map(group).collect()
    }

    fn causes(&self, request: &Explanation) -> Vec<CauseData> {
        let told = Vec::from_iter(request.main_cause().into_iter().chain(request.lesser_causes()));
        let others = request.causes.iter().filter(|it| !told.contains(it));
        let data = |cause: &Cause| {
            let is_told = told.contains(&cause);
            let culprit = cause.culprits.first().filter(|_| is_told);
            let (peer, file) = match &cause.resource {
                Some(Resource::Peer(peer)) => (peer.to_string(), String::new()),
                Some(Resource::File(file)) => (String::new(), file.to_string()),
                _ => Default::default(),
            };
            CauseData {
                state: state_name(cause.kind),
                nanos: cause.nanos,
                text: if is_told { cause_words::sentences(cause) } else { String::new() },
                peer,
                file,
                culprit: culprit.map(|it| self.culprit(request, cause, it, &cause.placement.range)),
            }
        };
        told.iter().copied().chain(others).map(data).collect()
    }

    /// A wait for a lock knows its own holders. The culprits of any other cause go beneath the longest
    /// row that shows it.
    fn steps(&self, request: &Explanation, rows: &[Row<'_>]) -> Vec<StepData> {
        let step = |row: &Row<'_>| StepData {
            start: offset(row.range.start, self.origin),
            end: offset(row.range.end, self.origin),
            state: row.state,
            thread: printable(thread_of(row).unwrap_or(&row.thread)).into(),
            has_thread: thread_of(row).is_some(),
            text: locks_of(row).first().map_or_else(
                || row.text.clone(),
                |lock| format!("{}, for a lock ({})", row.text, short_name(&lock.class)),
            ),
            culprits: self.holders(request, row),
        };
        let mut steps = Vec::from_iter(rows.iter().map(step));
        for cause in request.causes.iter().filter(|it| !is_of_holders(it)) {
            let fits = rows.iter().zip(&mut steps).filter_map(|it| Some((fit(it.0, cause)?, it)));
            if let Some((_, (row, step))) = fits.max_by_key(|(fit, (row, _))| (*fit, row.nanos())) {
                let culprits = cause.culprits.iter().take(MAX_CULPRITS);
                step.culprits
                    .extend(culprits.map(|it| self.culprit(request, cause, it, &row.range)));
            }
        }
        steps
    }

    fn holders(&self, request: &Explanation, row: &Row<'_>) -> Vec<CulpritData> {
        let causes = request.causes.iter().filter(|it| is_of_holders(it));
        let known = causes.flat_map(|it| &it.culprits);
        let holders =
            locks_of(row).iter().filter_map(|LockTime { holder, nanos, range, .. }| {
                let actor = holder.as_ref()?;
                let doing =
                    known.clone().find(|it| it.actor == *actor).and_then(|it| it.doing.as_ref());
                let name = cause_words::actor(actor);
                Some(self.blame(
                    request,
                    Blame { actor, name, doing, role: Role::Holder, nanos: *nanos, range },
                ))
            });
        holders.collect()
    }

    fn culprit(
        &self,
        request: &Explanation,
        cause: &Cause,
        culprit: &Culprit,
        range: &TimeRange,
    ) -> CulpritData {
        let role = match cause.pause_blame {
            Some(PauseBlame::Allocation | PauseBlame::Surge) => Role::Allocator,
            _ if is_of_holders(cause) => Role::Holder,
            _ => Role::Other,
        };
        let (Culprit { actor, doing, nanos, .. }, name) = (culprit, cause_words::culprit(culprit));
        self.blame(
            request,
            Blame { actor, name, doing: doing.as_ref(), role, nanos: *nanos, range },
        )
    }

    fn blame(&self, request: &Explanation, blame: Blame<'_>) -> CulpritData {
        let Blame { actor, name, doing, role, nanos, range } = blame;
        let process = actor.request.as_ref().map_or(request.footprint.process, Identity::process).0;
        let is_recorded = actor.process.is_none() || actor.request.is_some();
        let thread = actor.thread.as_deref().filter(|_| is_recorded);
        let unique_thread = thread.filter(|it| !SHARED_NAMES.contains(it));
        let id = actor.request.as_ref().map(Identity::id);
        let number = match (id, role) {
            (Some(id), _) => self.by_id.get(&id).copied(),
            (None, Role::Allocator) => None,
            (None, _) => unique_thread.and_then(|it| self.request_on((process, it), range, nanos)),
        };
        let thread = if number.is_some() || role == Role::Holder { thread } else { unique_thread };
        CulpritData {
            text: name + &doing.map(cause_words::doing).unwrap_or_default(),
            nanos,
            start: offset(range.start, self.origin),
            end: offset(range.end, self.origin),
            state: state_name(doing.map_or(CauseKind::Unknown, |it| it.kind)),
            role,
            request: number.unwrap_or(0),
            id: id.map(|it| it.to_string()).unwrap_or_default(),
            thread: printable(thread.unwrap_or_default()).into(),
            process,
        }
    }

    /// Finds the request of a culprit whose samples have no labels. Its thread is blamed for `nanos`
    /// anywhere in `range`, so a request must have had the thread for so long that it covers most of
    /// those wherever they lie.
    fn request_on(&self, thread: (u32, &str), range: &TimeRange, nanos: u64) -> Option<u32> {
        let mut overlaps = HashMap::<u32, u64>::default();
        for (time, number) in self.by_thread.get(&thread)? {
            let overlap = time.end.min(range.end).saturating_sub(time.start.max(range.start));
            *overlaps.entry(*number).or_default() += overlap;
        }
        let length = range.end - range.start;
        let most =
            overlaps.into_iter().max_by_key(|(number, overlap)| (*overlap, Reverse(*number)));
        most.filter(|(_, overlap)| *overlap > length - nanos.min(length) / 2)
            .map(|(number, _)| number)
    }
}

/// One who has cost a request `nanos` within `range`.
struct Blame<'a> {
    actor: &'a Actor,
    name: String,
    doing: Option<&'a Doing>,
    role: Role,
    nanos: u64,
    range: &'a TimeRange,
}

fn thread_of<'a>(row: &Row<'a>) -> Option<&'a str> {
    match row.source {
        Source::Activity(activity) => Some(&activity.thread),
        _ => None,
    }
}

/// A wait for a pool can be one for the pool's own lock, but the pool's holders say more.
fn locks_of<'a>(row: &Row<'a>) -> &'a [LockTime] {
    match row.source {
        Source::Activity(Activity { resource: Some(Resource::Pool { .. }), .. }) => &[],
        _ => row.locks(),
    }
}

fn is_of_holders(cause: &Cause) -> bool {
    matches!(cause.resource, Some(Resource::Lock { .. }))
}

/// Returns `None` unless the row shows the cause, and otherwise whether it has the very same resource.
fn fit(row: &Row<'_>, cause: &Cause) -> Option<bool> {
    let resource = cause.resource.as_ref();
    match (&row.source, resource) {
        (Source::ExecutorQueue(queue), _) => (resource == Some(queue)).then_some(true),
        (Source::ServerQueue, _) => (cause.kind == CauseKind::Queue).then_some(false),
        (Source::Stall(stall), Some(Resource::Stall(it))) => (stall.reason == *it).then_some(true),
        (Source::Stall(_), _) | (_, Some(Resource::Stall(_))) => None,
        // The wait for an executor's result has the queue as its resource too, but is longer.
        (Source::Activity(_), Some(Resource::Queue { kind: QueueKind::Executor, .. })) => None,
        (Source::Activity(activity), _) => {
            let has_resource = match (&activity.resource, resource) {
                // A wait for a static initialiser does not know the class.
                (Some(Resource::Initializer { .. }), Some(Resource::Initializer { .. })) => true,
                (own, _) => own.is_some() && own.as_ref() == resource,
            };
            let has_state = activity.states.iter().any(|(it, _)| Some(*it) == cause.kind.state());
            // A wait for one peer must not get the culprits of a wait for another.
            let may_be = resource.is_none() || cause.kind != CauseKind::Network;
            (has_resource || (has_state && may_be)).then_some(has_resource)
        }
    }
}

fn state_name(kind: CauseKind) -> &'static str {
    kind.state().map_or(kind.name(), State::name)
}

/// Returns the kind of a cause with its resource, or else with its method.
fn title(cause: &Cause) -> String {
    let resource = cause.resource.as_ref().filter(|it| **it != Resource::Time);
    let place = || cause_words::main_place(cause).map(|it| it.method.to_string());
    match resource.map(cause_words::name).or_else(place) {
        Some(name) => format!("{}: {name}", cause.kind.name()),
        None => cause.kind.name().into(),
    }
}
