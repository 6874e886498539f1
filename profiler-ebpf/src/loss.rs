//! Adds up the weights of the samples and waits for which the ring buffer had no room.

use aya_ebpf::bindings::BPF_NOEXIST;
use jprof_common::{
    loss::{SLICE_SHIFT, Unsent, UnsentKey},
    record::{EVENT_SWITCH, FLAG_PREEMPTED, SampleHeader},
    wait::{ThreadState, WaitTimes},
};

use crate::maps::{UNSENT, add_atomically};

/// Counts a slow response or reply that was not reported.
#[inline(always)]
pub fn add_report(event: u8, jvm: u32, now: u64) -> Option<()> {
    let event = event.into();
    let key = UnsentKey { slice: now >> SLICE_SHIFT, jvm, event, is_preempted: 0, has_lock: 0 };
    add(&key, &Unsent { count: 1, weights: [0; 2], start: now, end: now })
}

#[inline(always)]
pub fn add_sample(header: &SampleHeader) -> Option<()> {
    let is_wait = header.event == EVENT_SWITCH;
    let key = UnsentKey {
        slice: header.time >> SLICE_SHIFT,
        jvm: header.jvm,
        event: header.event.into(),
        is_preempted: header.flags & FLAG_PREEMPTED,
        has_lock: (header.lock.address != 0).into(),
    };
    let (start, weights) = match (is_wait, header.is_followed) {
        (false, _) => (header.time, [header.weight, 0]),
        (true, 0) => (header.wait.since, header.wait.weights),
        // Userspace may have logged a part of this wait already, and learns of its end from the
        // next scan. So the wait adds no weight here.
        (true, _) => (header.time, [0; 2]),
    };
    add(&key, &Unsent { count: 1, weights, start, end: header.time })
}

#[inline(always)]
pub fn add_unwalked_wait(state: &ThreadState, times: &WaitTimes) -> Option<()> {
    let key = UnsentKey {
        slice: times.end >> SLICE_SHIFT,
        jvm: state.jvm,
        event: EVENT_SWITCH.into(),
        is_preempted: state.flags & FLAG_PREEMPTED,
        has_lock: 0,
    };
    let weights = if state.caught == times.since { [0; 2] } else { times.weights };
    add(&key, &Unsent { count: 1, weights, start: times.since, end: times.end })
}

#[inline(always)]
fn add(key: &UnsentKey, more: &Unsent) -> Option<()> {
    let Some(total) = UNSENT.get_ptr_mut(key) else {
        return UNSENT.insert(key, more, BPF_NOEXIST.into()).ok();
    };
    // SAFETY: the map is preallocated, so the memory stays valid. If two CPUs write the times at
    // once, the range of time can only come out a little too short.
    let total = unsafe { &mut *total };
    add_atomically(&mut total.count, 1);
    add_atomically(&mut total.weights[0], more.weights[0] as i64);
    add_atomically(&mut total.weights[1], more.weights[1] as i64);
    (total.start, total.end) = (total.start.min(more.start), more.end);
    Some(())
}
