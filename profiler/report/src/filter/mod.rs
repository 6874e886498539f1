//! Keeps the samples that were asked for, and says why if there are none.

mod frames;
mod identity;
mod inventory;
mod pattern;
mod range;
mod request_id;
mod requests;
mod service;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeSet;

use jiff::tz::TimeZone;
use jprof_model::{
    application::Application,
    events::{self, Event, Waits},
    inference::Inference,
    loss::LossKind,
    samples::{Batch, Sample, Sink, TimeRange},
    state::State,
};

use self::{frames::FrameMatches, inventory::Inventory, requests::Sightings};
pub use self::{
    frames::THREADS_WITHOUT_JAVA,
    identity::{Footprint, Identity, ShortId, worker_of},
    pattern::Pattern,
    range::is_near,
    request_id::RequestId,
    requests::{is_route, route_or_name},
    service::services,
    time::{Moment, local_with_millis},
};

/// Which samples the user asked for. A field that is empty keeps all samples.
#[derive(Clone, Debug, Default)]
pub struct Criteria {
    pub events: BTreeSet<Event>,
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    /// In `threads`, `routes`, `include` and `exclude`, it is enough that one of the patterns matches.
    pub threads: Vec<Pattern>,
    pub routes: Vec<Pattern>,
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    pub states: BTreeSet<State>,
    pub request: Option<RequestId>,
    pub services: BTreeSet<String>,
    /// Each is a pod's name, with or without `NAMESPACE/` before it.
    pub pods: BTreeSet<String>,
    /// The packages that `--app` gave. This drops no sample, and only decides which code counts as a
    /// library's.
    pub application: Application,
}

impl Criteria {
    pub fn has_range(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// Resolves `from` and `to`, if either is given. [`Filter::starts`] explains the argument.
    pub fn range(&self, starts: &TimeRange) -> Option<TimeRange> {
        self.has_range().then(|| time::range(self.from, self.to, starts, &TimeZone::system()))
    }

    /// Returns a message for each pattern that is not a valid regular expression, naming its option.
    pub fn syntax_errors(&self) -> Vec<String> {
        let options = [
            ("thread", &self.threads),
            ("route", &self.routes),
            ("include", &self.include),
            ("exclude", &self.exclude),
        ];
        let errors = options.into_iter().flat_map(|(option, patterns)| {
            let errors = patterns.iter().filter_map(Pattern::syntax_error);
            errors.map(move |error| format!("--{option} {error}"))
        });
        errors.collect()
    }

    fn has_patterns_or_states(&self) -> bool {
        let patterns = [&self.threads, &self.routes, &self.include, &self.exclude];
        patterns.iter().any(|it| !it.is_empty()) || !self.states.is_empty()
    }

    fn has_filters_beside_request(&self) -> bool {
        self.has_patterns_or_states() || self.has_range() || !self.events.is_empty()
    }

    fn drops_samples(&self) -> bool {
        self.has_patterns_or_states() || self.has_range() || self.request.is_some()
    }
}

/// The error when nothing matched, and a pattern is neither a name in the samples nor a valid
/// regular expression.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadPattern(String);

/// Which of the criteria, each taken on its own, at least one sample has met.
#[derive(Default)]
struct Matches {
    /// Whether the range overlaps the recording, even with no sample there.
    has_time: bool,
    range: bool,
    threads: bool,
    include: bool,
    exclude: bool,
    not_excluded: bool,
    states: bool,
    route: bool,
    service: bool,
    pod: bool,
    /// Whether any sample has met all the criteria together.
    all: bool,
}

#[derive(Default)]
pub struct Filter {
    criteria: Criteria,
    /// The range from the start of the earliest file to the start of the latest. Offsets count from
    /// its beginning. Unless the caller sets it, both ends are the start of the first batch.
    pub starts: Option<TimeRange>,
    matches: Matches,
    inventory: Inventory,
    sightings: Sightings,
    inference: Inference,
}

impl Filter {
    pub fn new(criteria: Criteria) -> Self {
        Self {
            inference: Inference::new(criteria.application.clone()),
            criteria,
            ..Self::default()
        }
    }

    pub fn drops_samples(&self) -> bool {
        self.criteria.drops_samples()
    }

    fn range(&self) -> Option<TimeRange> {
        self.criteria.range(self.starts.as_ref()?)
    }

    /// Drops from the batch what was not asked for. Returns whether anything is left, even if that
    /// is only a range of time with no samples. It also sets the batch's application, which is
    /// worked out before any stack is dropped.
    pub fn apply(&mut self, batch: &mut Batch) -> bool {
        self.apply_and_show(batch, |_, _| {})
    }

