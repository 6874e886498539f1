//! The requests that wait for the server, oldest first, within bounds on their bytes and age.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use hyper::body::Bytes;
use tokio::sync::Notify;

use super::metrics::{Metrics, PushResult};

/// Pyroscope refuses what is older. This also ends the wait for a request that always fails.
const MAX_AGE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Entry {
    pub body: Bytes,
    number: u64,
    added: Instant,
}

#[derive(Default)]
struct Waiting {
    entries: VecDeque<Entry>,
    bytes: u64,
    added: u64,
    is_closed: bool,
    /// Since the server last answered.
    has_dropped: bool,
}

pub struct Queue {
    waiting: Mutex<Waiting>,
    changed: Notify,
    limit: u64,
    metrics: Arc<Metrics>,
}

impl Queue {
    pub fn new(limit: u64, metrics: Arc<Metrics>) -> Self {
        Self { waiting: Mutex::default(), changed: Notify::new(), limit, metrics }
    }

    pub fn add(&self, body: Vec<u8>) {
        self.add_at(body, Instant::now());
    }

    fn add_at(&self, body: Vec<u8>, now: Instant) {
        let mut waiting = self.lock();
        waiting.bytes += body.len() as u64;
        waiting.added += 1;
        let entry =
            Entry { body: body.into_boxed_slice().into(), number: waiting.added, added: now };
        waiting.entries.push_back(entry);
        while waiting.entries.len() > 1
            && (waiting.bytes > self.limit || now - waiting.entries[0].added > MAX_AGE)
        {
            self.remove_oldest(&mut waiting);
            self.metrics.note_push(PushResult::Dropped);
            if !std::mem::replace(&mut waiting.has_dropped, true) {
                log::warn!(
                    "dropping the oldest profiles, which are past --queue-limit or an hour old"
                );
            }
        }
        self.metrics.queue_bytes.set(waiting.bytes as i64);
        self.changed.notify_one();
    }

    /// It stays in the queue until it is settled. `None` once the queue is closed and empty.
    pub async fn oldest(&self) -> Option<Entry> {
        loop {
            {
                let waiting = self.lock();
                if waiting.is_closed || !waiting.entries.is_empty() {
                    return waiting.entries.front().cloned();
                }
            }
            self.changed.notified().await;
        }
    }

    pub fn settle(&self, entry: &Entry) {
        let mut waiting = self.lock();
        waiting.has_dropped = false;
        if waiting.entries.front().is_some_and(|oldest| oldest.number == entry.number) {
            self.remove_oldest(&mut waiting);
        }
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_one();
    }

    pub fn len(&self) -> usize {
        self.lock().entries.len()
    }

    fn remove_oldest(&self, waiting: &mut Waiting) {
        waiting.bytes -= waiting.entries.pop_front().map_or(0, |it| it.body.len() as u64);
        self.metrics.queue_bytes.set(waiting.bytes as i64);
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_bytes(queue: &Queue) -> Vec<u8> {
        queue.lock().entries.iter().map(|entry| entry.body[0]).collect()
    }

    #[test]
    fn past_the_bound_the_oldest_are_dropped_and_counted() {
        let metrics = Arc::new(Metrics::new());
        let queue = Queue::new(250, metrics.clone());
        queue.add(vec![0; 100]);
        let in_flight = queue.lock().entries[0].clone();
        (1..5).for_each(|number| queue.add(vec![number; 100]));
        queue.settle(&in_flight);
        assert_eq!(first_bytes(&queue), [3, 4]);
        assert!(metrics.text().contains("jprof_pushes_total{result=\"dropped\"} 3\n"));
    }

    #[test]
    fn nothing_waits_for_over_an_hour() {
        let (queue, start) = (Queue::new(250, Arc::new(Metrics::new())), Instant::now());
        for minutes in [0, 30, 61] {
            queue.add_at(vec![minutes], start + Duration::from_mins(minutes.into()));
        }
        assert_eq!(first_bytes(&queue), [30, 61]);
    }
}
