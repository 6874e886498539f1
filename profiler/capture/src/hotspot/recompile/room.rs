//! Checks that a JVM has room for being recompiled. Recompiling loads JFR, and a JVM that runs out
//! of memory during that can exit, be killed, or be left with classes that can never be
//! initialised.

use std::{os::fd::AsFd, thread::sleep, time::Duration};

use anyhow::{Context, Result, bail};
use bytesize::{ByteSize, KIB, MIB};
use regex_lite::Regex;

use super::{listener::Listener, memory_limit};
use crate::{
    hotspot::{Attached, CodeMap},
    target::process::Process,
};

/// The free bytes that each area needs. Each is about twice the most that recompiling was measured
/// to take, on JDK 8 to 25.
const METASPACE: u64 = 16 * MIB;
const CLASS_SPACE: u64 = 2 * MIB;
const HEAP: u64 = 8 * MIB;
const CODE_CACHE: u64 = 6 * MIB;
const RESIDENT_MEMORY: u64 = 80 * MIB;
/// A class that is retransformed is in the metaspace twice for a time.
const METASPACE_FOR_A_CLASS: u64 = 128 * KIB;
/// One part in this many of the heap counts as unusable, since collectors give up before it is
/// quite full. Shenandoah keeps a twentieth for itself.
const UNUSABLE_PART_OF_HEAP: u64 = 16;
/// Garbage counts as used until it is collected, so a heap that seems full is watched for a while.
const HEAP_READINGS: u32 = 20;
const BETWEEN_READINGS: Duration = Duration::from_millis(100);

/// Checks the areas that can be read without sending the JVM a command.
pub fn check_from_outside(process: &Process, attached: &Attached) -> Result<()> {
    if let Some(free) = memory_limit::room(process.pid()) {
        require("its cgroup's memory", free, RESIDENT_MEMORY, "the memory limit")?;
    }
    let heaps = CodeMap::new(attached)?.heaps()?;
    let size: u64 = heaps.iter().map(|heap| heap.reserved.end - heap.reserved.start).sum();
    let used: u64 = heaps.iter().map(|heap| heap.used).sum();
    // A JVM that never frees code needs room for all of it again, or its compilers stop for good.
    let kept = if attached.flag("UseCodeCacheFlushing") == Some(false) { used } else { 0 };
    let free = size.saturating_sub(used);
    require("its code cache", free, CODE_CACHE + kept, "-XX:ReservedCodeCacheSize")
}

/// Checks the heap and the metaspace, with room for retransforming this many `classes`.
///
/// This asks the JVM, since the counters in its memory are only as recent as its last collection.
/// The commands run no Java code, so they are safe however full the JVM is.
pub fn check_inside(
    attached: &Attached,
    listener: &Listener,
    classes: usize,
    stop: &impl AsFd,
) -> Result<()> {
    let ask = |command: &str| listener.run(&[command.into()], stop);
    let limit = |flag| attached.size_flag(flag).with_context(|| unknown(flag));
    let mut heap = ask("GC.heap_info")?;

    // From JDK 25 the metaspace is no longer described with the heap.
    let has_metaspace = Space::find(&heap, "Metaspace").is_some();
    let spaces = if has_metaspace { heap.clone() } else { ask("VM.metaspace basic")? };
    let metaspace = Space::find(&spaces, "Metaspace").with_context(|| unknown("metaspace"))?;
    let free = limit("MaxMetaspaceSize")?.saturating_sub(metaspace.committed);
    let needed = METASPACE + classes as u64 * METASPACE_FOR_A_CLASS;
    require("its metaspace", free, needed, "-XX:MaxMetaspaceSize")?;
    if let Some(Space { committed, reserved }) = Space::find(&spaces, "class space") {
        let free = reserved.saturating_sub(committed);
        require("its class space", free, CLASS_SPACE, "-XX:CompressedClassSpaceSize")?;
    }

    let size = limit("MaxHeapSize")?;
    let usable =
        (size - size / UNUSABLE_PART_OF_HEAP).saturating_sub(reserve_of_early_zgc(attached));
    let check = |heap: &str| {
        let taken = taken_of_heap(heap).with_context(|| unknown("heap"))?;
        require("its heap", usable.saturating_sub(taken), HEAP, "-Xmx")
    };
    for _ in 1..HEAP_READINGS {
        if check(&heap).is_ok() {
            break;
        }
        sleep(BETWEEN_READINGS);
        heap = ask("GC.heap_info")?;
    }
    check(&heap)
}