    /// Does what [`Self::apply`] does, and calls `show` with the range before the last steps, which
    /// drop the samples of other times, requests and routes. Whoever rebuilds requests needs those,
    /// since a request can cross the range's ends, and only some of its samples know its route or its trace.
    pub fn apply_and_show(
        &mut self,
        batch: &mut Batch,
        show: impl FnOnce(&Batch, Option<TimeRange>),
    ) -> bool {
        self.starts.get_or_insert(batch.range.start..batch.range.start);
        let range = self.range();
        if let Some(id) = &self.criteria.request {
            self.sightings.add(batch, id, &self.criteria.services, range.as_ref());
        }
        if !self.keep_all_times_and_requests(batch, range.as_ref()) {
            return false;
        }
        if range.as_ref().is_none_or(|range| is_near(&batch.range, range)) {
            show(batch, range.clone());
        }
        if !self.criteria.drops_samples() {
            return true;
        }
        if let Some(range) = &range {
            range::narrow(batch, range);
        }
        self.inventory.losses.extend(&batch.losses);
        let has_time = !self.criteria.has_range() || !batch.range.is_empty();
        self.matches.has_time |= has_time;
        let has_records =
            !batch.samples.is_empty() || !batch.responses.is_empty() || !batch.losses.is_empty();
        requests::keep(batch, &self.criteria);
        self.matches.all |= !batch.samples.is_empty();
        !batch.events.is_empty() && (has_time || has_records)
    }

    /// Notes that the criteria have matched a whole request, even if no single sample has met them.
    pub fn note_match(&mut self) {
        self.matches.all = true;
    }

    fn keep_all_times_and_requests(
        &mut self,
        batch: &mut Batch,
        range: Option<&TimeRange>,
    ) -> bool {
        if !self.criteria.services.is_empty() {
            service::services(batch).values().for_each(|name| self.inventory.services.add(name, 1));
            if !service::keep_services(batch, &self.criteria.services) {
                return false;
            }
            self.matches.service = true;
        }
        if !self.criteria.pods.is_empty() {
            batch.pods.values().for_each(|name| self.inventory.pods.add(name, 1));
            if !service::keep_pods(batch, &self.criteria.pods) {
                return false;
            }
            self.matches.pod = true;
        }
        self.inference.apply(batch);
        let Self { criteria, matches, .. } = self;
        if criteria.events.is_empty() && !criteria.drops_samples() {
            return true;
        }
        self.inventory.events.extend(batch.events.keys());
        let wanted = Vec::from_iter(criteria.events.iter().copied());
        let is_wanted = |event: &Event| wanted.is_empty() || wanted.contains(event);
        batch.events.retain(|event, _| is_wanted(event));
        batch.losses.retain(|loss| loss.event.as_ref().is_none_or(is_wanted));
        // Responses and replies are recorded with `wall`. They have no stack and no state that could match.
        let has_wall = wanted.is_empty() || wanted.iter().any(|event| event.waits == Waits::All);
        if !has_wall || !criteria.include.is_empty() || !criteria.states.is_empty() {
            batch.responses.clear();
            batch.replies.clear();
        }
        if !criteria.drops_samples() {
            batch.samples.retain(|sample| is_wanted(&sample.event));
            return !batch.events.is_empty();
        }
        self.inventory.add(batch);
        if let Some(range) = range {
            range::scale_quality(batch, range);
        }
        let is_in = |name: &str| criteria.threads.iter().any(|pattern| pattern.is_in_thread(name));
        let threads = Vec::from_iter(batch.table.threads.iter().map(|it| is_in(&it.name)));
        let [included, excluded] =
            [&criteria.include, &criteria.exclude].map(|it| FrameMatches::new(batch, it));
        matches.route |= criteria.routes.is_empty()
            || batch.table.requests.iter().any(|it| requests::has_route(it, &criteria.routes));
        batch.responses.retain(|it| criteria.threads.is_empty() || threads[it.thread as usize]);
        batch.replies.retain(|it| criteria.threads.is_empty() || threads[it.thread as usize]);
        batch.samples.retain(|sample| {
            if !is_wanted(&sample.event) {
                return false;
            }
            let in_range = range.is_none_or(|range| Sample::clone(sample).clip(range));
            let in_thread = criteria.threads.is_empty() || threads[sample.thread as usize];
            let is_included = criteria.include.is_empty() || included.has(sample);
            let is_excluded = excluded.has(sample);
            let in_state = criteria.states.is_empty()
                || sample.state_or_implied().is_some_and(|it| criteria.states.contains(&it));
            matches.states |= in_state;
            matches.range |= in_range;
            matches.threads |= in_thread;
            matches.include |= is_included;
            matches.exclude |= is_excluded;
            matches.not_excluded |= !is_excluded;
            in_thread && in_state && is_included && !is_excluded
        });
        true
    }

