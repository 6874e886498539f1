//! Guesses threads and the kinds of frames from names, for the formats that do not store them.

use jprof_model::{
    Pid,
    frames::{FRAMES_LEFT_OUT, Kind, NOT_SAMPLED, OWN_WORK, STALE_CODE, TRUNCATED, Thread},
    loss::STACK_LOST,
    samples::Batch,
};

use super::reading::TableBuilder;

/// The names of the functions through which a thread enters the kernel begin like this, on x86-64
/// and aarch64.
const KERNEL_ENTRIES: [&str; 6] =
    ["entry_SYSCALL", "entry_SYSENTER", "asm_", "el0t_", "el0_", "ret_from_fork"];
/// What compilers add to the name of a part or a copy of a C function.
const C_SUFFIXES: [&str; 5] = ["cold", "isra", "part", "constprop", "llvm"];
const GRAAL_STUB: &str = "Stub<";

/// Takes off the mark with which async-profiler and the flame graph scripts say how a frame ran.
/// Left on, it would make one method look like several.
pub fn name_and_kind(frame: &str) -> (&str, Kind) {
    let marked = frame.strip_suffix(']').and_then(|it| it.rsplit_once("_["));
    let Some((name, mark @ ("0" | "1" | "i" | "j" | "k"))) = marked else {
        return (frame, kind(frame));
    };
    let kind = match (mark, kind(name)) {
        // On an allocated class, async-profiler uses the marks for inside and outside a TLAB.
        _ if name.ends_with("[]") => Kind::Class,
        ("k", _) => Kind::Kernel,
        ("0", Kind::Java) => Kind::Interpreted,
        ("1", Kind::Java) => Kind::C1,
        ("i", Kind::Java) => Kind::Inlined,
        // "j" is any compiled code, whichever compiler made it.
        (_, kind) => kind,
    };
    (name, kind)
}

/// Returns the thread that a frame such as `[main tid=42]` or `[tid=42]` names, as async-profiler
/// writes them.
pub fn marked_thread(frame: &str) -> Option<Thread> {
    let mark = frame.strip_prefix('[')?.strip_suffix(']')?;
    let (name, id) = mark.rsplit_once("tid=")?;
    let name = if name.is_empty() { mark } else { name.strip_suffix(' ')? };
    Some(Thread { id: Pid(id.parse().ok()?), ..Thread::named(name) })
}

fn kind(name: &str) -> Kind {
    let is_method = name.split_once('.').is_some_and(|(first, rest)| {
        let second = rest.split(['.', '+']).next().unwrap_or_default();
        let is_c = C_SUFFIXES.contains(&second)
            || second == "so"
            || rest.contains(".so+")
            || rest.contains(".so.");
        !first.is_empty()
            && !rest.is_empty()
            && !is_c
            && !name.contains("::")
            && !name.starts_with(GRAAL_STUB)
            && !name.contains("+0x")
            || name.contains("$$Lambda")
    });
    match name {
        "[kernel]" => Kind::Kernel,
        _ if name.starts_with('[') && name.ends_with(']') => Kind::Marker,
        _ if is_method => Kind::Java,
        _ => Kind::Native,
    }
}

/// Corrects kinds by the position of frames in their stacks. Frames from a kernel entry to the leaf
/// are the kernel's, and the leaf of an allocation or a lock is a class.
pub fn refine_kinds(batch: &mut Batch) {
    let (locations, stacks) = (&mut batch.table.locations, &batch.table.stacks);
    let is_entry = |name: &str| KERNEL_ENTRIES.iter().any(|entry| name.starts_with(entry));
    let entries = Vec::from_iter(
        locations.iter().map(|it| it.lines.iter().any(|it| is_entry(&it.function.name))),
    );
    let mut set = |index: u32, kind: Kind| {
        let location = &mut locations[index as usize];
        if let ([line], None) = (&mut location.lines[..], &location.native)
            && line.kind != Kind::Marker
            && line.number == 0
            && line.function.file.is_empty()
        {
            line.kind = kind;
        }
    };
    for stack in stacks {
        let depth = stack.iter().position(|it| entries[*it as usize]).map_or(0, |entry| entry + 1);
        stack[..depth].iter().for_each(|location| set(*location, Kind::Kernel));
    }
    for sample in batch.samples.iter().filter(|sample| sample.event.has_class_leaf) {
        stacks[sample.stack as usize].first().into_iter().for_each(|leaf| set(*leaf, Kind::Class));
    }
}

/// Removes the frame that [`Profile::frames_from_root`](crate::profile::Profile::frames_from_root)
/// added for a thread, and returns that thread. The stack is leaf first.
pub fn take_thread(stack: &mut Vec<u32>, table: &TableBuilder) -> Option<Thread> {
    let lines = |location: &u32| &table.known(*location).lines;
    if stack.iter().flat_map(lines).any(|line| line.kind.is_java()) {
        return None;
    }
    let marker = |place: usize| {
        let line = lines(stack.get(place)?).last().filter(|line| line.kind == Kind::Marker)?;
        Some(line.function.name.as_str())
    };
    let is_note = |name: &str| {
        name.starts_with("[unknown")
            || [TRUNCATED, FRAMES_LEFT_OUT, NOT_SAMPLED, OWN_WORK, STACK_LOST, STALE_CODE]
                .contains(&name)
    };
    let root = stack.len().checked_sub(1)?;
    let place = if is_note(marker(root)?) { root.checked_sub(1)? } else { root };
    // A root frame that is followed by a marker, or by nothing, stays a frame. As a thread it would
    // be written back in another place, or leave an empty stack.
    let would_move = place == root && root.checked_sub(1).is_none_or(|next| marker(next).is_some());
    let name = marker(place).filter(|name| !is_note(name) && !would_move)?;
    let name = name.strip_prefix('[')?.strip_suffix(']').filter(|name| !name.is_empty())?;
    let thread = Thread::named(name);
    stack.remove(place);
    Some(thread)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_native_name_with_a_dot_is_not_taken_for_a_java_method() {
        for name in [
            "a.B.run",
            "Main.main",
            "java/util/HashMap.get_[j]",
            "a.B$$Lambda+0x7f.run",
            "a.so2.B.run",
        ] {
            assert_eq!(kind(name), Kind::Java, "{name}");
        }
        for name in [
            "libc.so.6+0x12",
            "libjvm.so.G1::run",
            "schedule.cold",
            "walk.isra.0",
            "vtable chunks",
            "app.bin+0x4",
        ] {
            assert_eq!(kind(name), Kind::Native, "{name}");
        }
    }
}
