//! Compares the requests that jprof lists with those that the client has timed.

use std::collections::BTreeSet;

use jprof_tests::services::{Call, QUICK_PATH, Trace, setups::Patterns};

use super::{listing::Listed, traffic::Sent};

/// A request of this many milliseconds is slow.
pub const SLOW: f64 = 250.0;
/// A listed length or start can be off by this share of the client's time.
const TOLERANCE: f64 = 0.1;

/// What jprof must say of a call.
struct Truth<'a> {
    call: &'a Call,
    route: Option<String>,
    may_lack_route: bool,
    /// The trace that the client sent, if the service takes notice of it.
    trace_id: Option<String>,
}

impl Truth<'_> {
    /// Returns the error of `listed` in milliseconds, if it describes this call well enough.
    fn error_of(&self, listed: &Listed) -> Option<f64> {
        let errors = [listed.millis - self.call.millis, listed.start - self.call.start];
        let is_right = errors.iter().all(|it| it.abs() <= TOLERANCE * self.call.millis)
            && (listed.route == self.route || self.may_lack_route && listed.route.is_none())
            && (self.trace_id.is_none() || listed.trace_id == self.trace_id);
        is_right.then(|| errors[0].abs() + errors[1].abs())
    }

    /// Whether `listed` can be a part of this call. It may lack labels, but may have no wrong one.
    fn contains(&self, listed: &Listed) -> bool {
        let Call { start, millis, .. } = *self.call;
        let slack = TOLERANCE * millis;
        // A tracer begins a trace of its own for a call from a thread that has been given no context.
        let has_other_trace = listed.trace_id.as_ref().is_some_and(|id| {
            let is_ours = id.starts_with(Trace::PREFIX);
            let is_expected = self.trace_id.is_some() && listed.route.is_some();
            (is_ours || is_expected) && listed.trace_id != self.trace_id
        });
        listed.millis <= millis + slack
            && listed.start >= start - slack
            && listed.start + listed.millis <= start + millis + slack
            && (listed.route.is_none() || listed.route == self.route)
            && !has_other_trace
    }
}

pub struct Comparison<'a> {
    /// The planted calls, and then those of the others that turned out slow.
    truths: Vec<Truth<'a>>,
    planted: usize,
    listed: &'a [Listed],
    /// For each listed request, the index of the call that it describes.
    owners: Vec<Option<usize>>,
}

impl<'a> Comparison<'a> {
    pub fn new(sent: &'a Sent, listed: &'a [Listed], patterns: Patterns, is_traced: bool) -> Self {
        let held_up = sent.others.iter().filter(|it| it.millis * (1.0 + TOLERANCE) >= SLOW);
        let truths = Vec::from_iter(sent.planted.iter().chain(held_up).map(|call| Truth {
            call,
            route: patterns.route(&call.path),
            may_lack_route: matches!(patterns, Patterns::Polled) && call.path == QUICK_PATH,
            trace_id: call.trace.filter(|_| is_traced).map(|it| it.id()),
        }));
        let candidates = Vec::from_iter(truths.iter().map(|truth| {
            let errors = listed.iter().map(|it| truth.error_of(it)).enumerate();
            let mut found = Vec::from_iter(errors.filter_map(|(at, error)| Some((at, error?))));
            found.sort_by(|a, b| a.1.total_cmp(&b.1));
            Vec::from_iter(found.into_iter().map(|it| it.0))
        }));
        let mut owners = vec![None; listed.len()];
        for call in 0..truths.len() {
            assign(call, &candidates, &mut owners, &mut BTreeSet::new());
        }
        Self { truths, planted: sent.planted.len(), listed, owners }
    }

    /// Returns each planted call that is listed as it should be, with its entry.
    pub fn found(&self) -> impl Iterator<Item = (&'a Call, &'a Listed)> {
        let pairs = self.owners.iter().zip(self.listed);
        pairs.filter_map(|(owner, listed)| {
            Some((self.truths[owner.filter(|it| *it < self.planted)?].call, listed))
        })
    }

    /// Prints the figures, and fails unless `percent` of the planted calls are listed with their
    /// route, their trace, their start and their length.
    #[track_caller]
    pub fn expect_found(&self, percent: usize) {
        let errors = self.found().map(|(call, listed)| (listed.millis / call.millis - 1.0).abs());
        let mut errors = Vec::from_iter(errors.map(|it| it * 100.0));
        errors.sort_by(f64::total_cmp);
        let (found, planted) = (errors.len(), self.planted);
        println!("{found} of {planted} planted requests are listed with their route and length");
        if let Some(worst) = errors.last() {
            let median = errors[found / 2];
            println!("The median error of a length is {median:.1}%, and the worst is {worst:.1}%");
        }
        for truth in self.unlisted(self.planted).take(20) {
            println!("Missed: {:?}", truth.call);
            for part in self.spare().filter(|it| it.millis >= 50.0 && truth.contains(it)).take(3) {
                println!("  A possible part of it: {}", part.json);
            }
        }
        assert!(planted > 0 && found * 100 >= planted * percent, "too few requests are listed");
    }

    /// Fails if jprof calls a request slow that was quick by the client's clock, lists a call twice,
    /// or gives one a wrong route or trace. `is_job` says which entries no client has caused.
    #[track_caller]
    pub fn expect_no_false_claim(&self, is_job: impl Fn(&Listed) -> bool) {
        let unlisted = Vec::from_iter(self.unlisted(self.truths.len()));
        for listed in self.spare().filter(|it| it.millis >= SLOW && !is_job(it)) {
            // A thread that works for a request without its context has a task, which has no route,
            // and is listed beside that request.
            let is_true = match listed.route {
                Some(_) => unlisted.iter().any(|it| it.contains(listed)),
                None => self.truths.iter().any(|it| it.contains(listed)),
            };
            assert!(is_true, "the client saw no such slow request: {}", listed.json);
        }
    }

    /// Returns those of the first `count` calls that no entry describes.
    fn unlisted(&self, count: usize) -> impl Iterator<Item = &Truth<'a>> {
        let listed = BTreeSet::from_iter(self.owners.iter().flatten().copied());
        (0..count).filter(move |it| !listed.contains(it)).map(|it| &self.truths[it])
    }

    /// Returns the entries that describe no call.
    fn spare(&self) -> impl Iterator<Item = &'a Listed> {
        self.owners.iter().zip(self.listed).filter(|it| it.0.is_none()).map(|it| it.1)
    }
}

/// Gives `call` one of its candidates, and moves other calls to other candidates of theirs if that
/// makes room. This is Kuhn's matching. Without trace ids, similar calls can fit the same entries,
/// and each must have an entry of its own.
fn assign(
    call: usize,
    candidates: &[Vec<usize>],
    owners: &mut [Option<usize>],
    tried: &mut BTreeSet<usize>,
) -> bool {
    let free = candidates[call].iter().find(|it| owners[**it].is_none());
    let chosen = free.or_else(|| {
        candidates[call].iter().find(|it| {
            tried.insert(**it)
                && owners[**it].is_some_and(|owner| assign(owner, candidates, owners, tried))
        })
    });
    chosen.inspect(|it| owners[**it] = Some(call)).is_some()
}
