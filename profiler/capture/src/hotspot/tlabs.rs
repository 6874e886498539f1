//! Counts the objects in full TLABs, and finds where generated code takes memory without the VM.

use foldhash::HashMap;
use jprof_common::{heap, layout::JvmLayout, memory::Memory, record::PAGE_BYTES};

use super::{flags::Flags, vm_structs::VmStructs};
use crate::target::process::Remote;

/// From this release on, generated code takes memory only from TLABs. No table tells that.
const FIRST_WITHOUT_INLINE_EDEN: u32 = 20;
const WINDOW_BYTES: u64 = 32 << 10;
/// An array's header, including its length, has at most this many bytes.
const HEADER_BYTES: u64 = 24;
/// At most one part in this many of a full TLAB is unused. HotSpot gives a TLAB up when about a
/// 64th of it is left, and ZGC puts no filler object in that rest.
const MAX_UNUSED_PART: u64 = 8;

/// Whether generated code takes memory from eden without calling the VM, which no probe sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InlineAllocation {
    None,
    /// The code refills TLABs. The address is that of eden's top, if it is known.
    Refills(Option<u64>),
    /// There are no TLABs, and the code takes each object from eden.
    Objects,
}

impl InlineAllocation {
    pub(super) fn read(memory: &Remote, structs: &VmStructs, flags: &Flags, version: u32) -> Self {
        let is_set = |flag| flags.is_set(memory, flag);
        let has_one_eden =
            ["UseSerialGC", "UseParNewGC", "UseConcMarkSweepGC"].into_iter().any(is_set)
                || (is_set("UseParallelGC") && !is_set("UseNUMA"));
        match is_set("UseTLAB") {
            true if has_one_eden && is_set("FastTLABRefill") => {
                Self::Refills(eden_top(memory, structs, flags))
            }
            false if has_one_eden && version < FIRST_WITHOUT_INLINE_EDEN => Self::Objects,
            _ => Self::None,
        }
    }
}

/// Returns the address of the pointer to eden's top. The names of the fields are those of JDK 8.
fn eden_top(memory: &Remote, structs: &VmStructs, flags: &Flags) -> Option<u64> {
    let offset = |name| structs.offset(&[name]).ok();
    let pointer = |name| structs.pointer(memory, &[name], "heap").ok();
    let (young, eden, top) = if flags.is_set(memory, "UseParallelGC") {
        let young = pointer("ParallelScavengeHeap::_young_gen")?;
        (young, "PSYoungGen::_eden_space", "MutableSpace::_top")
    } else {
        let young = memory
            .field(pointer("Universe::_collectedHeap")?, offset("GenCollectedHeap::_gens")?)?;
        (young, "DefNewGeneration::_eden_space", "ContiguousSpace::_top")
    };
    memory.field::<u64>(young, offset(eden)?)?.checked_add(offset(top)?.into())
}

/// Reads the objects in TLABs. A reader must not outlive an epoch, since a collection can unload
/// the classes that it has cached.
pub struct TlabReader<'a> {
    memory: &'a Remote,
    layout: &'a JvmLayout,
    /// Each class's layout helper, and the `Symbol*` of its name.
    classes: HashMap<u64, Option<(i32, u64)>>,
    window: Vec<u8>,
    window_start: u64,
}

impl<'a> TlabReader<'a> {
    pub fn new(memory: &'a Remote, layout: &'a JvmLayout) -> Self {
        Self { memory, layout, classes: HashMap::default(), window: Vec::new(), window_start: 0 }
    }

    /// Calls `visit` with the `Symbol*` of each object's class name, and the object's size. Fails
    /// if the objects do not fill the TLAB. That happens after a `Class` or a stack chunk, whose
    /// size cannot be told from its class.
    pub fn each_object(
        &mut self,
        start: u64,
        bytes: u64,
        mut visit: impl FnMut(u64, u64),
    ) -> Option<()> {
        let end = start.checked_add(bytes)?;
        let mut address = start;
        let mut last_size = 0;
        self.window.clear();
        self.window_start = start;
        // The object that reaches the very end is the filler.
        while let Some((name, size)) = self.object_at(address, end, last_size)
            && address + size <= end
        {
            if address + size == end {
                return Some(());
            }
            visit(name, size);
            (address, last_size) = (address + size, size);
        }
        (end - address <= bytes / MAX_UNUSED_PART).then_some(())
    }

