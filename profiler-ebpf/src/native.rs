//! Handles the probes on `malloc`, `mmap`, `free` and their relatives, and on the returns of those
//! that allocate.

use aya_ebpf::bindings::BPF_ANY;
use jprof_common::{
    kernel::NATIVE_CALLS_SEEN,
    layout::JvmLayout,
    memory::Memory,
    probe::{BlockKey, MemoryStatus, NativeCall, Role},
    unwind::Anchor,
};

use crate::{
    maps::{BLOCKS, NATIVE_CALLS, count, layout_of, setting, wake_if_filling},
    probe::{Call, SampledCall, sample_bytes, send_status},
    target::UserMemory,
    task,
};

/// A call that has not returned after this long is taken to be abandoned, as when its thread has
/// ended.
const LONGEST_CALL_NANOS: u64 = 1_000_000_000;
/// The kernel's handling of a return probe can go on for this long after the probe's program ends.
const RETURNING_NANOS: u64 = 20_000;
/// A call for more bytes is not sampled. A sample is taken before its call can fail, and one absurd
/// size would outweigh all other samples.
const MAX_SAMPLED_BYTES: u64 = 64 << 30;
const PROT_NONE: u32 = 0;
const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_STACK: u64 = 0x2_0000;
const MAP_FAILED: u64 = u64::MAX;

#[inline(always)]
fn latest_call_of(task: u64) -> Option<&'static mut NativeCall> {
    // SAFETY: the map is preallocated, so the memory stays valid, and only its task writes it.
    unsafe { NATIVE_CALLS.get_ptr_mut(task)?.as_mut() }
}

#[inline(always)]
fn is_under_way(call: &NativeCall, now: u64) -> bool {
    call.ended == 0 && now.wrapping_sub(call.began) < LONGEST_CALL_NANOS
}

/// Writes where the task's probed call will return to, since a return probe hides that address from
/// a walk. Sets `into.sp` to zero if the task is in no such call.
#[inline(always)]
pub fn probed_caller(task: u64, now: u64, into: &mut Anchor) {
    into.sp = 0;
    if setting!(native_interval) != 0
        && let Some(call) = latest_call_of(task)
        && call.began != now
        && (is_under_way(call, now) || now.wrapping_sub(call.ended) < RETURNING_NANOS)
    {
        *into = call.caller;
    }
}

/// Notes the start of a call that allocates, and decides at random whether the call gets a sample.
#[inline(always)]
pub fn enter(layout: &JvmLayout, call: &Call<'_>, role: Role, now: u64) -> Option<SampledCall> {
    if setting!(native_interval) == 0 || !role.gives_native_memory() {
        return None;
    }
    count(NATIVE_CALLS_SEEN);
    let caller = call.caller();
    // A nested call is ignored, as when `realloc` calls `malloc`, or `malloc` calls `mmap`. The
    // outer call already accounts for the memory.
    if latest_call_of(task::current())
        .is_some_and(|outer| is_under_way(outer, now) && caller.sp <= outer.caller.sp)
    {
        return None;
    }
    let bytes = Some(requested_bytes(layout, call, role))
        .filter(|it| *it <= MAX_SAMPLED_BYTES)
        .unwrap_or(0);
    let sampled =
        sample_bytes(bytes, setting!(native_interval)).map(|weight| SampledCall { weight, bytes });
    let state = NativeCall {
        caller,
        began: now,
        ended: 0,
        bytes: if sampled.is_some() { bytes } else { 0 },
        first_argument: call.arguments()[0],
        role: role.0.into(),
    };
    match latest_call_of(task::current()) {
        Some(known) => *known = state,
        None => NATIVE_CALLS.insert(task::current(), state, BPF_ANY.into()).ok()?,
    }
    sampled
}

/// Returns the bytes of native memory that the call requests. Also stops tracking any memory that
/// the call replaces.
#[inline(always)]
fn requested_bytes(layout: &JvmLayout, call: &Call<'_>, role: Role) -> u64 {
    let [first, second, third, fourth] = call.arguments();
    match role {
        Role::CALLOC => first.wrapping_mul(second),
        Role::MEMALIGN => second,
        Role::CREATE_THREAD => 0,
        Role::POSIX_MEMALIGN => third,
        Role::REALLOC => {
            forget_block(layout, first);
            second
        }
        Role::MREMAP => {
            forget_range(layout, first, second);
            third
        }
        Role::MMAP if fourth & MAP_FIXED != 0 && layout.allocation.java_heap.contains(first) => 0,
        Role::MMAP => {
            if fourth & MAP_FIXED != 0 {
                forget_range(layout, first, second);
            }
            // A mapping that cannot be accessed only reserves addresses, and so does most of a
            // stack. Neither counts, and nor does a mapping of a file.
            if fourth & (MAP_ANONYMOUS | MAP_STACK) == MAP_ANONYMOUS && third as u32 != PROT_NONE {
                second
            } else {
                0
            }
        }
        _ => first,
    }
}

/// Notes the return of a call that allocates. If the call was sampled and leaks are wanted, starts
/// tracking the memory that it returns.
#[inline(always)]
pub fn leave(call: &Call<'_>) -> Option<()> {
    let state =
        latest_call_of(task::current()).filter(|it| it.ended == 0 && call.sp() >= it.caller.sp)?;
    state.ended = task::now();
    if state.bytes == 0 || setting!(follows_blocks) == 0 {
        return None;
    }
    let (jvm, role, result) =
        (layout_of(task::process_id()?)?.id, Role(state.role as u8), call.result());
    if role == Role::MMAP || role == Role::MREMAP {
        return (result != MAP_FAILED)
            .then(|| send_status(jvm, MemoryStatus::MAPPED, state.began, [result, state.bytes]));
    }
    let address = match role {
        Role::POSIX_MEMALIGN if result as u32 != 0 => 0,
        Role::POSIX_MEMALIGN => UserMemory.get(state.first_argument)?,
        _ => result,
    };
    let key = BlockKey { jvm: jvm.into(), address };
    if address != 0 && BLOCKS.insert(key, state.began, BPF_ANY.into()).is_err() {
        send_status(jvm, MemoryStatus::NO_ROOM, state.began, [0; 2]);
    }
    Some(())
}

/// Stops tracking the memory that a call of `free` or `munmap` releases. This runs before the call,
/// because afterwards another thread could be given the same address.
#[inline(always)]
pub fn release(layout: &JvmLayout, call: &Call<'_>, role: Role) {
    count(NATIVE_CALLS_SEEN);
    let [address, length, ..] = call.arguments();
    if role == Role::FREE {
        forget_block(layout, address)
    } else {
        forget_range(layout, address, length)
    }
}

#[inline(always)]
fn forget_block(layout: &JvmLayout, address: u64) {
    let key = BlockKey { jvm: layout.id.into(), address };
    // Most blocks were never sampled, and a lookup takes no lock, unlike a removal.
    if setting!(follows_blocks) != 0 && BLOCKS.get_ptr(key).is_some() {
        let _ = BLOCKS.remove(key);
    }
}

/// Reports an unmapped range. Userspace tracks the sampled mappings, because a part of a mapping
/// can be unmapped on its own.
#[inline(always)]
fn forget_range(layout: &JvmLayout, address: u64, length: u64) {
    if setting!(follows_blocks) != 0 {
        send_status(layout.id, MemoryStatus::UNMAPPED, 0, [address, length]);
        wake_if_filling();
    }
}
