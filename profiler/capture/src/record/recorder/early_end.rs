//! Decides when a JVM's batch ends before its round does, so that a slow request can be explained
//! within seconds. Ending all rounds that soon would make every JVM pay for the slow requests of one.

use jprof_model::request::SETTLING_NANOS;

use crate::hotspot::context::Context;

/// A batch ends this long after the first sign of a slow request. The recorder can wake up to 0.4 s
/// late, and a request needs time to settle, so all are out within five seconds of their ends.
const DELAY_NANOS: u64 = 3_000_000_000;
/// An older request is no sign, since a stream or a forgotten span can last for days. The response
/// to such a request is still one.
const MAX_AGE_NANOS: u64 = 30_000_000_000;

/// All times are on the monotonic clock.
pub struct EarlyEnd {
    /// How long a request must take to be slow. It is `u64::MAX` if batches never end early.
    slow_nanos: u64,
    last_sign: u64,
    due: Option<u64>,
}

impl EarlyEnd {
    pub fn new(slow_nanos: Option<u64>) -> Self {
        Self { slow_nanos: slow_nanos.unwrap_or(u64::MAX), last_sign: 0, due: None }
    }

    /// Takes a response that was written at `time`, or a request's wait that ended then.
    pub fn note_duration(&mut self, nanos: u64, time: u64) {
        if nanos > self.slow_nanos {
            self.last_sign = self.last_sign.max(time);
            self.due.get_or_insert(time + DELAY_NANOS);
        }
    }

    /// Takes the context of a sample at `time`, which follows a wait of `waited` nanoseconds.
    pub fn note_sample(&mut self, context: &Context, waited: u64, time: u64, clock_origin: u64) {
        let Some(request) = context.request.as_ref().filter(|it| it.end == 0) else { return };
        let start = match (context.monotonic_start, request.start) {
            (0, 0) => time.saturating_sub(waited),
            (0, start) => start.saturating_sub(clock_origin),
            (start, _) => start,
        };
        let age = time.saturating_sub(start);
        self.note_duration(if age < MAX_AGE_NANOS { age } else { waited }, time);
    }

    /// Whether the JVM has a slow request that no batch has had whole.
    pub fn is_pending(&self) -> bool {
        self.due.is_some()
    }

    pub fn is_due(&self, now: u64) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// Notes that a batch has ended. A request that was seen shortly before needs the next batch too.
    pub fn begin_batch(&mut self, start: u64) {
        let is_unsettled = self.is_pending() && self.last_sign + 2 * SETTLING_NANOS > start;
        self.due = is_unsettled.then_some(start + DELAY_NANOS);
    }
}

#[cfg(test)]
mod tests {
    use jprof_model::request::Request;

    use super::*;

    const MILLI: u64 = 1_000_000;
    const NOW: u64 = 100_000 * MILLI;

    fn early_end() -> EarlyEnd {
        EarlyEnd::new(Some(250 * MILLI))
    }

    #[test]
    fn a_slow_response_ends_one_batch_early_and_the_next_too_if_it_came_late() {
        for (last, needs_next) in [(NOW, false), (NOW + 2800 * MILLI, true)] {
            let mut end = early_end();
            [NOW, last].into_iter().for_each(|time| end.note_duration(300 * MILLI, time));
            assert!(!end.is_due(NOW + DELAY_NANOS - 1) && end.is_due(NOW + DELAY_NANOS));
            end.begin_batch(NOW + DELAY_NANOS);
            assert_eq!(end.is_due(NOW + 2 * DELAY_NANOS), needs_next);
        }
    }

    #[test]
    fn a_sample_is_a_sign_only_in_an_open_request_that_is_slow_but_not_ancient() {
        let is_sign = |age: u64, waited: u64, span_end| {
            let start = if age == 0 { 0 } else { 7 + NOW - age * MILLI };
            let request = Some(Request { start, end: span_end, ..Request::default() });
            let mut end = early_end();
            end.note_sample(&Context { request, ..Context::default() }, waited * MILLI, NOW, 7);
            end.is_pending()
        };
        assert_eq!([200, 300, 60_000].map(|age| is_sign(age, 0, 0)), [false, true, false]);
        assert_eq!([0, 60_000].map(|age| is_sign(age, 300, 0)), [true, true]);
        assert!(!is_sign(300, 300, 1));
    }
}
