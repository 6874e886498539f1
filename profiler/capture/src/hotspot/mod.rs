//! Reads a running HotSpot JVM through the tables in which it describes itself.

mod attached;
mod blob;
mod classes;
mod code_map;
mod compressed;
mod concurrent_set;
mod connection_pools;
pub mod context;
mod continuations;
mod deoptimization;
mod discover;
#[cfg(test)]
pub(crate) mod fake;
mod fingerprint;
mod flags;
mod forwarding;
mod functions;
mod generations;
mod heap;
pub mod in_flight;
mod java_fields;
mod java_threads;
mod layout;
mod locks;
mod method;
mod objects;
mod pauses;
mod pthread;
pub mod recompile;
mod scopes;
mod self_check;
mod source_map;
mod strings;
mod stubs;
#[cfg(test)]
mod tests;
mod thread_index;
mod threads;
mod tlabs;
mod virtual_threads;
mod vm_structs;

use jprof_common::{
    layout::{GenerationLayout, HeapLayout, JvmLayout},
    memory::Memory,
};

pub use self::{
    attached::Attached,
    blob::{BlobHeader, BlobReader},
    code_map::{BlobEntry, CodeMap, Content, HeapMap},
    connection_pools::{ConnectionPool, connection_pools},
    deoptimization::DeoptimizationReader,
    discover::{AttachError, attach, attach_now, has_libjvm, try_attach},
    fingerprint::{Change, Fingerprint},
    functions::{JvmFunctions, TLAB_FUNCTIONS},
    java_threads::{Awaited, AwaitedLocks, JavaThread, State, Wait, java_threads},
    locks::{Owner, OwnerHint, owner, reentered_lock},
    method::{JavaMethod, MethodReader},
    objects::Objects,
    scopes::{DebugInfo, Scope, ScopeTable},
    strings::decode_string,
    stubs::{Codelet, NamedCode, StubList, is_stub_collection},
    thread_index::{Membership, SetId, ThreadIndex, ThreadSet},
    tlabs::{InlineAllocation, TlabReader},
    virtual_threads::{Unmounted, VirtualThreads},
};
use self::{
    attached::DEBUG_NON_SAFEPOINTS, flags::Flags, objects::KnownFields, pauses::PauseNames,
    source_map::SourceMaps, vm_structs::VmStructs,
};
use crate::target::process::Remote;

const NEWEST_TESTED: u32 = 28;
/// From this release on, the collector alone frees code.
const FIRST_WITHOUT_SWEEPER: u32 = 20;
const UNKNOWN_HEADERS: &str = "jprof does not understand the headers of this JVM's objects; report this, with the JDK's version";
/// The variables that HotSpot does not export, and that only libjvm's symbols locate: the list of
/// stubs, the number of the latest pause's operation, the names of all operations, and the mark
/// that all dependencies of compiled code are recorded.
const SYMBOLS: [&str; 4] = [
    "_ZN12StubCodeDesc5_listE",
    "_ZN16SafepointTracing13_current_typeE",
    "_ZN12VM_Operation6_namesE",
    "_ZN11JvmtiExport30_all_dependencies_are_recordedE",
];
/// The prefixes of the exported fields that are needed to read objects, locks and the list of threads. A [`Jvm`] keeps
/// only these.
const OBJECT_FIELD_PREFIXES: [&str; 19] = [
    "ClassLoaderData::_klasses",
    "FieldInfo::FieldFlags::",
    "InstanceKlass::_constants",
    "InstanceKlass::_field",
    "JavaThread::_current_waiting_monitor",
    "JavaThread::_lock_stack",
    "JavaThread::_monitor_owner_id",
    "JavaThread::_next",
    "JavaThread::_stack_size",
    "Klass::",
    "LockStack::",
    "ObjectMonitor::",
    "Symbol::",
    "Thread::_current_waiting_monitor",
    "Thread::_stack_size",
    "Threads::_thread_list",
    "ThreadsList::",
    "ThreadsSMRSupport::_java_thread_list",
    "java_lang_Class::_klass_offset",
];

/// Why a JVM's structures could not be understood.
#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("it does not export {0}")]
    Missing(String),
    #[error("its {0} makes no sense")]
    Implausible(&'static str),
    #[error("it has not set up its {0}")]
    NotReady(&'static str),
}

/// Where compiled code records which inlined method an instruction belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inlining {
    AtSafepoints,
    /// The code that was compiled after `DebugNonSafepoints` was set records it everywhere.
    InLaterCode,
    Everywhere,
}

