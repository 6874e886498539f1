//! Reads any Java object's fields by their names.

use std::{cell::RefCell, collections::HashMap, iter::successors};

use bytemuck::Pod;
use jprof_common::{heap, memory::Memory};

use super::{Attached, LayoutError, java_fields::declared_fields};

const MAX_CLASS_DEPTH: usize = 64;
/// A compact header keeps the class in the mark word's top bits.
const COMPACT_CLASS_SHIFT: u32 = 42;
const CLASS_POINTER_OFFSET: u32 = 8;

#[derive(Clone, Copy)]
enum ClassPointer {
    Wide,
    Narrow,
    InMarkWord,
}

pub struct Objects<'a> {
    attached: &'a Attached,
    class_pointer: ClassPointer,
    class_base: u64,
    class_shift: u32,
    super_class: u32,
    /// Where a `java.lang.Class` keeps the class that it stands for.
    mirrored_class: u32,
    offsets: RefCell<HashMap<(u64, &'static str), Option<u32>>>,
}

impl<'a> Objects<'a> {
    pub fn new(attached: &'a Attached) -> Result<Self, LayoutError> {
        let Attached { jvm, structs, .. } = attached;
        let encoding = |name: &str| {
            structs.address(&[
                &format!("CompressedKlassPointers::{name}"),
                &format!("CompressedKlassPointers::_narrow_klass.{name}"),
                &format!("Universe::_narrow_klass.{name}"),
            ])
        };
        let mirrored_class = structs.address(&["java_lang_Class::_klass_offset"])?;
        Ok(Self {
            attached,
            class_pointer: match jvm.layout.heap.array_length {
                8 => ClassPointer::InMarkWord,
                12 => ClassPointer::Narrow,
                _ => ClassPointer::Wide,
            },
            class_base: jvm.memory.get(encoding("_base")?).unwrap_or(0),
            class_shift: jvm.memory.get(encoding("_shift")?).unwrap_or(0),
            super_class: structs.offset(&["Klass::_super"])?,
            mirrored_class: jvm.memory.get(mirrored_class).unwrap_or(0),
            offsets: RefCell::default(),
        })
    }

    fn class_of(&self, object: u64) -> Option<u64> {
        let memory = &self.attached.jvm.memory;
        let narrow = match self.class_pointer {
            ClassPointer::Wide => return memory.field(object, CLASS_POINTER_OFFSET),
            ClassPointer::Narrow => memory.field::<u32>(object, CLASS_POINTER_OFFSET)?.into(),
            ClassPointer::InMarkWord => memory.get::<u64>(object)? >> COMPACT_CLASS_SHIFT,
        };
        (narrow != 0).then(|| self.class_base.wrapping_add(narrow.wrapping_shl(self.class_shift)))
    }

    /// As jstack says it: `java.lang.Object`, or `java.lang.Class for a.B`.
    pub fn describe(&self, object: u64) -> Option<String> {
        let jvm = &self.attached.jvm;
        let name = |class| Some(jvm.methods.class_name(&jvm.memory, class)?.replace('/', "."));
        let own = name(self.class_of(object)?)?;
        let mirrored =
            jvm.memory.field(object, self.mirrored_class).filter(|_| own == "java.lang.Class");
        Some(match mirrored.and_then(name) {
            Some(mirrored) => format!("{own} for {mirrored}"),
            None => own,
        })
    }

    /// The field of the class nearest to `Object` wins, so that no subclass can hide the JDK's.
    fn offset(&self, object: u64, name: &'static str) -> Option<u32> {
        let Attached { jvm, structs, .. } = self.attached;
        let class = self.class_of(object)?;
        let find = || {
            let parent =
                |class: &u64| jvm.memory.field(*class, self.super_class).filter(|it| *it != 0);
            let classes = successors(Some(class), parent).take(MAX_CLASS_DEPTH);
            let fields = classes
                .filter_map(|it| declared_fields(&jvm.memory, structs, &jvm.methods, it).ok());
            fields.filter_map(|fields| fields.offset(name)).last()
        };
        *self.offsets.borrow_mut().entry((class, name)).or_insert_with(find)
    }

    pub fn value<T: Pod>(&self, object: u64, field: &'static str) -> Option<T> {
        self.attached.jvm.memory.field(object, self.offset(object, field)?)
    }

    /// `None` for null, too.
    pub fn reference(&self, object: u64, field: &'static str) -> Option<u64> {
        let jvm = &self.attached.jvm;
        heap::reference(&jvm.memory, &jvm.layout.heap, object, self.offset(object, field)?)
            .filter(|reference| *reference != 0)
    }

    /// Follows a reference that the VM keeps outside the heap, which is never compressed.
    pub fn root(&self, address: u64) -> Option<u64> {
        let jvm = &self.attached.jvm;
        let mut layout = jvm.layout.heap;
        if layout.references == heap::REFERENCES_NARROW {
            layout.references = heap::REFERENCES_PLAIN;
        }
        heap::reference(&jvm.memory, &layout, address, 0).filter(|reference| *reference != 0)
    }
}
