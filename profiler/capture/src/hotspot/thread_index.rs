//! Finds a virtual thread by its id, wherever the collector has moved it.
//!
//! The JDK keeps virtual threads in hash sets, and a thread's hash is its id. Ids come from one
//! counter. So the counter shows which threads are new, and an empty bucket shows that a thread has
//! ended, and neither needs a read of any thread.

use std::cmp::Reverse;

use jprof_common::memory::Memory;

use super::{
    Objects, VirtualThreads,
    concurrent_set::{Buckets, ConcurrentSet},
    virtual_threads::threads_of,
};

const IDENTIFIERS: &str = "java/lang/Thread$ThreadIdentifiers";
/// Only the largest executors are indexed, since a program can make one for each request.
const MAX_EXECUTORS: usize = 15;
/// One search for executors reads at most this many buckets of the JDK's registry.
const BUCKETS_PER_SEARCH: u32 = 128;

/// Names one set of threads, for as long as it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SetId {
    /// The threads that no executor or scope has started.
    Root,
    /// The threads of the executor that has this hash in the JDK's registry.
    Executor(u32),
}

#[derive(Clone)]
pub struct ThreadIndex {
    /// The address of the VM's counter of thread ids.
    counter: u64,
    executors: Vec<u32>,
    /// The bucket of the registry at which the next search for executors begins.
    next_bucket: u32,
}

impl ThreadIndex {
    /// Returns `None` if the JDK's counter of ids cannot be found. This is slow.
    pub fn new(objects: &Objects<'_>) -> Option<Self> {
        let class = objects.class_beside(objects.jvm.virtual_thread_class?, IDENTIFIERS)?;
        let counter = objects.static_value(class, "NEXT_TID_OFFSET").filter(|it| *it != 0)?;
        Some(Self { counter, executors: Vec::new(), next_bucket: 0 })
    }

    /// Returns the id that the next thread will get.
    pub fn next_id(&self, memory: &impl Memory) -> Option<i64> {
        memory.get(self.counter)
    }

    /// Looks for executors that are not indexed yet, and drops those that are gone.
    pub fn update_executors(&mut self, objects: &Objects<'_>, threads: &VirtualThreads) {
        let Some(registry) = registry(objects, threads) else { return };
        let mut hashes = std::mem::take(&mut self.executors);
        for _ in 0..registry.count.min(BUCKETS_PER_SEARCH) {
            self.next_bucket = self.next_bucket.wrapping_add(1);
            for (hash, _) in registry.members(objects, self.next_bucket).unwrap_or_default() {
                if !hashes.contains(&hash) {
                    hashes.push(hash);
                }
            }
        }
        let mut sizes = Vec::from_iter(hashes.into_iter().filter_map(|hash| {
            let set = executor_set(objects, &registry, hash)?;
            Some((hash, ConcurrentSet::read(objects, set).map_or(0, |it| it.size)))
        }));
        // The sort is stable, so an indexed executor gives way only to a larger one.
        sizes.sort_by_key(|(_, size)| Reverse(*size));
        self.executors.extend(sizes.iter().take(MAX_EXECUTORS).map(|(hash, _)| *hash));
    }

    /// Returns the indexed sets. They are valid until the next collection.
    pub fn sets(&self, objects: &Objects<'_>, threads: &VirtualThreads) -> Vec<ThreadSet> {
        let registry = registry(objects, threads);
        let executors = self.executors.iter().map(|hash| {
            (SetId::Executor(*hash), registry.and_then(|it| executor_set(objects, &it, *hash)))
        });
        let sets = executors.chain([(SetId::Root, threads.root_set(objects))]);
        sets.filter_map(|(id, set)| Some(ThreadSet { id, buckets: Buckets::read(objects, set?)? }))
            .collect()
    }
}

fn registry(objects: &Objects<'_>, threads: &VirtualThreads) -> Option<Buckets> {
    Buckets::read(objects, threads.registry(objects)?)
}

fn executor_set(objects: &Objects<'_>, registry: &Buckets, hash: u32) -> Option<u64> {
    let (_, reference) = registry.members(objects, hash)?.into_iter().find(|it| it.0 == hash)?;
    threads_of(objects, objects.reference(reference, "referent")?)
}

pub struct ThreadSet {
    pub id: SetId,
    buckets: Buckets,
}

/// The result of a search for one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Member {
        /// The thread's `java.lang.Thread`.
        object: u64,
        /// Whether the thread is the first of its bucket.
        is_first: bool,
    },
    Absent,
    Unreadable,
}

impl ThreadSet {
    /// Returns the first node of the bucket that a thread would be in, or `None` if that bucket is
    /// empty. This reads only the table.
    pub fn first_node(&self, objects: &Objects<'_>, thread: i64) -> Option<u64> {
        self.buckets.first_node(objects, hash_of(thread))
    }