/// Returns the bytes that ZGC keeps for itself up to JDK 15: a medium page, and a small page for
/// each of its threads.
fn reserve_of_early_zgc(attached: &Attached) -> u64 {
    if attached.jvm.version > 15 || attached.flag("UseZGC") != Some(true) {
        return 0;
    }
    // These flags have only 32 bits.
    let threads = |flag| u64::from(attached.size_flag(flag).unwrap_or(0) as u32);
    32 * MIB + 2 * MIB * threads("ParallelGCThreads").max(threads("ConcGCThreads"))
}

fn require(area: &str, free: u64, needed: u64, limit: &str) -> Result<()> {
    if free < needed {
        bail!(
            "{area} has {} free, and loading JFR safely takes {}; raise {limit}, or restart it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
            ByteSize(free),
            ByteSize(needed)
        );
    }
    Ok(())
}

fn unknown(what: &str) -> String {
    format!(
        "jprof cannot read its {what}, and so cannot tell whether it has room for JFR; report this, with the JDK's version and collector"
    )
}

/// The metaspace, or the part of it that holds classes. Their limits apply to what is committed.
#[derive(Debug, PartialEq)]
struct Space {
    committed: u64,
    reserved: u64,
}

impl Space {
    fn find(answer: &str, name: &str) -> Option<Self> {
        let line = answer.lines().find(|line| line.trim_start().starts_with(name))?;
        Some(Self {
            committed: size(line, "committed SIZE")?,
            reserved: size(line, "reserved SIZE")?,
        })
    }
}

/// Returns the bytes of the heap that cannot take new objects, from the answer to `GC.heap_info`.
/// Each collector words that in its own way.
fn taken_of_heap(answer: &str) -> Option<u64> {
    let lines = answer.lines().take_while(|line| !line.trim_start().starts_with("Metaspace"));
    let taken = lines.filter_map(|line| {
        // Serial and Parallel put no new object in a survivor space.
        ["used SIZE", "SIZE used", "(?:from|to) +space SIZE"].iter().find_map(|it| size(line, it))
    });
    taken.reduce(u64::saturating_add)
}

/// Matches a regular expression in which `SIZE` stands for a size as HotSpot prints it, such as
/// `4864K`. Returns that size in bytes.
fn size(line: &str, pattern: &str) -> Option<u64> {
    let found = Regex::new(&pattern.replace("SIZE", r"(\d+)([BKMG])")).ok()?.captures(line)?;
    let unit = KIB.pow("BKMG".find(&found[2])? as u32);
    found[1].parse::<u64>().ok()?.checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARALLEL: &str = " PSYoungGen      total 18944K, used 2951K [0xfeb00000, 0x100000000)
  eden space 16384K, 18% used [0xfeb00000,0xfede1f68,0xffb00000)
  from space 2560K, 0% used [0xffd80000,0xffd80000,0x100000000)
  to   space 2560K, 0% used [0xffb00000,0xffb00000,0xffd80000)
 ParOldGen       total 44032K, used 100K [0xfc000000, 0xfeb00000, 0xfeb00000)
  object space 44032K, 0% used [0xfc000000,0xfc000000,0xfeb00000)
 Metaspace       used 3674K, capacity 4636K, committed 4864K, reserved 1056768K
  class space    used 397K, capacity 459K, committed 512K, reserved 1048576K
";

    #[test]
    fn the_used_heap_is_read_from_the_answer_of_each_collector() {
        for (answer, kilobytes) in [
            (PARALLEL, Some(2951 + 2 * 2560 + 100)),
            ("garbage-first heap   total reserved 65536K, committed 8192K, used 472K", Some(472)),
            (" ZHeap           used 10M, capacity 64M, max capacity 64M", Some(10_240)),
            ("Shenandoah Heap\n 64M max, 64M soft max, 8M committed, 2048K used", Some(2048)),
            ("java.lang.IllegalArgumentException: Unknown diagnostic command", None),
        ] {
            assert_eq!(taken_of_heap(answer), kilobytes.map(|it| it * KIB), "{answer}");
        }
    }

    #[test]
    fn the_metaspace_and_the_class_space_are_read() {
        let space =
            |committed, reserved| Space { committed: committed * KIB, reserved: reserved * KIB };
        assert_eq!(Space::find(PARALLEL, "Metaspace"), Some(space(4864, 1_056_768)));
        assert_eq!(Space::find(PARALLEL, "class space"), Some(space(512, 1_048_576)));
    }
}
