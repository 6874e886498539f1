//! Decides how far the times of a response can be believed. The kernel does not know the protocol,
//! so a write need not answer the data that came before it.

use std::{collections::BTreeMap, sync::Arc};

use jprof_model::{
    Pid,
    samples::{Response, TimeRange},
};

use super::{SLACK_NANOS, TrackedRequest, work::ThreadKey};
use crate::filter::Identity;

const MAX_UNCLAIMED: usize = 200_000;
/// A request is compared with at most this many of the responses that were written at about its end.
const MAX_COMPARED: usize = 1000;

/// A write of a response, with its times in order.
#[derive(Clone)]
pub(super) struct Exchange {
    pub arrived: u64,
    pub read: u64,
    pub written: u64,
    /// For how long the writer was kept from a CPU just before the write.
    pub writer_delay: u64,
    pub writer_name: Arc<str>,
    pub writer: Option<ThreadKey>,
}

/// What the thread that wrote a response did after the server had read the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meanwhile {
    /// It woke up at that moment, and has not been idle since.
    Woke,
    /// It was busy already, and has not been idle since. So the request waited for it.
    Busy,
    Unknown,
}

/// What a response that fits says of its request.
#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub arrived: u64,
    /// Whether the data that `arrived` then was the start of the request.
    pub has_arrival: bool,
    pub queue_end: u64,
    /// The last write of the response that has been seen.
    pub written: u64,
    /// For how long the writer was kept from a CPU just before the first write.
    pub writer_delay: u64,
    /// A thread that stays with the request for no longer than this after the write is only tidying up.
    pub slack: u64,
    pub writer_name: Arc<str>,
    pub writer: Option<ThreadKey>,
}

impl Exchange {
    pub fn new(response: &Response, writer_name: Arc<str>, writer: Option<ThreadKey>) -> Self {
        let read = response.read.min(response.written);
        Self {
            arrived: response.arrived.min(read),
            read,
            written: response.written,
            writer_delay: 0,
            writer_name,
            writer,
        }
    }

    /// Returns how far a request's first or last sample may lie from the times of its response.
    pub fn slack(&self) -> u64 {
        SLACK_NANOS.max((self.written - self.arrived) / 10)
    }

    /// Returns what the response says of a request that is known from `begin` on, or `None` if the
    /// two do not fit. `is_exact` tells whether `begin` is the request's own start.
    pub fn answer(&self, begin: u64, is_exact: bool, meanwhile: Meanwhile) -> Option<Answer> {
        let slack = if is_exact { SLACK_NANOS } else { self.slack() };
        let is_late = begin > self.read.saturating_add(slack);
        if is_late && meanwhile == Meanwhile::Unknown {
            return None;
        }
        // The client went on sending after the request had begun, as in an upload.
        let has_arrival = begin.saturating_add(SLACK_NANOS) >= self.read;
        let waited_until_begin = if is_late { meanwhile == Meanwhile::Busy } else { is_exact };
        let queue_end = if waited_until_begin { begin } else { begin.min(self.read) };
        Some(Answer {
            arrived: if has_arrival { self.arrived.min(begin) } else { begin },
            has_arrival,
            queue_end,
            written: self.written,
            writer_delay: self.writer_delay,
            slack: self.slack(),
            writer_name: self.writer_name.clone(),
            writer: self.writer.clone(),
        })
    }

    /// Data that lay unread has waited, whatever the protocol. So a response is a slow request for
    /// certain if nearly all its time was that.
    fn is_nearly_all_queue(&self) -> bool {
        self.written - self.read <= (self.written - self.arrived) / 10
    }
}

/// A first response that no request has taken.
pub(super) struct Unclaimed {
    pub process: Pid,
    pub service: Option<Arc<str>>,
    pub exchange: Exchange,
    /// Whether its writer is known to have done nothing else from the read to the write.
    pub is_only_work: bool,
}

impl Unclaimed {
    /// Makes it a request of its own if that is certain enough, and otherwise returns its length.
    pub fn into_request(self) -> Result<TrackedRequest, u64> {
        let Self { process, service, exchange, is_only_work } = self;
        let meanwhile = match (exchange.is_nearly_all_queue(), is_only_work) {
            (true, _) => Meanwhile::Unknown,
            (false, true) => Meanwhile::Woke,
            (false, false) => return Err(exchange.written - exchange.arrived),
        };
        let identity = Identity::Work(process, exchange.writer_name.clone(), exchange.read);
        let mut request = TrackedRequest::new(identity, service);
        request.try_answer(&exchange, meanwhile);
        Ok(request)
    }
}

/// Keeps responses until their requests have ended, since a thread that has no sample of a request
/// can still be the one that writes its response.
#[derive(Default)]
pub(super) struct UnclaimedResponses {
    /// The key has the time of the write, and a number that keeps equal times apart.
    by_time: BTreeMap<(u64, u64), Unclaimed>,
    added: u64,
}

impl UnclaimedResponses {
    pub fn add(&mut self, response: Unclaimed) {
        self.added += 1;
        self.by_time.insert((response.exchange.written, self.added), response);
    }

    /// Gives the request the response that was read at its start and written at its end, if there is one.
    pub fn offer_to(&mut self, request: &mut TrackedRequest) {
        let TimeRange { start, end } = request.extent();
        let slack = SLACK_NANOS.max((end - start) / 10);
        // A quick request would fit the end of any response that mostly waited in a queue.
        if request.answer.is_some() || request.may_be_many || end - start < 2 * SLACK_NANOS {
            return;
        }
        let near = (end.saturating_sub(SLACK_NANOS), 0)..=(end.saturating_add(slack), u64::MAX);
        let candidates = self.by_time.range(near).take(MAX_COMPARED);
        let candidates = candidates.filter(|(_, it)| it.process == request.identity().process());
        let closest = candidates.min_by_key(|(_, it)| it.exchange.read.abs_diff(start));
        if let Some((&key, Unclaimed { exchange, .. })) = closest
            && exchange.read.abs_diff(start) <= slack
            && request.try_answer(exchange, Meanwhile::Unknown)
        {
            self.by_time.remove(&key);
        }
    }

    /// Forgets the first write for the same data as `later`, which a request has taken.
    pub fn forget_earlier_write(&mut self, process: Pid, later: &Exchange) {
        let mut since_read = self.by_time.range((later.read, 0)..).take(MAX_COMPARED);
        let found =
            since_read.find(|(_, it)| (it.process, it.exchange.read) == (process, later.read));
        if let Some((&key, _)) = found {
            self.by_time.remove(&key);
        }
    }

    pub fn take_if(&mut self, is_taken: impl Fn(&Unclaimed) -> bool) -> Vec<Unclaimed> {
        self.by_time.extract_if(.., |_, it| is_taken(it)).map(|(_, it)| it).collect()
    }

    /// Takes out the responses from before `time`, and the oldest others if there are too many.
    pub fn take_before(&mut self, time: u64) -> Vec<Unclaimed> {
        let mut taken = Vec::new();
        while let (count, Some(oldest)) = (self.by_time.len(), self.by_time.first_entry())
            && (oldest.key().0 < time || count > MAX_UNCLAIMED)
        {
            taken.push(oldest.remove());
        }
        taken
    }
}
