//! Keeps the processes of a batch that belong to the services or the pods that were asked for.

use std::collections::BTreeSet;

use foldhash::HashMap;
use jprof_model::{Pid, samples::Batch};

/// Returns the service of each process. Files of earlier releases have only the names of programs,
/// so there the service gets the name that the agent would have made from its program.
pub fn services(batch: &Batch) -> HashMap<Pid, &str> {
    let programs = batch.programs.iter().map(|(process, program)| {
        let stem = [".jar", ".war", ".java"].into_iter().find_map(|it| program.strip_suffix(it));
        (*process, stem.unwrap_or(program))
    });
    programs.chain(batch.services.iter()).collect()
}

/// Takes the other services out of the batch. Returns whether it has any of those that are wanted.
pub fn keep_services(batch: &mut Batch, wanted: &BTreeSet<String>) -> bool {
    let all = services(batch);
    let kept = all.iter().filter(|(_, name)| wanted.contains(**name));
    let kept = BTreeSet::from_iter(kept.map(|(process, _)| *process));
    // Some formats do not store a sample's process, so samples are dropped by their process only if
    // the batch has a service that is not wanted.
    if !kept.is_empty() && kept.len() < all.len() {
        keep_processes(batch, &kept);
    }
    !kept.is_empty()
}

/// Does the same for pods, each of which is given as `NAME` or `NAMESPACE/NAME`.
pub fn keep_pods(batch: &mut Batch, wanted: &BTreeSet<String>) -> bool {
    let is_wanted = |pod: &str| {
        wanted.contains(pod) || pod.split_once('/').is_some_and(|(_, name)| wanted.contains(name))
    };
    let kept = batch.pods.iter().filter(|(_, pod)| is_wanted(pod));
    let kept = BTreeSet::from_iter(kept.map(|(process, _)| *process));
    keep_processes(batch, &kept);
    !kept.is_empty()
}

fn keep_processes(batch: &mut Batch, kept: &BTreeSet<Pid>) {
    let threads = &batch.table.threads;
    batch.samples.retain(|sample| kept.contains(&threads[sample.thread as usize].process));
    batch.responses.retain(|it| kept.contains(&threads[it.thread as usize].process));
    batch.replies.retain(|it| kept.contains(&threads[it.thread as usize].process));
    batch.stalls.retain(|stall| kept.contains(&stall.process));
    batch.programs.retain(|process, _| kept.contains(process));
    batch.services.retain(|process| kept.contains(&process));
    batch.pods.retain(|process, _| kept.contains(process));
}
