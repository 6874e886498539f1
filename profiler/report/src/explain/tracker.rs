//! Gives each sample and each response of a batch to the request or the thread that it belongs to.

use foldhash::HashMap;
use jprof_model::{
    request::{Request, SpanId},
    samples::{Response, Sample},
    state::State,
};

use super::{
    SLACK_NANOS, TrackedRequest,
    reader::BatchReader,
    responses::{Exchange, Meanwhile, Unclaimed, UnclaimedResponses},
    threads::{ThreadLog, Threads},
    work::{Step, ThreadKey, Worker},
};
use crate::filter::{Identity, worker_of};

/// A platform thread that has no sample for this long has left the request that it had.
const MAX_GAP_NANOS: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct Tracker {
    /// The parts of requests that have not ended. They are joined only when they have.
    pub open: HashMap<Identity, TrackedRequest>,
    pub threads: Threads,
    pub unclaimed: UnclaimedResponses,
    pub batch_number: u64,
}

impl Tracker {
    pub fn add(&mut self, reader: &mut BatchReader<'_>) {
        let batch = reader.batch;
        self.batch_number += 1;
        let mut samples = Vec::from_iter(&batch.samples);
        // A wait for a lock follows the step that has the same time, which decides whose it is.
        // Idle waits come first, or a pool would seem full where a batch's start cuts all its waits.
        samples
            .sort_by_cached_key(|it| (it.time, !reader.is_step(it), it.state != Some(State::Idle)));
        let mut responses = Vec::from_iter(&batch.responses);
        responses.sort_by_key(|response| response.written);
        let mut responses = responses.into_iter().peekable();
        for sample in samples {
            while let Some(response) = responses.next_if(|it| it.written <= sample.time) {
                self.add_response(response, reader);
            }
            if reader.is_step(sample) {
                self.add_step(sample, reader);
            }
            if !reader.is_step(sample) || reader.is_lock_wait(sample) {
                self.add_detail(sample, reader);
            }
        }
        responses.for_each(|response| self.add_response(response, reader));
    }

    fn add_step(&mut self, sample: &Sample, reader: &mut BatchReader<'_>) -> Option<()> {
        let mut step = reader.step(sample);
        let request = reader.batch.table.request(sample.request);
        let is_idle = reader.is_idle(sample, &step);
        let thread =
            followed_thread(&step.worker, request).filter(|it| self.threads.note_step(it, &step));
        if is_idle {
            let mut task = self.threads.note_idle(&thread?, &step)?;
            task.service = reader.service(step.worker.thread.process);
            task.last_batch = self.batch_number;
            self.open.entry(task.identity().clone()).or_insert(task);
            return Some(());
        }
        let has_spare = thread.as_ref().is_some_and(|it| self.threads.note_busy(it, &step));
        let Some(request) = request else {
            self.threads.get(&thread?)?.period.work.add_step(step);
            return Some(());
        };
        let worker = step.worker.clone();
        let identity = match Identity::of(worker.thread.process, request) {
            Some(identity) => {
                step.has_identity = true;
                identity
            }
            None => {
                let may_pause = worker.is_virtual && !worker.is_anonymous;
                let since =
                    if may_pause { 0 } else { step.range.start.saturating_sub(MAX_GAP_NANOS) };
                let current = self.current_by_context(thread.as_ref()?, request, since);
                current.unwrap_or_else(|| first_identity(thread.as_ref(), &step))
            }
        };
        let tracked = part(&mut self.open, &identity, sample.request, reader, self.batch_number);
        // Code can begin a new trace within a call, and the request's own trace lacks those spans.
        if request.trace != tracked.labels.trace {
            step.span = SpanId::default();
        }
        let is_one_call = has_spare || (worker.is_virtual && !worker.is_anonymous);
        tracked.may_be_many |= tracked.is_unidentified() && !is_one_call;
        if let Some(log) = thread.and_then(|it| self.threads.get(&it)) {
            add_surroundings(tracked, log, &step);
        }
        tracked.add_step(step, request.end);
        Some(())
    }

    /// Returns the request with the same logging context that the thread has worked for, without a
    /// break, until `since` or later. A value can be one that many calls share, so any break ends it.
    fn current_by_context(
        &mut self,
        thread: &ThreadKey,
        request: &Request,
        since: u64,
    ) -> Option<Identity> {
        let log = self.threads.get(thread)?;
        let (identity, end) = log.current_request()?;
        let tracked = self.open.get(identity)?;
        let has_other_work = log.period.work.steps.last().is_some_and(|it| it.seen.end > *end);
        let [old, new] = [&tracked.labels.context, &request.context];
        let agrees = old.iter().all(|it| new.contains(it)) || new.iter().all(|it| old.contains(it));
        let agrees = agrees && tracked.labels.trace == request.trace;
        let goes_on = tracked.answer.is_none() && *end >= since && !has_other_work;
        (tracked.is_unidentified() && goes_on && agrees).then(|| identity.clone())
    }

