//! All that a source of requests can see of a JVM: classes, fields, statics and the objects that
//! they lead to. A class is the address of its `Klass`, and an object is its address in the heap.

use bytemuck::Pod;
use jprof_common::{layout::JvmLayout, memory::Memory};

use crate::hotspot::{Jvm, classes::ClassWatch, objects::Objects};

/// A garbage collection kept the heap from being read. The caller tries again later.
pub struct Collecting;

/// The classes of a JVM. Names have slashes between their packages, as in `java/util/HashMap`.
pub struct JvmView<'a> {
    objects: Objects<'a>,
    classes: &'a ClassWatch,
}

impl<'a> JvmView<'a> {
    pub(super) fn new(jvm: &'a Jvm, classes: &'a ClassWatch) -> Self {
        Self { objects: Objects::new(jvm), classes }
    }

    pub fn layout(&self) -> &JvmLayout {
        &self.objects.jvm.layout
    }

    /// Whether the collector moves objects while the program runs.
    pub fn moves_concurrently(&self) -> bool {
        self.objects.jvm.moves_concurrently
    }

    /// Returns the newest class of this name. Some source must have said that it needs the class.
    pub fn class(&self, name: &str) -> Option<u64> {
        self.classes.get(name)
    }

    /// Returns each loader's copy of a class that some source needs, newest first.
    pub fn classes(&self, name: &str) -> Vec<u64> {
        self.classes.all(name)
    }

    /// Returns the newest class of this name that extends `parent` directly.
    pub fn subclass(&self, parent: u64, name: &str) -> Option<u64> {
        self.subclasses(parent, name).first().copied()
    }

    /// Returns all classes of this name that extend `parent` directly, newest first.
    pub fn subclasses(&self, parent: u64, name: &str) -> Vec<u64> {
        self.objects.subclasses_named(parent, name)
    }

    /// Returns the last class of `lineage`, in which each class extends the one before it, and the
    /// first extends `Object`.
    pub fn descendant(&self, lineage: &[&str]) -> Option<u64> {
        let (first, rest) = lineage.split_first()?;
        rest.iter().try_fold(self.class(first)?, |parent, name| self.subclass(parent, name))
    }

    /// Returns the needed classes whose names begin with `prefix`, newest first. The JVM makes up
    /// the end of a lambda's name.
    pub fn classes_starting_with(&self, prefix: &str) -> Vec<u64> {
        self.classes.starting_with(prefix)
    }

    pub fn have_same_loader(&self, classes: [u64; 2]) -> bool {
        self.objects.have_same_loader(classes)
    }

    /// Returns the offset of a field that `class` declares or inherits.
    pub fn offset(&self, class: u64, field: &'static str) -> Option<u32> {
        self.objects.offset(class, field)
    }

    /// Returns the offset at which the `Klass` of `class`, and that of each subclass, lists `class`
    /// among its ancestors. HotSpot has no such place for an interface or a very deep class.
    pub(super) fn ancestor_offset(&self, class: u64) -> Option<u32> {
        let offset = self.objects.member(class, "Klass::_super_check_offset")?;
        (self.objects.memory.field::<u64>(class, offset)? == class).then_some(offset)
    }

    /// Reads a static field of a primitive type.
    pub fn static_value<T: Pod>(&self, class: u64, field: &'static str) -> Option<T> {
        self.objects.static_value(class, field)
    }

    /// Calls `read` at a time when no collection can mislead it, and more than once if one begins
    /// meanwhile. The result must not hold an object's address, since the object can move.
    pub fn read_heap<T>(&self, read: impl Fn(&HeapView<'_>) -> T) -> Result<T, Collecting> {
        Objects::between_collections(self.objects.jvm, |objects| read(&HeapView(objects)))
            .ok_or(Collecting)
    }
}

/// The objects of a JVM, between two collections. A null reference is read as `None`.
pub struct HeapView<'a>(&'a Objects<'a>);

impl HeapView<'_> {
    pub fn static_reference(&self, class: u64, field: &'static str) -> Option<u64> {
        self.0.static_reference(class, field)
    }

    pub fn reference(&self, object: u64, field: &'static str) -> Option<u64> {
        self.0.reference(object, field)
    }

    /// Reads a field of a primitive type.
    pub fn value<T: Pod>(&self, object: u64, field: &'static str) -> Option<T> {
        self.0.value(object, field)
    }

    pub fn class_of(&self, object: u64) -> Option<u64> {
        self.0.class_of(object)
    }

    pub fn class_name_of(&self, object: u64) -> Option<String> {
        self.0.class_name(self.0.class_of(object)?)
    }

    /// Whether the object's class is `class` or extends it.
    pub fn is_kind_of(&self, object: u64, class: &str) -> bool {
        self.0.is_kind_of(object, class)
    }
}
