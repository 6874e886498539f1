//! Where one request's time went, and the main cause in a line.

use std::fmt::Write;

use foldhash::HashMap;
use jprof_model::{
    frames::{UNKNOWN_HOLDER, UNNAMED_VIRTUAL_THREAD},
    samples::TimeRange,
    state::State,
    text::short_name,
};

use super::{
    Requests, Stall, millis, overlap, ranked,
    trail::{Contention, Holder, Place, Step, Trail},
};

/// A gap is mentioned if it is over this part of the request.
const NOTICEABLE_PART: u64 = 10;

pub struct Verdict<'a> {
    pub range: TimeRange,
    /// In order of time, and each with what it weighs in the request.
    pub steps: Vec<Step>,
    /// Those that hit it.
    pub stalls: Vec<&'a Stall>,
    trail: &'a Trail,
    requests: &'a Requests,
}

impl<'a> Verdict<'a> {
    pub fn of(requests: &'a Requests, trail: &'a Trail) -> Self {
        let range = trail.range(requests.start());
        let mut steps = trail.steps.clone();
        steps.sort_by_key(|step| step.range.start);
        steps.iter_mut().for_each(|step| clip(step, &range));
        fit_threads(&mut steps, range.end - range.start);
        let mut processes = Vec::from_iter(steps.iter().map(|step| step.thread.process));
        processes.sort_unstable();
        processes.dedup();
        let is_hit =
            |it: &&Stall| overlap(&it.range, &range) != 0 && processes.contains(&it.process);
        Self {
            stalls: requests.stalls.iter().filter(is_hit).collect(),
            range,
            steps,
            trail,
            requests,
        }
    }

    /// The trace, the route and the logging context.
    pub fn title(&self) -> String {
        let Trail { request, context, .. } = self.trail;
        let context = context.iter().map(|(key, value)| short_name(&format!("{key}={value}")));
        if self.trail.has_several_traces {
            return "Several traces together".into();
        }
        let parts = [request.trace.text(), short_name(&request.name)].into_iter().chain(context);
        Vec::from_iter(parts.filter(|part| !part.is_empty())).join("  ")
    }

    /// Each step with its weight, less the time for which it only waited for the request's other threads.
    fn charged(&self) -> impl Iterator<Item = (&Step, u64)> {
        let mut busy = Vec::from_iter(
            self.steps.iter().filter(|it| it.state != State::Waiting).map(|it| it.range.clone()),
        );
        busy.dedup_by(|next, last| {
            let goes_on = next.start <= last.end;
            last.end = last.end.max(if goes_on { next.end } else { 0 });
            goes_on
        });
        self.steps.iter().map(move |step| {
            let near = busy[busy.partition_point(|it| it.end <= step.range.start)..].iter();
            let near =
                near.take_while(|it| step.state == State::Waiting && it.start < step.range.end);
            let length = step.range.end - step.range.start;
            (
                step,
                part_of(
                    step.weight,
                    length - near.map(|it| overlap(it, &step.range)).sum::<u64>(),
                    length,
                ),
            )
        })
    }

    pub fn by_state(&self) -> Vec<(State, u64)> {
        let mut states = ranked(self.charged().map(|(step, weight)| (step.state, weight)));
        states.retain(|(_, weight)| *weight != 0);
        states
    }

    /// Such as "io 950 ms, running 48.2 ms".
    pub fn split(&self) -> String {
        let (states, duration) = (self.by_state(), self.range.end - self.range.start);
        let seen = states.iter().map(|it| it.1).fold(0, u64::saturating_add);
        let mut text = split(&states);
        if duration.saturating_sub(seen) > (duration / NOTICEABLE_PART).max(self.requests.period) {
            let _ = write!(text, ", not seen {} ms", millis(duration - seen));
        } else if seen.saturating_sub(duration) > duration / NOTICEABLE_PART {
            text += ", on several threads at once";
        }
        text
    }

    /// What of it lies outside the samples' time, if anything.
    pub fn cuts(&self) -> String {
        let (mut text, coverage) = (String::new(), &self.requests.coverage);
        if self.trail.has_exact_start() && self.trail.request.start < self.range.start {
            let _ = write!(
                text,
                " It began {} ms before the samples do.",
                millis(self.range.start - self.trail.request.start)
            );
        }
        if coverage.ranges().next_back().is_some_and(|last| self.range.end >= last.end) {
            text += " It goes on after the samples end.";
        }
        text
    }