/// What jprof knows of one JVM. None of it changes while the JVM runs.
pub struct Jvm {
    pub memory: Remote,
    pub layout: JvmLayout,
    /// The feature release, such as 21.
    pub version: u32,
    pub inlining: Inlining,
    /// Whether references can point to where an object used to be, with no way to follow it.
    pub remaps_lazily: bool,
    /// Whether objects move while the program runs.
    pub moves_concurrently: bool,
    pub blobs: BlobReader,
    pub methods: MethodReader,
    pub deoptimizations: DeoptimizationReader,
    pub codelets: Vec<Codelet>,
    pub stubs: StubList,
    /// A message for each thing that jprof cannot read in this JVM, which says what profiles lose
    /// by that.
    pub limitations: Vec<String>,
    pub pauses: PauseNames,
    /// Where the young generation is, or why objects cannot be followed through collections.
    pub generations: Result<GenerationLayout, String>,
    pub inline_allocation: InlineAllocation,
    object_class: u64,
    dependencies_mark: Option<u64>,
    virtual_thread_class: Option<u64>,
    structs: VmStructs,
    known_fields: KnownFields,
}

/// Tells whether a JVM still runs, whatever has become of its pid.
pub struct Liveness {
    memory: Remote,
    address: u64,
}

impl Liveness {
    /// Reads of the JVM's memory fail once it has exited, or its process has run another program.
    pub fn is_alive(&self) -> bool {
        self.memory.get::<u8>(self.address).is_some() || self.memory.is_stalled()
    }
}

impl Jvm {
    pub fn liveness(&self) -> Liveness {
        Liveness { memory: self.memory.clone(), address: self.layout.interpreter.start }
    }

