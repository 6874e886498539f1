//! Follows fields by name through live objects, and reads the JDK's strings, lists and maps.

use std::{cell::RefCell, hash::BuildHasher, iter::successors, sync::Arc};

use bytemuck::Pod;
use foldhash::{HashMap, fast::FixedState};
use jprof_common::{context::collection_stage, heap, memory::Memory};
use jprof_model::request::MAX_TEXT_CHARACTERS;

use crate::hotspot::{Objects, decode_string};

/// Only this many elements of an array, or entries of a map, are read.
const MAX_ELEMENTS: u32 = 1 << 17;
/// A healthy map has a handful of entries in one bin.
const MAX_BIN_NODES: usize = 64;
/// Bounds the cache of names, since an object that has moved can seem to be of any class.
const MAX_CLASS_NAMES: usize = 4096;

/// The name of each class that has been met, by its `Klass*`.
#[derive(Default)]
pub struct ClassNames(RefCell<HashMap<u64, Option<Arc<str>>>>);

/// The objects of a JVM, between two collections. A null reference and a missing field are both
/// read as `None`.
pub struct Heap<'a> {
    objects: &'a Objects<'a>,
    names: &'a ClassNames,
}

impl<'a> Heap<'a> {
    pub fn new(objects: &'a Objects<'a>, names: &'a ClassNames) -> Self {
        Self { objects, names }
    }

    /// Returns the `java.lang.Thread` of a `JavaThread*`.
    pub fn thread(&self, address: u64) -> Option<u64> {
        let Objects { jvm, memory } = self.objects;
        Some(self.objects.newest_copy(heap::thread_object(memory, &jvm.layout.heap, address)?))
    }

    /// Returns the `Runnable` that a platform thread was made with, or else the thread itself.
    pub fn task_of(&self, thread: u64) -> u64 {
        // JDK 19 moved the field.
        let task = self.follow(thread, &["holder", "task"]).or_else(|| self.get(thread, "target"));
        task.unwrap_or(thread)
    }

    /// Returns a number that no other object has, and that this one keeps until the next collection.
    pub fn number_in_epoch(&self, object: u64) -> u64 {
        let Objects { jvm, memory } = self.objects;
        FixedState::default().hash_one((object, collection_stage(memory, &jvm.layout)))
    }

    pub fn get(&self, object: u64, field: &'static str) -> Option<u64> {
        Some(self.objects.newest_copy(self.objects.reference(object, field)?))
    }

