//! The maps. The loader sets the sizes that depend on the machine.

use aya_ebpf::{
    Global,
    bindings::BPF_F_NO_PREALLOC,
    macros::map,
    maps::{Array, HashMap, LpmTrie, LruHashMap, PerCpuArray, ProgramArray, RingBuf},
};
use jprof_common::{
    kernel::Settings,
    layout::JvmLayout,
    rule::{Chunk, ChunkKey, MAX_RULES, Mapping, MappingKey, Rule},
};

use crate::sample::Scratch;

#[unsafe(no_mangle)]
static SETTINGS: Global<[u32; size_of::<Settings>() / 4]> = Global::new([0; _]);

/// One of the [`Settings`]. Each is loaded where it is used, so that the verifier sees a constant.
macro_rules! setting {
    ($field:ident) => {
        $crate::maps::setting_at(core::mem::offset_of!(jprof_common::kernel::Settings, $field))
    };
}
pub(crate) use setting;

#[inline(always)]
pub fn setting_at(offset: usize) -> u32 {
    // SAFETY: `setting!` passes the offset of a field, and all fields are `u32`.
    unsafe { (&raw const SETTINGS).cast::<u32>().byte_add(offset).read_volatile() }
}

/// The profiled JVMs, by their pid in jprof's namespace.
#[map]
pub static JVMS: HashMap<u32, JvmLayout> = HashMap::with_max_entries(1024, 0);

#[map]
pub static MAPPINGS: LpmTrie<MappingKey, Mapping> =
    LpmTrie::with_max_entries(1 << 20, BPF_F_NO_PREALLOC);

/// An entry that is pushed out costs one walk in userspace, which puts it back.
#[map]
pub static CHUNKS: LruHashMap<ChunkKey, Chunk> = LruHashMap::with_max_entries(16_384, 0);

#[map]
pub static RULES: Array<Rule> = Array::with_max_entries(MAX_RULES, 0);

/// One for each CPU. Too large for a per-CPU map.
#[map]
pub static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(0, 0);

#[map]
pub static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[map]
pub static PROGRAMS: ProgramArray = ProgramArray::with_max_entries(2, 0);
