//! A JVM for unit tests, whose classes and objects are built by hand in an array of bytes.
//!
//! The classes have metadata in HotSpot's own form, so the code under test finds classes and fields
//! just as it does in a real JVM.
//!
//! ```text
//! let jvm = FakeJvm::new(Mode::USUAL);
//! jvm.class("shop/Order", &["customer", "long cents", "static CURRENT"]);
//! let order = jvm.object("shop/Order", &[("customer", jvm.string("Ada")), ("cents", 250)]);
//! let (thread, local) = (jvm.thread(), jvm.thread_local());
//! jvm.set_static("shop/Order", "CURRENT", local);
//! jvm.set_local(thread, local, order);
//! ```

mod jdk;
mod memory;
mod metadata;
mod mode;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use jprof_common::heap::{self, MOVED};

pub use self::mode::Mode;
use self::{
    memory::FakeMemory,
    metadata::{Class, Field, Metadata},
};
use super::Jvm;

pub const NULL: u64 = 0;

/// Objects are their addresses, and the value of any field is a `u64`. A class is known by its
/// name, which stands for the newest class that has it. A mistake in a name panics.
pub struct FakeJvm {
    mode: Mode,
    memory: FakeMemory,
    metadata: Metadata,
    /// The class and the size of each object.
    objects: RefCell<BTreeMap<u64, (Rc<Class>, u64)>>,
}

impl FakeJvm {
    /// Makes a JVM that has loaded only the JDK's classes for strings, threads and maps.
    pub fn new(mode: Mode) -> Self {
        let memory = FakeMemory::new();
        let metadata = Metadata::new(mode, memory.clone());
        let jvm = Self { mode, memory, metadata, objects: RefCell::default() };
        jvm.load_jdk();
        jvm
    }

    /// Returns what jprof would know of this JVM after attaching. It sees all later changes.
    pub fn attach(&self) -> Jvm {
        self.metadata.attach()
    }

    /// Loads a class that extends `Object`. A field is a reference unless its name comes after
    /// `byte`, `int` or `long`, and it can be `static`.
    pub fn class(&self, name: &str, fields: &[&str]) {
        self.subclass(metadata::OBJECT, name, fields);
    }

    pub fn subclass(&self, parent: &str, name: &str, fields: &[&str]) {
        self.metadata.define(Some(parent), name, fields);
    }

    /// Gives the classes that are loaded from here on a class loader of their own.
    pub fn use_new_loader(&self) {
        self.metadata.use_new_loader();
    }

    /// Changes the name under which jprof sees a field, as another release of a library might.
    pub fn rename_field(&self, class: &str, field: &str) {
        self.metadata.rename(self.metadata.class(class).field(field));
    }

    /// Makes an object. The fields that are not given are zero or null.
    pub fn object(&self, class: &str, fields: &[(&str, u64)]) -> u64 {
        let class = self.metadata.class(class);
        let object = self.allocate(class.size, class);
        fields.iter().for_each(|(field, value)| self.set(object, field, *value));
        object
    }

    pub fn get(&self, object: u64, field: &str) -> u64 {
        self.load(object, self.class_of(object).field(field))
    }

    pub fn set(&self, object: u64, field: &str, value: u64) {
        self.store(object, self.class_of(object).field(field), value);
    }

    pub fn set_static(&self, class: &str, field: &str, value: u64) {
        let class = self.metadata.class(class);
        self.store(class.mirror, class.field(field), value);
    }

    /// Makes an array of references.
    pub fn array(&self, elements: &[u64]) -> u64 {
        let size = self.element_at(elements.len()).offset;
        let array = self.allocate_array(jdk::OBJECT_ARRAY, elements.len(), size);
        elements.iter().enumerate().for_each(|(index, it)| self.set_element(array, index, *it));
        array
    }

    pub fn element(&self, array: u64, index: usize) -> u64 {
        self.load(array, self.element_at(index))
    }

    pub fn set_element(&self, array: u64, index: usize, value: u64) {
        self.store(array, self.element_at(index), value);
    }

    /// Returns all objects, oldest first.
    pub fn objects(&self) -> Vec<u64> {
        self.objects.borrow().keys().copied().collect()
    }

    /// Copies an object, and leaves the new address in the old copy's mark word, as a collector
    /// does. References still lead to the old copy. Returns the new address.
    pub fn move_object(&self, object: u64) -> u64 {
        let (class, size) = self.objects.borrow()[&object].clone();
        let copy = self.allocate(size, class);
        self.memory.write(copy, &self.memory.bytes(object, size));
        self.memory.write_word(object, copy | MOVED);
        copy
    }

    /// Puts an empty object of `class` in the place of another, as if the memory had been reused.
    pub fn overwrite(&self, object: u64, class: &str) {
        let size = self.objects.borrow()[&object].1;
        self.memory.write(object, &vec![0; size as usize]);
        self.memory.write(object, &self.mode.header(self.metadata.class(class).address));
    }

    /// Counts a collection, and stays in its pause until [`Self::end_collection`].
    pub fn begin_full_collection(&self) {
        self.metadata.begin_full_collection();
    }

    pub fn end_collection(&self) {
        self.metadata.end_collection();
    }

    fn class_of(&self, object: u64) -> Rc<Class> {
        self.objects.borrow()[&object].0.clone()
    }

    fn allocate(&self, size: u64, class: Rc<Class>) -> u64 {
        let object = self.memory.allocate(size);
        self.memory.write(object, &self.mode.header(class.address));
        self.objects.borrow_mut().insert(object, (class, size));
        object
    }

    fn allocate_array(&self, class: &str, length: usize, size: u64) -> u64 {
        let array = self.allocate(size, self.metadata.class(class));
        self.memory.write(array + self.mode.header_bytes, &(length as u32).to_le_bytes());
        array
    }

    fn element_at(&self, index: usize) -> Field {
        let size = self.mode.reference_bytes();
        Field::reference(self.mode.array_data().next_multiple_of(size) + index as u64 * size, size)
    }

    fn load(&self, object: u64, field: Field) -> u64 {
        let mut word = self.memory.bytes(object + field.offset, field.size);
        word.resize(8, 0);
        let value = bytemuck::pod_read_unaligned(&word);
        match field.is_reference {
            true => heap::object_of(&self.memory, &self.mode.heap_layout(), value),
            false => value,
        }
    }

    fn store(&self, object: u64, field: Field, value: u64) {
        let value = if field.is_reference { self.mode.reference_to(value) } else { value };
        self.memory.write(object + field.offset, &value.to_le_bytes()[..field.size as usize]);
    }
}