    /// Says why no sample was kept. Returns `None` if one was kept, or if there were none to keep.
    pub fn why_nothing(&self) -> Option<String> {
        let lost = LossKind::ALL.map(|kind| self.inventory.losses.count(kind));
        let reason = self.unmet_criterion()?;
        Some(match lost[0].saturating_add(lost[1]) {
            0 => reason,
            lost => {
                format!("{reason}; {lost} samples or their stacks were lost, and may have matched")
            }
        })
    }

    fn unmet_criterion(&self) -> Option<String> {
        let Self { criteria, matches, inventory, .. } = self;
        if !criteria.services.is_empty() && !matches.service {
            let names = Vec::from_iter(criteria.services.iter().map(|it| format!("{it:?}")));
            let there = inventory.services.describe("services");
            return Some(format!("there is no service {}; {there}", names.join(" or ")));
        }
        if !criteria.pods.is_empty() && !matches.pod {
            let names = Vec::from_iter(criteria.pods.iter().map(|it| format!("{it:?}")));
            let there = inventory.pods.describe("pods");
            return Some(format!(
                "there is no pod {}; {there}; only the JFR files of an agent on the pod's node have it",
                names.join(" or ")
            ));
        }
        let lacks_events =
            !criteria.events.is_empty() && criteria.events.is_disjoint(&inventory.events);
        if lacks_events {
            return self.missing_events();
        }
        if matches.all || (!inventory.has_samples && matches.has_time) || !self.drops_samples() {
            return None;
        }
        Some(if let Some(TimeRange { start, end }) = self.range().filter(|_| !matches.range) {
            let asked = [
                criteria.from.map(|_| format!(" from {}", time::local(start))),
                criteria.to.map(|_| format!(" before {}", time::local(end))),
            ];
            let problem = if start < end {
                format!("there is no sample{}", String::from_iter(asked.into_iter().flatten()))
            } else {
                "--from is not before --to".into()
            };
            format!("{problem}; {}", inventory.time())
        } else if let Some(id) = &criteria.request {
            self.sightings.why_missing(id, criteria, inventory)
        } else if !criteria.routes.is_empty() && !matches.route {
            format!(
                "no route matches {}; {}; a task's method matches only with --slowest",
                listed(&criteria.routes),
                inventory.routes.describe("routes")
            )
        } else if !matches.states {
            let names = Vec::from_iter(criteria.states.iter().map(|it| it.name())).join(" or ");
            format!("no sample has the state {names}; {}", inventory.states())
        } else if !criteria.exclude.is_empty() && !matches.not_excluded {
            format!(
                "every stack has a frame that matches {}, so all are excluded",
                listed(&criteria.exclude)
            )
        } else if !criteria.threads.is_empty() && !matches.threads && inventory.has_unnamed_threads
        {
            format!(
                "no thread matches {}; collapsed stacks name no Java threads, so use a JFR or pprof file",
                listed(&criteria.threads)
            )
        } else if !criteria.threads.is_empty() && !matches.threads {
            format!(
                "no thread matches {}; {}",
                listed(&criteria.threads),
                inventory.threads.describe("threads")
            )
        } else if !criteria.include.is_empty() && !matches.include {
            format!(
                "no frame matches {}; {}",
                listed(&criteria.include),
                inventory.frames.describe("frames")
            )
        } else {
            format!(
                "no sample passes all of the filters together; {}; {}",
                inventory.threads.describe("threads"),
                inventory.frames.describe("frames")
            )
        })
    }

    /// Returns the error for a command that cannot go on without samples, given [`Self::why_nothing`].
    pub fn refusal(&self, reason: String) -> anyhow::Error {
        let errors = self.criteria.syntax_errors();
        if errors.is_empty() || (self.matches.threads && self.matches.route && self.matches.include)
        {
            return anyhow::anyhow!(reason);
        }
        BadPattern(format!("{}, and {reason}", errors.join("; "))).into()
    }

    /// Returns a notice for each criterion that had no effect, although samples were kept.
    pub fn notices(&self) -> Vec<String> {
        let Self { criteria, matches, inventory, .. } = self;
        let excludes_none = !criteria.exclude.is_empty() && !matches.exclude && matches.all;
        let exclude = excludes_none.then(|| {
            format!(
                "no frame matches {}, so nothing is excluded; {}",
                listed(&criteria.exclude),
                inventory.frames.describe("frames")
            )
        });
        self.missing_events().into_iter().chain(exclude).collect()
    }

    fn missing_events(&self) -> Option<String> {
        let missing =
            events::listed(self.criteria.events.difference(&self.inventory.events).copied());
        let present = events::listed(self.inventory.events.iter().copied());
        (!missing.is_empty())
            .then(|| format!("{missing} was not recorded; there is only {present}"))
    }
}

fn listed(patterns: &[Pattern]) -> String {
    Vec::from_iter(patterns.iter().map(Pattern::to_string)).join(" or ")
}