    /// Follows each of the fields in turn.
    pub fn follow(&self, object: u64, fields: &[&'static str]) -> Option<u64> {
        fields.iter().try_fold(object, |object, field| self.get(object, field))
    }

    /// Follows the first of the fields that the object has, and that is not null.
    pub fn any_of(&self, object: u64, fields: &[&'static str]) -> Option<u64> {
        fields.iter().find_map(|field| self.get(object, field))
    }

    /// Reads a field of a primitive type.
    pub fn value<T: Pod>(&self, object: u64, field: &'static str) -> Option<T> {
        self.objects.value(object, field)
    }

    pub fn has_field(&self, object: u64, field: &'static str) -> bool {
        self.objects.class_of(object).and_then(|it| self.objects.offset(it, field)).is_some()
    }

    /// Returns the name of an object's class, with slashes between its packages.
    pub fn class_name(&self, object: u64) -> Option<Arc<str>> {
        let class = self.objects.class_of(object)?;
        let mut names = self.names.0.borrow_mut();
        if names.len() == MAX_CLASS_NAMES {
            names.clear();
        }
        names.entry(class).or_insert_with(|| self.objects.class_name(class).map(Arc::from)).clone()
    }

    /// Whether the object is of exactly this class.
    pub fn is(&self, object: u64, class: &str) -> bool {
        self.class_name(object).as_deref() == Some(class)
    }

    /// Reads a string, and cuts it at the length that a request's texts may have.
    pub fn text(&self, string: u64) -> Option<String> {
        let array = self.get(string, "value").filter(|_| self.is(string, "java/lang/String"))?;
        let length = self.objects.length(array)?;
        // JDK 8 has no coder, and its array is one of chars.
        let (bytes, is_utf16) = match self.value::<u8>(string, "coder") {
            Some(coder) => (length, coder != 0),
            None => (length.saturating_mul(2), true),
        };
        let most = (MAX_TEXT_CHARACTERS as u32) << u32::from(is_utf16);
        Some(decode_string(&self.bytes(array, 0, bytes.min(most))?, is_utf16))
    }

    /// Reads a field that holds a string.
    pub fn text_of(&self, object: u64, field: &'static str) -> Option<String> {
        self.text(self.get(object, field)?)
    }

    /// Reads `count` bytes of an array's data, from the byte `start` on.
    pub fn bytes(&self, array: u64, start: u32, count: u32) -> Option<Vec<u8>> {
        let data = u64::from(self.objects.jvm.layout.heap.array_data) + u64::from(start);
        self.objects.memory.bytes(array.wrapping_add(data), count.into())
    }

    pub fn element(&self, array: u64, index: u32) -> Option<u64> {
        let element = (index < self.objects.length(array)?).then_some(index);
        Some(self.objects.newest_copy(self.objects.element(array, element?)?))
    }

    /// Returns the elements of an array that are not null. A table can have thousands of empty
    /// slots, so this takes one read.
    pub fn elements(&self, array: u64) -> Option<Vec<u64>> {
        let Objects { jvm, memory } = self.objects;
        let layout = &jvm.layout.heap;
        let size: u32 = if layout.references == heap::REFERENCES_NARROW { 4 } else { 8 };
        let mut slots = vec![0; (self.objects.length(array)?.min(MAX_ELEMENTS) * size) as usize];
        memory.read(
            array.wrapping_add(layout.array_data.next_multiple_of(size).into()),
            &mut slots,
        )?;
        let references: Vec<u64> = match size {
            4 => slots.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it).into()).collect(),
            _ => slots.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        };
        let objects = references.into_iter().map(|it| heap::object_of(memory, layout, it));
        Some(objects.filter(|it| *it != 0).map(|it| self.objects.newest_copy(it)).collect())
    }

    /// Returns the members of an `ArrayList`.
    pub fn list(&self, list: u64) -> Option<Vec<u64>> {
        self.elements(self.get(list, "elementData")?)
    }

    /// Returns the nodes of a `HashMap` or a `ConcurrentHashMap`. While the map grows, some can be
    /// missed.
    pub fn nodes(&self, map: u64) -> impl Iterator<Item = u64> {
        let bins = self.get(map, "table").and_then(|table| self.elements(table));
        bins.into_iter().flatten().flat_map(|bin| self.bin(bin)).take(MAX_ELEMENTS as usize)
    }

    fn bin(&self, bin: u64) -> impl Iterator<Item = u64> {
        // A bin that has become a tree still has a list.
        let head = self.get(bin, "first").unwrap_or(bin);
        successors(Some(head), |node| self.get(*node, "next")).take(MAX_BIN_NODES)
    }

    pub fn node_value(&self, node: u64) -> Option<u64> {
        self.any_of(node, &["val", "value"])
    }

    /// Looks a string up in a `HashMap` or a `ConcurrentHashMap`.
    pub fn look_up(&self, map: u64, key: &str) -> Option<u64> {
        let add = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        let hash = key.encode_utf16().fold(0, add);
        let table = self.get(map, "table")?;
        let index = (hash ^ hash >> 16) & self.objects.length(table)?.checked_sub(1)?;
        let has_key = |node: &u64| self.text_of(*node, "key").as_deref() == Some(key);
        self.node_value(self.bin(self.element(table, index)?).find(has_key)?)
    }

    /// Returns the objects that are attached to the keys of one of the JDK's selectors.
    pub fn attachments(&self, selector: u64) -> Option<Vec<u64>> {
        let keys = self.nodes(self.follow(selector, &["keys", "map"])?);
        Some(keys.filter_map(|node| self.follow(node, &["key", "attachment"])).collect())
    }

    /// Returns the port of the `InetSocketAddress` in a field.
    pub fn port(&self, object: u64, field: &'static str) -> Option<u16> {
        self.value::<i32>(self.follow(object, &[field, "holder"])?, "port")?.try_into().ok()
    }
}
