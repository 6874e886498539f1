//! Reads names and contexts from one JVM, and caches them.

use std::sync::Arc;

use jprof_common::{
    lock::Lock,
    method::symbol_hash,
    record::{Frame, FrameKind, SampleHeader},
};
use jprof_model::{Pid, frames::Thread, wait_facts::WaitFacts};

use super::pools::PoolNames;
use crate::{
    hotspot::{
        Jvm,
        context::{Contexts, Origin, Wanted},
    },
    record::{
        kernel::KernelMaps,
        recorder::{clock::monotonic_nanos, round::BatchBuilder},
        waits::{AwaitedLock, LockId},
    },
    target::{
        budget::cache::Cache,
        process::{Image, Process, Remote, program},
    },
    unwind::{
        symbolize::{JavaSymbols, NamedStack, Spelling, ThreadNames, WalkedStack},
        walker::Code,
    },
};

pub struct JvmReader {
    pub process: Arc<Process>,
    /// The JVM's jar or main class, if its command line shows one.
    pub program: Option<String>,
    pub code: Code,
    pub contexts: Contexts,
    pub(super) symbols: JavaSymbols,
    thread_names: ThreadNames,
    pool_names: PoolNames,
    is_replaced: bool,
}

impl JvmReader {
    pub fn new(process: Arc<Process>, code: Code, spelling: Spelling, context: Wanted) -> Self {
        Self {
            program: program(&process.arguments()).map(String::from),
            contexts: Contexts::new(context, Origin::of(&process)),
            process,
            code,
            symbols: JavaSymbols::new(spelling),
            thread_names: ThreadNames::default(),
            pool_names: PoolNames::default(),
            is_replaced: false,
        }
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    pub fn jvm(&self) -> &Jvm {
        &self.code.jvm
    }

    pub fn caches(&mut self) -> [&mut dyn Cache; 2] {
        [&mut self.symbols, self.code.cache()]
    }

    pub fn sampled_nmethods(&self) -> impl Iterator<Item = u64> {
        self.symbols.nmethods()
    }

    /// Returns whether the process has been seen to run another program in place of the JVM.
    pub fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    /// Finds out whether the process has called `exec`. A process that is exiting has lost the
    /// JVM's memory too, but it has no new code mapped.
    pub fn check_for_exec(&mut self) {
        self.is_replaced |= !self.code.jvm.liveness().is_alive()
            && self.process.executable_regions().is_ok_and(|regions| !regions.is_empty());
    }

    /// Tells the kernel of the libraries that were found to be loaded or unloaded.
    pub fn send_mapping_changes(&mut self, maps: &mut dyn KernelMaps) {
        let changes = self.code.space.take_changes();
        if !changes.is_empty() {
            // Memory is read from the JVM itself, but mappings from whatever program has its pid.
            self.is_replaced |= !self.code.jvm.liveness().is_alive();
            maps.change_mappings(self.code.jvm.layout.id, changes);
        }
    }

    /// Returns the thread of a sample. `java_name` is the name that was read from the heap, if any.
    pub fn thread(&mut self, header: &SampleHeader, java_name: &[u8]) -> Thread {
        let name = self.thread_names.name(&self.code.jvm, header, java_name);
        Thread { process: self.pid(), id: Pid(header.thread_id), name }
    }

    /// Names a stack's Java frames, and adds the stack to the batch's table.
    pub fn name_stack(&mut self, stack: &WalkedStack<'_>, batch: &mut BatchBuilder) -> NamedStack {
        batch.namer.add(&self.code, &mut self.symbols, stack)
    }

    /// Returns the index of the location that holds a class's name, if the name can be read.
    /// `symbol` is the `Symbol*` of the name, and `hash` is that symbol's hash.
    pub fn name_class(&mut self, symbol: u64, hash: u32, batch: &mut BatchBuilder) -> Option<u32> {
        let class = Frame::new(FrameKind::Class, symbol, hash, 0);
        batch.namer.class(&self.code, &mut self.symbols, class)
    }

    pub fn symbol_hash(&self, symbol: u64) -> Option<u32> {
        symbol_hash(&self.code.jvm.memory, &self.code.jvm.layout.method, symbol)
    }

    pub fn lock_id(&self, lock: &Lock) -> LockId {
        LockId { process: self.pid(), address: lock.address, epoch: lock.epoch }
    }

    pub fn name_lock(&mut self, lock: &Lock, batch: &mut BatchBuilder) -> AwaitedLock {
        // The kernel cannot read a symbol whose page is not resident, and then sends no hash.
        let hash = match lock.class_hash {
            0 => self.symbol_hash(lock.class_name).unwrap_or(0),
            hash => hash,
        };
        AwaitedLock {
            id: self.lock_id(lock),
            class: self.name_class(lock.class_name, hash, batch),
            is_monitor: lock.is_monitor != 0,
        }
    }

    /// Adds to `facts` the pool of connections that a thread with this stack waits for, if any.
    pub fn name_pool(
        &mut self,
        stack: u32,
        blocker: Option<u64>,
        batch: &BatchBuilder,
        facts: &mut WaitFacts,
    ) {
        self.pool_names.name(&self.code.jvm, batch.namer.java_names(stack), blocker, facts);
    }

    /// Returns a note for each part of the threads' contexts that cannot be read.
    pub fn context_notes(&self) -> impl Iterator<Item = String> {
        let pid = self.pid();
        let limitations = self.contexts.limitations().into_iter();
        limitations
            .map(move |(what, why)| format!("samples of process {pid} lack their {what}: {why}"))
    }
}

/// Samples that are drained together have much code in common, so they share the pages that are
/// read from their JVM.
#[derive(Default)]
pub struct SharedReads(Option<CachedMemory>);

struct CachedMemory {
    jvm: u32,
    created: u64,
    memory: Remote,
}

impl SharedReads {
    /// Returns a cached view of the JVM's memory, of which no page was read before `time`.
    pub fn after(&mut self, time: u64, jvm: &Jvm) -> Remote {
        self.0.take_if(|cached| cached.jvm != jvm.layout.id || cached.created < time);
        let fresh = || CachedMemory {
            jvm: jvm.layout.id,
            created: monotonic_nanos(),
            memory: jvm.memory.cached(),
        };
        self.0.get_or_insert_with(fresh).memory.clone()
    }
}