    pub fn find(&self, objects: &Objects<'_>, thread: i64) -> Membership {
        let hash = hash_of(thread);
        let Some(members) = self.buckets.members(objects, hash) else {
            return Membership::Unreadable;
        };
        let Some(index) = members.iter().position(|it| it.0 == hash) else {
            return Membership::Absent;
        };
        let object = objects.newest_copy(members[index].1);
        match objects.value::<i64>(object, "tid") {
            Some(id) if id == thread => Membership::Member { object, is_first: index == 0 },
            _ => Membership::Unreadable,
        }
    }

    pub fn bucket_count(&self) -> u32 {
        self.buckets.count
    }

    /// Returns the ids of the threads in the bucket with this index.
    pub fn ids_in(&self, objects: &Objects<'_>, bucket: u32) -> Vec<i64> {
        let members = self.buckets.members(objects, bucket).unwrap_or_default();
        members.into_iter().filter_map(|(_, thread)| objects.value(thread, "tid")).collect()
    }
}

/// Returns the hash that `ConcurrentHashMap` gives a virtual thread.
fn hash_of(thread: i64) -> u32 {
    let code = thread as u32;
    (code ^ code >> 16) & i32::MAX as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hotspot::fake::{FakeJvm, Mode, NULL};

    const SLOTS: usize = 8;

    fn jvm_with_sets(mode: Mode) -> FakeJvm {
        let jvm = FakeJvm::new(mode);
        jvm.class("test/Set", &["map"]);
        jvm.class("test/Map", &["table"]);
        jvm.class("test/Node", &["int hash", "key", "next"]);
        jvm.subclass("test/Node", "test/ForwardingNode", &["nextTable"]);
        jvm.subclass("test/Node", "test/TreeBin", &["first"]);
        jvm
    }

    /// Makes a table of threads with these ids. Within a bucket, later threads come first.
    fn table(jvm: &FakeJvm, slots: usize, ids: &[i64]) -> u64 {
        let table = jvm.array(&vec![NULL; slots]);
        for id in ids {
            let (thread, hash) = (jvm.thread(), hash_of(*id));
            jvm.set(thread, "tid", *id as u64);
            let index = hash as usize % slots;
            let next = jvm.element(table, index);
            let fields = [("hash", hash.into()), ("key", thread), ("next", next)];
            jvm.set_element(table, index, jvm.object("test/Node", &fields));
        }
        table
    }

    /// Returns whether each thread is the first of its bucket, or `None` if it is absent.
    fn search<const COUNT: usize>(
        jvm: &FakeJvm,
        table: u64,
        ids: [i64; COUNT],
    ) -> [Option<bool>; COUNT] {
        let set = jvm.object("test/Set", &[("map", jvm.object("test/Map", &[("table", table)]))]);
        let attached = jvm.attach();
        let objects = Objects::new(&attached);
        let set = ThreadSet { id: SetId::Root, buckets: Buckets::read(&objects, set).unwrap() };
        ids.map(|id| match set.find(&objects, id) {
            Membership::Member { object, is_first } => {
                assert_eq!(jvm.get(object, "tid"), id as u64);
                Some(is_first)
            }
            Membership::Absent => None,
            Membership::Unreadable => panic!("the thread {id} is unreadable"),
        })
    }

    #[test]
    fn a_thread_is_found_by_its_id_among_those_that_share_its_bucket() {
        for mode in Mode::all() {
            let jvm = jvm_with_sets(mode);
            let table = table(&jvm, SLOTS, &[1, 9, 0x3_0004]);
            let found = search(&jvm, table, [1, 9, 0x3_0004, 17, 2]);
            assert_eq!(found, [Some(false), Some(true), Some(true), None, None], "{mode:?}");
        }
    }

    #[test]
    fn a_thread_is_found_while_the_table_grows_and_in_a_bucket_that_has_become_a_tree() {
        let jvm = jvm_with_sets(Mode::USUAL);
        let old = table(&jvm, SLOTS, &[2]);
        let fields = [("hash", -1_i64 as u64), ("nextTable", table(&jvm, 2 * SLOTS, &[1, 9]))];
        jvm.set_element(old, 1, jvm.object("test/ForwardingNode", &fields));
        let fields = [("hash", -2_i64 as u64), ("first", jvm.element(old, 2))];
        jvm.set_element(old, 2, jvm.object("test/TreeBin", &fields));
        let found = search(&jvm, old, [1, 9, 2, 17]);
        assert_eq!(found.map(|it| it.is_some()), [true, true, true, false]);
    }

    #[test]
    fn a_bucket_that_is_a_loop_is_unreadable() {
        let jvm = jvm_with_sets(Mode::USUAL);
        let table = table(&jvm, SLOTS, &[1]);
        jvm.set(jvm.element(table, 1), "next", jvm.element(table, 1));
        let set = jvm.object("test/Set", &[("map", jvm.object("test/Map", &[("table", table)]))]);
        let attached = jvm.attach();
        let objects = Objects::new(&attached);
        let set = ThreadSet { id: SetId::Root, buckets: Buckets::read(&objects, set).unwrap() };
        assert_eq!(set.find(&objects, 9), Membership::Unreadable);
    }
}
