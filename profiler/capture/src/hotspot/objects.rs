//! Reads any Java object's fields by their names.

use std::{
    iter::successors,
    sync::{Mutex, PoisonError},
    thread::sleep,
    time::Duration,
};

use bytemuck::Pod;
use foldhash::HashMap;
use jprof_common::{
    context::{collection_stage, is_compacting},
    heap,
    memory::Memory,
};

use super::{Jvm, java_fields::declared_fields};
use crate::target::process::Remote;

const MAX_CLASS_DEPTH: usize = 64;
/// Bounds the cache of offsets, since an object that has moved can seem to be of any class.
const MAX_KNOWN_FIELDS: usize = 4096;
const MAX_BOOT_CLASSES: usize = 100_000;

/// The offset of each field that has been looked for, by its class and name.
#[derive(Default)]
pub struct KnownFields(Mutex<HashMap<(u64, &'static str), Option<u32>>>);

/// A view of the Java heap. It caches pages, so each part is seen as it was at some time since the
/// view was made.
pub struct Objects<'a> {
    pub jvm: &'a Jvm,
    pub memory: Remote,
}

impl<'a> Objects<'a> {
    pub fn new(jvm: &'a Jvm) -> Self {
        Self { jvm, memory: jvm.memory.cached() }
    }

    /// Makes a view with no cache, for reads that are far apart.
    pub fn uncached(jvm: &'a Jvm) -> Self {
        Self { jvm, memory: jvm.memory.clone() }
    }

    /// Calls `read` while no collection can mislead it. Returns `None` if no such time comes within
    /// a few attempts.
    pub fn between_collections<T>(jvm: &'a Jvm, mut read: impl FnMut(&Self) -> T) -> Option<T> {
        const ATTEMPTS: u32 = 3;
        let stage = || collection_stage(&jvm.memory, &jvm.layout);
        (0..ATTEMPTS).find_map(|attempt| {
            // Shenandoah's usual pauses look like full collections, and are about this short.
            sleep(Duration::from_micros(200) * attempt);
            let before = stage();
            let result = (!is_compacting(&jvm.memory, &jvm.layout)).then(|| read(&Self::new(jvm)));
            result.filter(|_| !is_compacting(&jvm.memory, &jvm.layout) && stage() == before)
        })
    }

    /// Reads a field of one of the VM's own C++ structures.
    pub(super) fn member<T: Pod>(&self, base: u64, name: &str) -> Option<T> {
        self.memory.field(base, self.jvm.structs.offset(&[name]).ok()?)
    }

    pub fn class_of(&self, object: u64) -> Option<u64> {
        heap::class_of(&self.memory, &self.jvm.layout.heap, object)
    }

    /// Follows an object's forwarding pointer. Shenandoah leaves references to the old copy for a
    /// while, and writes go only to the new one.
    pub(super) fn newest_copy(&self, object: u64) -> u64 {
        const TAG_BITS: u64 = 7;
        let mark: u64 = self.memory.get(object).unwrap_or(0);
        let is_moved = self.jvm.moves_concurrently && mark & heap::MOVED == heap::MOVED;
        if is_moved { mark & !TAG_BITS } else { object }
    }

    /// Returns a class's name, with slashes between its packages.
    pub fn class_name(&self, class: u64) -> Option<String> {
        self.jvm.methods.class_name(&self.memory, class)
    }

    pub fn have_same_loader(&self, classes: [u64; 2]) -> bool {
        let [first, second] = classes.map(|it| self.member::<u64>(it, "Klass::_class_loader_data"));
        first == second
    }

    /// Describes an object as jstack does: `java.lang.Object`, or `java.lang.Class for a.B`.
    pub fn describe(&self, object: u64) -> Option<String> {
        let Self { jvm, memory } = self;
        let name = |class| Some(self.class_name(class)?.replace('/', "."));
        let own = name(self.class_of(object)?)?;
        let mirrored = || {
            let offset = jvm.structs.address(&["java_lang_Class::_klass_offset"]).ok()?;
            name(memory.field(object, memory.get(offset)?)?)
        };
        Some(match (own == "java.lang.Class").then(mirrored).flatten() {
            Some(mirrored) => format!("{own} for {mirrored}"),
            None => own,
        })
    }

    fn ancestry(&self, class: u64) -> impl Iterator<Item = u64> {
        let parent = |class: &u64| self.member(*class, "Klass::_super").filter(|it| *it != 0);
        successors(Some(class), parent).take(MAX_CLASS_DEPTH)
    }

    pub fn is_kind_of(&self, object: u64, class: &str) -> bool {
        let mut classes = self.class_of(object).into_iter().flat_map(|it| self.ancestry(it));
        classes.any(|it| self.class_name(it).as_deref() == Some(class))
    }

    /// Returns a field's offset. If several ancestors have a field of this name, the one nearest to
    /// `Object` wins, so that no subclass can hide a field of the JDK's. A name that begins with a
    /// dot matches only a field that `class` itself declares.
    pub fn offset(&self, class: u64, name: &'static str) -> Option<u32> {
        let Self { jvm, memory } = self;
        let find = || {
            let (name, depth) =
                name.strip_prefix('.').map_or((name, MAX_CLASS_DEPTH), |own| (own, 1));
            let classes = self.ancestry(class).take(depth);
            let fields = classes
                .filter_map(|it| declared_fields(memory, &jvm.structs, &jvm.methods, it).ok());
            fields.filter_map(|fields| fields.offset(name)).last()
        };
        let mut known = jvm.known_fields.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() == MAX_KNOWN_FIELDS {
            known.clear();
        }
        *known.entry((class, name)).or_insert_with(find)
    }

    pub fn value<T: Pod>(&self, object: u64, field: &'static str) -> Option<T> {
        self.memory.field(object, self.offset(self.class_of(object)?, field)?)
    }

    /// Follows a reference field. Returns `None` if it is null, missing or unreadable.
    pub fn reference(&self, object: u64, field: &'static str) -> Option<u64> {
        self.reference_at(object, self.offset(self.class_of(object)?, field)?)
    }

    pub(super) fn reference_at(&self, object: u64, offset: u32) -> Option<u64> {
        heap::reference(&self.memory, &self.jvm.layout.heap, object, offset).filter(|it| *it != 0)
    }

    pub fn length(&self, array: u64) -> Option<u32> {
        self.memory.field(array, self.jvm.layout.heap.array_length)
    }

    /// Returns an element of an array of references.
    pub fn element(&self, array: u64, index: u32) -> Option<u64> {
        let layout = &self.jvm.layout.heap;
        let bytes = if layout.references == heap::REFERENCES_NARROW { 4 } else { 8 };
        let place = array.wrapping_add(u64::from(index) * u64::from(bytes));
        self.reference_at(place, layout.array_data.next_multiple_of(bytes))
    }

    /// The object that holds a class's static fields.
    fn mirror(&self, class: u64) -> Option<u64> {
        const MIRROR: &str = "Klass::_java_mirror";
        let reference = self.member(class, MIRROR)?;
        if !self.jvm.structs.has_type(MIRROR, "OopHandle") {
            return Some(reference);
        }
        heap::wide_reference(&self.memory, &self.jvm.layout.heap, reference)
    }

    pub fn static_value<T: Pod>(&self, class: u64, field: &'static str) -> Option<T> {
        self.memory.field(self.mirror(class)?, self.offset(class, field)?)
    }

    pub fn static_reference(&self, class: u64, field: &'static str) -> Option<u64> {
        self.reference_at(self.mirror(class)?, self.offset(class, field)?)
    }

    /// Finds the class of this name that has the same loader as `sibling`. This is slow, since it
    /// reads the names of all of that loader's classes.
    pub fn class_beside(&self, sibling: u64, name: &str) -> Option<u64> {
        let loader = self.member(sibling, "Klass::_class_loader_data")?;
        let next = |class: &u64| self.member(*class, "Klass::_next_link").filter(|it| *it != 0);
        successors(self.member(loader, "ClassLoaderData::_klasses"), next)
            .take(MAX_BOOT_CLASSES)
            .find(|it| self.class_name(*it).as_deref() == Some(name))
    }
}