    /// Adds a sample that tells what a step waited for or allocated, and has no time of its own.
    fn add_detail(&mut self, sample: &Sample, reader: &mut BatchReader<'_>) -> Option<()> {
        let table = &reader.batch.table;
        let request = table.request(sample.request);
        let process = table.threads[worker_of(sample).0 as usize].process;
        let identity = match request.and_then(|it| Identity::of(process, it)) {
            Some(identity) => identity,
            None => {
                let thread = followed_thread(&reader.worker(sample), request)?;
                let Some(request) = request else {
                    let log = self.threads.get(&thread)?;
                    if reader.is_lock_wait(sample) {
                        log.period.work.add_lock_wait(reader.lock_wait(sample));
                    }
                    return Some(());
                };
                self.current_by_context(&thread, request, 0)?
            }
        };
        let tracked = part(&mut self.open, &identity, sample.request, reader, self.batch_number);
        if sample.event.is_heap_allocation {
            tracked.allocated_bytes = tracked.allocated_bytes.saturating_add(sample.weight);
        }
        if reader.is_lock_wait(sample) {
            tracked.work.add_lock_wait(reader.lock_wait(sample));
        }
        Some(())
    }

    fn add_response(&mut self, response: &Response, reader: &BatchReader<'_>) {
        let table = &reader.batch.table;
        let writer = &table.threads[response.thread as usize];
        // A virtual thread has the id of its carrier, so its name is tried first.
        let keys = [
            ThreadKey::Name(writer.process, writer.name.clone()),
            ThreadKey::Id(writer.process, writer.id),
        ];
        let thread = keys.into_iter().find(|key| self.threads.get(key).is_some());
        let mut exchange = Exchange::new(response, writer.name.clone(), thread.clone());
        if let Some(log) = self.log_of(&exchange) {
            exchange.writer_delay = log.delay_before_write(exchange.written);
        }
        let is_stale = |it: &&Request| {
            it.end != 0 && it.end.saturating_add(exchange.slack()) < exchange.written
        };
        let request = table.request(response.request).filter(|it| !is_stale(it));
        let identity = request.and_then(|request| {
            Identity::of(writer.process, request)
                .or_else(|| self.current_by_context(thread.as_ref()?, request, exchange.read))
        });
        if !response.is_first {
            if let Some(identity) = identity {
                let tracked =
                    part(&mut self.open, &identity, response.request, reader, self.batch_number);
                tracked.note_seen(exchange.written..exchange.written);
                if let Some(answer) = &mut tracked.answer {
                    answer.written = answer.written.max(exchange.written);
                } else if self.answer(&identity, &exchange, Meanwhile::Unknown, true) {
                    // The first write was quick, as the head of a stream is, or it was a part of TLS.
                    self.unclaimed.forget_earlier_write(writer.process, &exchange);
                }
            }
            return;
        }
        let meanwhile =
            self.log_of(&exchange).map_or(Meanwhile::Unknown, |log| log.meanwhile(&exchange));
        let is_taken = match identity.or_else(|| self.last_request_for(&exchange)) {
            Some(identity) => {
                let labels = response.request.filter(|_| request.is_some());
                part(&mut self.open, &identity, labels, reader, self.batch_number);
                self.answer(&identity, &exchange, meanwhile, labels.is_some())
            }
            None => false,
        };
        if !is_taken {
            let identity = Identity::Work(writer.process, writer.name.clone(), exchange.read);
            let work = self.log_of(&exchange).and_then(|log| log.take_work_for(&exchange));
            let is_queued = exchange.answer(exchange.written, false, Meanwhile::Unknown).is_some();
            if work.is_some() || (request.is_some() && is_queued) {
                let labels = response.request.filter(|_| request.is_some());
                let tracked = part(&mut self.open, &identity, labels, reader, self.batch_number);
                tracked.add_work(work.unwrap_or_default());
                tracked.try_answer(&exchange, Meanwhile::Woke);
            } else {
                let service = reader.service(writer.process);
                let writer_log = self.log_of(&exchange);
                let is_only_work = writer_log.is_some_and(|it| it.has_gone_straight_to(&exchange));
                self.unclaimed.add(Unclaimed {
                    is_only_work,
                    process: writer.process,
                    service,
                    exchange: exchange.clone(),
                });
            }
        }
        if let Some(log) = self.log_of(&exchange) {
            log.free_since = log.free_since.max(exchange.written);
        }
    }

    fn log_of(&mut self, exchange: &Exchange) -> Option<&mut ThreadLog> {
        self.threads.get(exchange.writer.as_ref()?)
    }

