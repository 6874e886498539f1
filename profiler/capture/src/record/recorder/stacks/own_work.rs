//! Finds the timer's samples that fell in work which the kernel does for jprof, and gives them the
//! stack `[jprof]`.
//!
//! The BPF program itself marks the ticks that fall in a walk. The trap of a uprobe and the way
//! into a BPF program are the kernel's own code, and can be recognised only by their names. A
//! probed instruction runs in a page of its own.

use std::{
    borrow::Cow,
    ops::Range,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use jprof_common::record::{Frame, FrameKind, Outcome};
use jprof_model::{
    events::Event,
    frames::{Kind, Location, OWN_WORK, StackTable},
    samples::Batch,
};

use crate::{
    bpf::Trigger, record::events::triggers, target::process::Process,
    unwind::symbolize::WalkedStack,
};

/// The prefixes of the names of the BPF functions that every walk runs.
const DRIVER_PREFIXES: [&str; 5] = [
    "bpf_prog_begin_sample",
    "bpf_prog_read_context",
    "bpf_prog_context_steps",
    "bpf_prog_walk_",
    "bpf_prog_finish_sample",
];
/// The prefixes of the names of jprof's hooks in the scheduler and on sockets, and of the kernel's functions that
/// run them. Both are listed, since the kernel cannot always unwind past a BPF program.
const SWITCH_PREFIXES: [&str; 15] = [
    "bpf_prog_sample_read",
    "bpf_prog_sample_close",
    "bpf_prog_sample_write",
    "bpf_prog_sample_sendmsg",
    "bpf_prog_sample_return",
    "bpf_prog_sample_kprobe",
    "bpf_prog_sample_release",
    "bpf_prog_note_",
    "__traceiter_sched_",
    "__bpf_trace_sched_",
    "__traceiter_sys_exit",
    "__bpf_trace_sys_exit",
    "bpf_trace_run",
    "kprobe_dispatcher",
    "kprobe_ftrace_handler",
];
/// The prefixes of the names that belong to jprof's uprobes: the breakpoint, the step over the
/// probed instruction, and the return.
const PROBE_PREFIXES: [&str; 12] = [
    "bpf_prog_follow_part",
    "bpf_prog_sample_uprobe",
    "bpf_prog_note_",
    "uprobe_",
    "arch_uprobe_",
    "handle_swbp",
    "asm_exc_int3",
    "asm_exc_debug",
    "el0_dbg",
    "el0_brk64",
    "el0_softstp",
    "__x64_sys_uretprobe",
];

/// A JVM's mappings are listed at most this often, so that other unknown code does not cause a
/// listing for each sample.
const LISTING_INTERVAL: Duration = Duration::from_secs(5);

/// The pages in which a process runs its probed instructions. The kernel maps them when it first
/// needs them.
#[derive(Default)]
pub struct ProbePages {
    pages: Vec<Range<u64>>,
    listed: Option<Instant>,
}

impl ProbePages {
    /// Replaces a tick's stack with jprof's marker if the tick fell in one of these pages.
    pub fn mark_own_work(&mut self, process: &Process, stack: &mut WalkedStack<'_>) {
        if stack.frames.first().is_some_and(|leaf| self.contain(process, leaf)) {
            stack.frames = vec![Frame::OWN_WORK].into();
            stack.kernel_frames = Vec::new().into();
            stack.outcome = Outcome::Whole;
            stack.has_guessed = false;
        }
    }

    fn contain(&mut self, process: &Process, leaf: &Frame) -> bool {
        if leaf.kind() != FrameKind::Native || leaf.identity != 0 {
            return false;
        }
        let is_in = |pages: &[Range<u64>]| pages.iter().any(|page| page.contains(&leaf.address));
        if !is_in(&self.pages) && self.listed.is_none_or(|it| it.elapsed() >= LISTING_INTERVAL) {
            *self = Self { pages: process.probe_pages(), listed: Some(Instant::now()) };
        }
        is_in(&self.pages)
    }
}

/// Gives the stack `[jprof]` to each tick whose kernel frames show a kind of hook that jprof has
/// set.
pub fn set_apart(batch: &mut Batch) {
    let has = |wanted| batch.events.keys().any(|it| triggers(*it).any(|trigger| trigger == wanted));
    let mut names = Vec::new();
    names.extend(SWITCH_PREFIXES.into_iter().filter(|_| has(Trigger::Switch)));
    names.extend(PROBE_PREFIXES.into_iter().filter(|_| has(Trigger::Allocation)));
    if names.is_empty() {
        return;
    }
    names.extend(DRIVER_PREFIXES);
    let Batch { table, samples, .. } = batch;
    let mut is_own_work = HashMap::default();
    let mut marker = None;
    let is_tick = |event: Event, duration| event.is_periodic() && duration == 0;
    for sample in samples.iter_mut().filter(|it| is_tick(it.event, it.duration)) {
        if *is_own_work
            .entry(sample.stack)
            .or_insert_with(|| has_kernel_frame(table, sample.stack, &names))
        {
            sample.stack = *marker.get_or_insert_with(|| add_marker_stack(table));
        }
    }
}

fn has_kernel_frame(table: &StackTable, stack: u32, names: &[&str]) -> bool {
    let mut kernel = table.lines(stack).take_while(|line| line.kind == Kind::Kernel);
    kernel.any(|line| {
        let own = without_tag(&line.function.name);
        names.iter().any(|name| own.starts_with(name))
    })
}

/// The kernel puts a hash of a BPF program's code in its name, as in `bpf_prog_7d32…_sample_timer`.
fn without_tag(name: &str) -> Cow<'_, str> {
    match name.strip_prefix("bpf_prog_").and_then(|rest| rest.split_once('_')) {
        Some((_, program)) => format!("bpf_prog_{program}").into(),
        None => name.into(),
    }
}

fn add_marker_stack(table: &mut StackTable) -> u32 {
    table.stacks.push([table.locations.len() as u32].into());
    table.locations.push(Location::named(OWN_WORK, Kind::Marker));
    table.stacks.len() as u32 - 1
}

#[cfg(test)]
mod tests {
    use jprof_model::examples::{add, empty};

    use super::*;

    fn leaves(events: &[Event]) -> Vec<String> {
        let mut batch = empty(events);
        for leaf in ["futex_wait", "bpf_trace_run1", "uprobe_notify_resume"] {
            add(&mut batch, Event::CPU, "worker", &format!("shop.Cart.add {leaf}"), 0);
        }
        for line in batch.table.locations.iter_mut().flat_map(|it| &mut it.lines) {
            line.kind = if line.function.name.contains('.') { Kind::C2 } else { Kind::Kernel };
        }
        set_apart(&mut batch);
        let leaf = |stack| batch.table.lines(stack).next().unwrap().function.name.clone();
        batch.samples.iter().map(|sample| leaf(sample.stack)).collect()
    }

    #[test]
    fn a_bpf_program_is_recognised_whatever_its_tag() {
        assert_eq!(without_tag("bpf_prog_7d324fd26e62d3a6_sample_timer"), "bpf_prog_sample_timer");
    }

    #[test]
    fn only_the_kinds_of_hook_that_jprof_has_set_count_as_its_work() {
        assert_eq!(leaves(&[Event::CPU]), ["futex_wait", "bpf_trace_run1", "uprobe_notify_resume"]);
        assert_eq!(
            leaves(&[Event::CPU, Event::LOCK]),
            ["futex_wait", OWN_WORK, "uprobe_notify_resume"]
        );
        assert_eq!(leaves(&[Event::CPU, Event::ALLOC]), ["futex_wait", "bpf_trace_run1", OWN_WORK]);
    }
}
