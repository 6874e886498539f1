//! Loads the BPF programs through the verifier of the running kernel. These tests need no JVM.

use std::{collections::BTreeSet, fs};

use aya::{
    maps::MapType,
    programs::{ProgramType, loaded_programs},
    sys::{BpfHelper, is_helper_supported, is_map_supported},
};
use jprof_tests::{descriptor_values, jprof, rig::Daemon};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::perf_events::with_tracefs;

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../profiler/capture/bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../profiler/capture/bpf/aarch64.o");
/// The kernel keeps only this many bytes of a program's name.
const NAME_BYTES: usize = 15;
/// These lists of events and `REMAINING_EVENTS` together load every program. They are separate runs
/// because an emulated verifier is too slow to load all at once.
const MAIN_EVENTS: [&str; 2] = ["cpu,wall,lock-holder", "survivor,native-leak,perf:page-faults"];
const REMAINING_EVENTS: &str = "off-cpu,perf:sched:sched_switch";

/// Returns the ids of the BPF objects that a process has open. `key` is their field in fdinfo, such
/// as `prog_id:`.
pub fn held_ids(pid: u32, key: &str) -> Vec<u32> {
    descriptor_values(pid, key).into_iter().map(|id| id as u32).collect()
}

/// xtask runs this test to decide whether the others need a guest, so it must not depend on jprof's
/// own programs.
#[test]
fn this_kernel_takes_bpf() {
    assert!(is_map_supported(MapType::RingBuf).unwrap());
    assert!(fs::exists("/sys/kernel/btf/vmlinux").unwrap());
}

fn embedded_programs() -> BTreeSet<&'static str> {
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(OBJECT).unwrap();
    let section = |index| file.section_by_index(index).unwrap().name().unwrap();
    let functions = file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.is_global());
    let programs = functions.filter(|it| section(it.section_index().unwrap()) != ".text");
    programs.map(|it| it.name().unwrap()).collect()
}

fn loaded_for(events: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let mut command = jprof(&format!("-e {events} -- sh -c"));
    command.arg("echo sampling; exec cat");
    let mut command = with_tracefs(&command);
    command.env_remove("SUDO_UID").envs(variables.iter().copied());
    let mut recording = Daemon::start(command);
    recording.wait_for("sampling");
    let ids = held_ids(recording.pid(), "prog_id:");
    let held = loaded_programs().flatten().filter(|it| ids.contains(&it.id()));
    held.map(|it| it.name_as_str().unwrap().to_owned()).collect()
}

/// Checks that jprof loads every embedded program, except those whose names end in one of `others`.
fn expect_all_loaded(variables: &[(&str, &str)], others: &[&str]) {
    let mut loaded = MAIN_EVENTS.map(|events| loaded_for(events, variables)).concat();
    loaded.extend(loaded_for(
        REMAINING_EVENTS,
        &[variables, &[("JPROF_TEST_SYSTEM_CALLS", "1")]].concat(),
    ));
    let mut expected = embedded_programs();
    expected.retain(|name| !others.iter().any(|ending| name.ends_with(ending)));
    let (types, tracepoint) =
        (fs::read("/sys/kernel/btf/vmlinux").unwrap(), b"btf_trace_sched_exit_tp");
    let has_tracepoint = types.windows(tracepoint.len()).any(|it| it == tracepoint);
    if has_tracepoint || !fs::exists("/sys/bus/event_source/devices/kprobe").unwrap() {
        expected.retain(|name| !name.starts_with("kprobe_"));
    }
    let expected = expected.iter().map(|name| &name[..name.len().min(NAME_BYTES)]);
    assert_eq!(BTreeSet::from_iter(loaded.iter().map(String::as_str)), expected.collect());
}

#[test]
fn the_verifier_accepts_every_program_for_this_kernel() {
    match is_helper_supported(ProgramType::PerfEvent, BpfHelper::BPF_FUNC_loop).unwrap() {
        true => expect_all_loaded(&[], &["_first", "_context", "_walk", "_finish"]),
        false => expect_all_loaded(&[], &["_loop"]),
    }
}

#[test]
fn the_verifier_accepts_the_tail_call_programs_of_older_kernels() {
    expect_all_loaded(&[("JPROF_TEST_TAIL_CALLS", "1")], &["_loop"]);
}