    fn read(
        memory: Remote,
        structs: &VmStructs,
        symbols: impl FnOnce() -> [Option<u64>; SYMBOLS.len()],
    ) -> Result<(Self, Flags), LayoutError> {
        let version = layout::version(&memory, structs)?;
        let encoding = compressed::Encoding::of_version(version);
        let threads = threads::list(&memory, structs)?;
        let flags = Flags::read(&memory, structs)?;
        let mut layout = layout::read(&memory, structs, version)?;
        self_check::check_debug_information(structs)?;
        let mut limitations = Vec::from_iter((version > NEWEST_TESTED).then(|| {
            format!("JDK {version} is newer than any that this jprof was tested on, so it goes by the JVM's own tables; upgrade jprof if stacks are cut")
        }));
        limitations.extend(flags.is_set(&memory, "ValueTypePassFieldsAsArgs").then(|| {
            "the JVM extends frames to pass value objects, which jprof cannot follow, so a stack can be cut or wrong below one; start it with -XX:+UnlockDiagnosticVMOptions -XX:-ValueTypePassFieldsAsArgs".into()
        }));
        let source_maps =
            optional(SourceMaps::new(structs).map(Some), "Kotlin's lines", &mut limitations)?;
        let methods = MethodReader::new(structs, layout.method, encoding, source_maps)?;
        let local_slot = threads::local_slot(&memory, structs);
        layout.thread.local_slot = optional(
            local_slot,
            "thread names, and some stacks of threads in native code",
            &mut limitations,
        )?;
        let heap = java_fields::heap_layout(&memory, structs, &flags, &methods, &threads, version);
        layout.heap = optional(
            heap,
            "full thread names, and the frozen frames of virtual threads",
            &mut limitations,
        )?;
        let codelets = stubs::codelets(&memory, structs, layout.interpreter);
        let vm_name = structs.offset(&["NamedThread::_name"]);
        layout.thread.vm_name =
            optional(vm_name, "pauses, and the full names of the VM's threads", &mut limitations)?;
        let deoptimizations = DeoptimizationReader::new(structs);
        let deoptimizations =
            optional(deoptimizations, "the frames that are being deoptimized", &mut limitations)?;
        layout.thread.deoptimized = deoptimizations.in_thread;
        layout.thread.exception_pc = deoptimizations.exception_pc;
        let [stub_list, operation, operations, dependencies_mark] = symbols();
        let pauses;
        let counters = pauses::counters(&memory, structs).unwrap_or_default();
        layout.collection = pauses::collection_layout(&memory, structs, &counters);
        (layout.pause, pauses) =
            pauses::layout(&memory, &counters, operation, operations).unwrap_or_default();
        layout.allocation.java_heap = generations::reserved(&memory, structs).unwrap_or_default();
        layout.allocation.layout_helper = structs.offset(&["Klass::_layout_helper"]).unwrap_or(0);
        layout.allocation.object_alignment =
            flags.int(&memory, "ObjectAlignmentInBytes").unwrap_or(8);
        let mut jvm = Self {
            inline_allocation: InlineAllocation::read(&memory, structs, &flags, version),
            generations: generations::layout(&memory, structs, &flags),
            version,
            inlining: match flags.is_set(&memory, DEBUG_NON_SAFEPOINTS) {
                false => Inlining::AtSafepoints,
                true if flags.was_given(&memory, DEBUG_NON_SAFEPOINTS) => Inlining::Everywhere,
                true => Inlining::InLaterCode,
            },
            remaps_lazily: flags.is_set(&memory, "UseZGC")
                && layout.heap.forwarding.bad_colours == 0,
            moves_concurrently: ["UseZGC", "UseShenandoahGC"]
                .iter()
                .any(|it| flags.is_set(&memory, it)),
            blobs: BlobReader::new(structs, &layout, encoding)?,
            codelets: optional(
                codelets,
                "certainty about the top interpreted frame",
                &mut limitations,
            )?,
            stubs: StubList::new(stub_list, version),
            pauses,
            object_class: java_fields::well_known_class(structs, "Object")
                .ok()
                .and_then(|it| memory.get(it))
                .unwrap_or(0),
            virtual_thread_class: None,
            structs: structs.part(&OBJECT_FIELD_PREFIXES),
            known_fields: KnownFields::default(),
            limitations,
            methods,
            deoptimizations,
            dependencies_mark,
            layout,
            memory,
        };
        // Not every concurrent collector counts its cycles, but each has a pause before it moves objects.
        let counts_pauses = jvm.moves_concurrently && jvm.layout.pause.pauses != 0;
        jvm.layout.collection.epoch_count =
            if counts_pauses { jvm.layout.pause.pauses } else { jvm.layout.collection.count };
        jvm.layout.frees_only_in_pauses = u64::from(
            (FIRST_WITHOUT_SWEEPER..=NEWEST_TESTED).contains(&version)
                && !jvm.moves_concurrently
                && jvm.layout.pause.pauses != 0,
        );
        if self_check::are_objects_misread(&jvm, &threads) {
            jvm.layout.heap = HeapLayout::default();
            jvm.generations = Err(UNKNOWN_HEADERS.into());
            jvm.limitations.push(format!("profiles lack full thread names, locks, spans and the frozen frames of virtual threads, since {UNKNOWN_HEADERS}"));
        }
        jvm.layout.continuation = continuations::layout(&jvm, structs).unwrap_or_default();
        if jvm.layout.continuation.virtual_thread != 0 {
            jvm.virtual_thread_class =
                continuations::well_known(&jvm, structs, "java/lang/VirtualThread");
        }
        if jvm.layout.heap.thread_object != 0 {
            jvm.layout.lock =
                optional(locks::layout(&jvm, structs), "locks", &mut jvm.limitations)?;
        }
        Ok((jvm, flags))
    }

    /// Returns the `Thread*` of the thread that has this thread pointer.
    pub fn thread_at(&self, thread_pointer: u64) -> Option<u64> {
        self.layout.thread.local_slot.read(&self.memory, thread_pointer)
    }

    /// Returns the name of one of the VM's own threads. For any other thread, the result is
    /// garbage.
    pub fn vm_thread_name(&self, thread: u64) -> Option<String> {
        let offset = Some(self.layout.thread.vm_name).filter(|offset| *offset != 0)?;
        self.memory.c_string_at(thread.wrapping_add(offset.into()))
    }
}

/// Turns a missing field into a message and a default value. A JDK that jprof has not seen may lack
/// a field that only one feature needs.
fn optional<T: Default>(
    read: Result<T, LayoutError>,
    feature: &str,
    limitations: &mut Vec<String>,
) -> Result<T, LayoutError> {
    let Err(LayoutError::Missing(field)) = &read else { return read };
    limitations.push(format!("the JVM does not export {field}, so profiles lack {feature}; report this, with the JDK's version"));
    Ok(T::default())
}