    pub fn cause(&self) -> String {
        let Some(&(state, weight)) = self.by_state().first() else {
            return "Nothing was seen of it.".into();
        };
        let own = || self.charged().filter(|(step, _)| step.state == state);
        let places = places(own().map(|(step, weight)| (&step.place, weight)));
        let place = if places.len() > 1 {
            format!("most in {}", places[0])
        } else {
            format!("in {}", places.concat())
        };
        let stalls = self.stalls.iter().filter(|it| it.state == state);
        let stalls = ranked(stalls.map(|it| (&it.title, overlap(&it.range, &self.range))));
        let stall = stalls.first().map(|(title, _)| format!(": {title}")).unwrap_or_default();
        let time = millis(weight);
        match state {
            State::Running => format!("Ran for {time} ms, {place}."),
            State::Runnable => format!("Waited {time} ms for a CPU or a carrier, {place}."),
            State::Throttled => format!("Was throttled for {time} ms{stall}."),
            State::Safepoint => format!("Was stopped by the JVM for {time} ms{stall}."),
            State::Io => format!("Waited {time} ms for I/O, {place}."),
            State::Waiting | State::Idle => {
                format!("Slept or waited for a result for {time} ms, {place}.")
            }
            State::Lock => match self.locks(|_| true).first() {
                Some((lock, _)) => format!("Waited {time} ms for a lock, {place}: {lock}."),
                None => format!("Waited {time} ms for a lock, {place}."),
            },
        }
    }

    /// Each lock with its holder, and the time that it cost.
    pub fn locks(&self, is_wanted: impl Fn(&Contention) -> bool) -> Vec<(String, u64)> {
        let all = self.trail.contentions.iter().filter(|it| is_wanted(it));
        let text = |((class, holder), weight): ((_, &Option<Holder>), u64)| {
            (format!("{class}{}", holder.as_ref().map(held_by).unwrap_or_default()), weight)
        };
        ranked(all.map(|it| ((&it.class, &it.holder), it.weight))).into_iter().map(text).collect()
    }
}

fn held_by(Holder { method, thread, trace }: &Holder) -> String {
    let trace = if trace.is_known() { format!(", trace {trace}") } else { String::new() };
    match &**method {
        UNKNOWN_HOLDER => format!(", held by {}", short_name(thread)),
        _ => format!(", held by {method} ({}{trace})", short_name(thread)),
    }
}

/// Under a millisecond, and under a hundredth of the whole.
pub fn is_trifle(nanos: u64, whole: u64) -> bool {
    nanos < (whole / 100).min(1_000_000)
}

/// `states` are in order of weight.
pub fn split(states: &[(State, u64)]) -> String {
    let shown = states.iter().filter(|(_, weight)| !is_trifle(*weight, states[0].1));
    Vec::from_iter(shown.map(|(state, weight)| format!("{} {} ms", state.name(), millis(*weight))))
        .join(", ")
}

/// The methods, heaviest first, each with what it calls for over half of its time.
pub fn places<'a>(all: impl Iterator<Item = (&'a Place, u64)>) -> Vec<String> {
    let all = ranked(all);
    let text = |(method, weight): (&std::sync::Arc<str>, u64)| {
        let first = all.iter().find(|(place, _)| place.method == *method);
        match first.filter(|(place, part)| !place.callee.is_empty() && *part > weight / 2) {
            Some((place, _)) => format!("{method} > {}", place.callee),
            None => method.to_string(),
        }
    };
    ranked(all.iter().map(|(place, weight)| (&place.method, *weight)))
        .into_iter()
        .take(2)
        .map(text)
        .collect()
}

fn part_of(weight: u64, part: u64, whole: u64) -> u64 {
    (u128::from(weight) * u128::from(part)).checked_div(whole.into()).map_or(weight, |it| it as u64)
}

fn clip(step: &mut Step, range: &TimeRange) {
    step.weight =
        part_of(step.weight, overlap(&step.range, range), step.range.end - step.range.start);
    let [start, end] =
        [step.range.start, step.range.end].map(|it| it.clamp(range.start, range.end));
    step.range = start..end;
}

/// A sample can stand for more time than its request took, but no thread can have spent that.
fn fit_threads(steps: &mut [Step], duration: u64) {
    // Unmounted virtual threads without names cannot be told apart, and may be many.
    let key = |Step { thread, .. }: &Step| {
        (*thread.name != *UNNAMED_VIRTUAL_THREAD).then(|| (thread.process, thread.name.clone()))
    };
    let totals = HashMap::from_iter(ranked(steps.iter().map(|it| (key(it), it.weight))));
    for step in steps {
        let total = key(step).map_or(step.weight, |it| totals[&Some(it)]);
        step.weight = part_of(step.weight, duration, total.max(duration));
    }
}