    fn object_at(&mut self, address: u64, end: u64, last_size: u64) -> Option<(u64, u64)> {
        if address + HEADER_BYTES > self.window_start + self.window.len() as u64 {
            // Large objects mostly come in runs, and nothing but their headers is needed.
            let wanted = if last_size >= PAGE_BYTES as u64 { 0 } else { WINDOW_BYTES };
            self.window.resize(wanted.min(end - address).max(HEADER_BYTES) as usize, 0);
            self.window_start = address;
            self.memory.read(address, &mut self.window)?;
        }
        let (memory, layout) = (self.memory, self.layout);
        let length_at = (address - self.window_start) as usize + layout.heap.array_length as usize;
        let word = u64::from_ne_bytes(*self.window.get(..length_at)?.last_chunk()?);
        let length = u32::from_ne_bytes(*self.window.get(length_at..)?.first_chunk()?);
        let class = heap::class_in(&layout.heap, word)?;
        let (helper, name) = (*self.classes.entry(class).or_insert_with(|| {
            let helper = memory.field(class, layout.allocation.layout_helper)?;
            Some((helper, memory.field(class, layout.method.class_name)?))
        }))?;
        let size = heap::object_bytes(helper, length, layout.allocation.object_alignment);
        (size != 0).then_some((name, size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POINT: u64 = 0x100;
    const BYTES: u64 = 0x200;
    const START: u64 = 0x1000;

    struct Flat(Vec<u8>);

    impl Memory for Flat {
        fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
            into.copy_from_slice(self.0.get(address as usize..)?.get(..into.len())?);
            Some(())
        }
    }

    /// Each object has its class, its length and its size. The name of a class is its address plus one.
    fn counted(objects: &[(u64, u32, u64)], tlab_bytes: u64) -> Option<Vec<(u64, u64)>> {
        let mut bytes = vec![0; (START + tlab_bytes + HEADER_BYTES) as usize];
        let mut put =
            |at: u64, value: &[u8]| bytes[at as usize..][..value.len()].copy_from_slice(value);
        for (class, helper) in [(POINT, 24_u32), (BYTES, 0xc010_0800)] {
            put(class + 8, &helper.to_ne_bytes());
            put(class + 16, &(class + 1).to_ne_bytes());
        }
        objects.iter().fold(START, |address, (class, length, size)| {
            put(address + 8, &(class | u64::from(*length) << 32).to_ne_bytes());
            address + size
        });
        let mut layout = JvmLayout::default();
        (layout.heap.array_length, layout.method.class_name) = (12, 16);
        (layout.allocation.layout_helper, layout.allocation.object_alignment) = (8, 8);
        let memory = Remote::new(Flat(bytes));
        let mut found = Vec::new();
        TlabReader::new(&memory, &layout)
            .each_object(START, tlab_bytes, |name, size| found.push((name - 1, size)))?;
        Some(found)
    }

    #[test]
    fn objects_are_counted_up_to_the_filler_or_the_unused_end() {
        let objects = [(POINT, 0, 24), (BYTES, 50_001, 50_024), (POINT, 0, 24), (BYTES, 8, 24)];
        let expected = vec![(POINT, 24), (BYTES, 50_024), (POINT, 24)];
        assert_eq!(counted(&objects, 50_096), Some(expected.clone()));
        assert_eq!(counted(&objects[..3], 50_500), Some(expected));
    }

    #[test]
    fn a_tlab_with_an_object_of_unknown_size_is_not_counted() {
        assert_eq!(counted(&[(POINT, 0, 4000), (BYTES, 8, 24)], 4024), None);
    }
}