    /// Returns the request that the writer of a response worked for last, if the response can be that
    /// request's. Some servers write only after they have cleared the thread's context.
    fn last_request_for(&mut self, exchange: &Exchange) -> Option<Identity> {
        let log = self.threads.get(exchange.writer.as_ref()?)?;
        let (identity, end) = log.last_request.as_ref().filter(|(_, end)| *end > exchange.read)?;
        let tracked = self.open.get(identity)?;
        let began_at_read = tracked.begin().saturating_add(SLACK_NANOS) >= exchange.read;
        let has_just_left = !log.is_event_loop
            && log.current_request().is_some()
            && end.saturating_add(exchange.slack()) >= exchange.written;
        // An event loop goes from request to request, so there the start must fit closely.
        let fits = if log.is_event_loop {
            tracked.begin().abs_diff(exchange.read) <= SLACK_NANOS
        } else {
            began_at_read || has_just_left
        };
        fits.then(|| identity.clone())
    }

    /// Gives a response to an open request. Returns whether its times fit that request.
    fn answer(
        &mut self,
        identity: &Identity,
        exchange: &Exchange,
        meanwhile: Meanwhile,
        is_labelled: bool,
    ) -> bool {
        let Some(tracked) = self.open.get_mut(identity) else { return false };
        if tracked.may_be_many && tracked.begin().saturating_add(SLACK_NANOS) < exchange.read {
            tracked.restart_at(exchange.read);
        }
        // Whatever the write was, the request was still going on when it came.
        if is_labelled {
            tracked.note_seen(exchange.written..exchange.written);
        }
        if !tracked.try_answer(exchange, meanwhile) {
            return false;
        }
        if let Some(log) = exchange.writer.as_ref().and_then(|it| self.threads.get(it)) {
            let since = tracked.answer.as_ref().map_or(exchange.written, |it| it.queue_end);
            tracked.add_work(log.take_work_since(since));
        }
        true
    }
}

/// Returns the open part with this identity, after adding what `request` says of it.
fn part<'a>(
    open: &'a mut HashMap<Identity, TrackedRequest>,
    identity: &Identity,
    request: Option<u32>,
    reader: &BatchReader<'_>,
    batch_number: u64,
) -> &'a mut TrackedRequest {
    let new = || TrackedRequest::new(identity.clone(), reader.service(identity.process()));
    let tracked = open.entry(identity.clone()).or_insert_with(new);
    if let Some(labels) = reader.batch.table.request(request) {
        tracked.add_labels(labels);
    }
    tracked.is_wanted |= reader.is_wanted(request);
    (tracked.last_batch, tracked.is_settled) = (batch_number, false);
    tracked
}

/// Returns the key under which a thread is followed. Virtual threads with no names can be told
/// apart only by their logging contexts.
fn followed_thread(worker: &Worker, request: Option<&Request>) -> Option<ThreadKey> {
    if !worker.is_anonymous {
        return Some(worker.key.clone());
    }
    let process = worker.thread.process;
    let request = request.filter(|it| Identity::of(process, it).is_none())?;
    Some(ThreadKey::Name(process, format!("{}{:?}", request.trace.text(), request.context).into()))
}

/// Returns the identity of a request that has only a logging context, and begins with `step`.
fn first_identity(thread: Option<&ThreadKey>, step: &Step) -> Identity {
    let name = match thread {
        Some(ThreadKey::Name(_, name)) => name,
        _ => &step.worker.thread.name,
    };
    // The thread's busy period can begin at the same time, and has an identity of its own.
    Identity::Work(step.worker.thread.process, name.clone(), step.seen.start.saturating_add(1))
}

/// Gives a request what its thread did for it just before `step`, while the thread had no context.
/// A server sets the context only some way into a call, and a collection can keep it from being read.
fn add_surroundings(tracked: &mut TrackedRequest, log: &mut ThreadLog, step: &Step) {
    match log.current_request() {
        Some((last, end)) if last == tracked.identity() => {
            let since = *end;
            tracked.add_work(log.take_work_since(since));
        }
        last => {
            let is_close = |end: u64| end.saturating_add(SLACK_NANOS) >= step.range.start;
            if tracked.work.steps.is_empty() {
                tracked.follows = last.filter(|(_, end)| is_close(*end)).map(|(it, _)| it.clone());
                tracked.has_unseen_start =
                    last.is_none() && !step.worker.is_virtual && log.task_identity().is_none();
            }
            log.period.has_several_requests |= last.is_some() && step.site.is_serving;
            if let Some(start) = tracked.own_start().filter(|_| step.site.is_serving) {
                tracked.add_work(log.take_work_since(start));
            }
        }
    }
    log.note_request(tracked.identity().clone(), step.seen.end);
}
