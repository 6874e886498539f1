//! What a fake JVM has outside its heap: classes, the counters of collections, and the tables that
//! describe both.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use jprof_common::layout::{CollectionLayout, JvmLayout};

use super::{memory::FakeMemory, mode::Mode};
use crate::{
    hotspot::{
        BlobReader, DeoptimizationReader, InlineAllocation, Inlining, Jvm, MethodReader, StubList,
        compressed::Encoding, objects::KnownFields, pauses::PauseNames, vm_structs::VmStructs,
    },
    target::process::Remote,
};

pub const OBJECT: &str = "java/lang/Object";
pub const STRING: &str = "java/lang/String";
const VERSION: u32 = 17;
const SUBCLASS: u64 = 16;
const OWN_PLACE: u64 = 64;
/// The offset of a class's list of its ancestors, which begins with `Object` and ends with itself.
const ANCESTORS: u64 = 72;
const MAX_ANCESTORS: usize = 8;
const SYMBOL_BODY: u64 = 2;
const OFFSETS: [(&str, u64); 11] = [
    ("Klass::_name", 0),
    ("Klass::_super", 8),
    ("Klass::_subklass", SUBCLASS),
    ("Klass::_next_sibling", 24),
    ("Klass::_class_loader_data", 32),
    ("Klass::_java_mirror", 40),
    ("InstanceKlass::_constants", 48),
    ("InstanceKlass::_fields", 56),
    ("Klass::_super_check_offset", OWN_PLACE),
    ("Symbol::_length", 0),
    ("Symbol::_body", SYMBOL_BODY),
];
/// A [`Jvm`] cannot be made without these fields, although a fake JVM has no code to read.
const CODE_FIELDS: &str = "CodeBlob::_name CodeBlob::_code_offset CodeBlob::_data_offset
    CodeBlob::_frame_complete_offset CodeBlob::_oop_maps OopMapSet::_om_count nmethod::_method
    nmethod::_comp_level nmethod::_entry_point nmethod::_verified_entry_point
    nmethod::_osr_entry_point nmethod::_exception_offset nmethod::_deopt_handler_offset
    nmethod::_stub_offset nmethod::_scopes_pcs_offset nmethod::_dependencies_offset
    nmethod::_scopes_data_offset nmethod::_metadata_offset ConstMethod::_constMethod_size
    ConstMethod::_flags ConstMethod::_signature_index InstanceKlass::_source_file_name_index";

#[derive(Clone, Copy)]
pub struct Field {
    /// The offset in an object, or in the class's mirror for a static field.
    pub offset: u64,
    pub size: u64,
    pub is_reference: bool,
    /// The `Symbol` with the field's name. It is zero for an element of an array.
    symbol: u64,
}

impl Field {
    pub fn reference(offset: u64, size: u64) -> Self {
        Self { offset, size, is_reference: true, symbol: 0 }
    }
}

pub struct Class {
    pub name: String,
    pub address: u64,
    /// The object that holds the static fields.
    pub mirror: u64,
    /// The size of an instance.
    pub size: u64,
    /// The fields that the class declares or inherits.
    pub fields: HashMap<String, Field>,
}

impl Class {
    pub fn field(&self, name: &str) -> Field {
        *self.fields.get(name).unwrap_or_else(|| panic!("{} has no field {name}", self.name))
    }
}

pub struct Metadata {
    mode: Mode,
    memory: FakeMemory,
    classes: RefCell<HashMap<String, Rc<Class>>>,
    loader: Cell<u64>,
    collection: CollectionLayout,
}

impl Metadata {
    pub fn new(mode: Mode, memory: FakeMemory) -> Self {
        let counter = || memory.allocate(8);
        let count = counter();
        let collection = CollectionLayout {
            is_active: counter(),
            count,
            epoch_count: count,
            full_times: [counter(), counter()],
        };
        Self { mode, memory, classes: RefCell::default(), loader: Cell::new(1), collection }
    }

    pub fn class(&self, name: &str) -> Rc<Class> {
        self.classes.borrow().get(name).unwrap_or_else(|| panic!("{name} is not loaded")).clone()
    }

    pub fn use_new_loader(&self) {
        self.loader.set(self.loader.get() + 1);
    }

    pub fn define(&self, parent: Option<&str>, name: &str, declarations: &[&str]) {
        let memory = &self.memory;
        let parent = parent.map(|parent| self.class(parent));
        let mut fields = parent.as_ref().map_or_else(HashMap::new, |it| it.fields.clone());
        let mut size = parent.as_ref().map_or(self.mode.header_bytes, |it| it.size);
        let mut mirror_size = self.mode.header_bytes;
        // The constant pool has no entry 0. The table has the form of JDK 20 and earlier.
        let mut pool = vec![0];
        let mut table = (6 * declarations.len() as u32).to_le_bytes().to_vec();
        for declaration in declarations {
            let words: Vec<&str> = declaration.split(' ').collect();
            let (field_name, modifiers) = words.split_last().unwrap();
            let end = if modifiers.contains(&"static") { &mut mirror_size } else { &mut size };
            let field = self.lay_out(field_name, modifiers, end);
            let entry = [0, pool.len() as u16, 0, 0, (field.offset << 2) as u16, 0];
            table.extend(bytemuck::bytes_of(&entry));
            pool.push(field.symbol);
            fields.insert(field_name.to_string(), field);
        }
        let mirror = memory.allocate(mirror_size);
        let parent = parent.map(|it| it.address);
        let own_place = parent.map_or(ANCESTORS, |it| memory.word(it + OWN_PLACE) + 8);
        // These words are in the order of `OFFSETS`.
        let address = memory.add(bytemuck::bytes_of(&[
            self.symbol(name),
            parent.unwrap_or(0),
            0,
            parent.map_or(0, |parent| memory.word(parent + SUBCLASS)),
            self.loader.get(),
            mirror,
            memory.add(bytemuck::cast_slice::<u64, u8>(&pool)),
            memory.add(&table),
            own_place,
        ]));
        let ancestors = memory.allocate(8 * MAX_ANCESTORS as u64);
        if let Some(parent) = parent {
            memory.write(ancestors, &memory.bytes(parent + ANCESTORS, own_place - ANCESTORS));
        }
        memory.write_word(address + own_place, address);
        if let Some(parent) = parent {
            memory.write_word(parent + SUBCLASS, address);
        }
        let class = Class { name: name.into(), address, mirror, size, fields };
        self.classes.borrow_mut().insert(name.into(), class.into());
    }

    /// Places a field at the first aligned offset from `end`, and moves `end` past it.
    fn lay_out(&self, name: &str, modifiers: &[&str], end: &mut u64) -> Field {
        let primitive_size = match modifiers.last().copied() {
            Some("byte") => Some(1),
            Some("int") => Some(4),
            Some("long") => Some(8),
            Some("static") | None => None,
            Some(other) => panic!("{other} is no type of field"),
        };
        let size = primitive_size.unwrap_or(self.mode.reference_bytes());
        let offset = end.next_multiple_of(size);
        *end = offset + size;
        Field { offset, size, is_reference: primitive_size.is_none(), symbol: self.symbol(name) }
    }

    fn symbol(&self, text: &str) -> u64 {
        self.memory.add(&[&(text.len() as u16).to_le_bytes(), text.as_bytes()].concat())
    }

    pub fn rename(&self, field: Field) {
        self.memory.write(field.symbol + SYMBOL_BODY, b"_");
    }

    pub fn begin_full_collection(&self) {
        let CollectionLayout { is_active, count, full_times: [began, _], .. } = self.collection;
        let number = self.memory.word(count) + 1;
        self.memory.write_word(count, number);
        self.memory.write_word(began, number);
        self.memory.write_word(is_active, 1);
    }

    pub fn end_collection(&self) {
        let CollectionLayout { is_active, full_times: [began, ended], .. } = self.collection;
        self.memory.write_word(ended, self.memory.word(began));
        self.memory.write_word(is_active, 0);
    }

    pub fn attach(&self) -> Jvm {
        let unused = CODE_FIELDS.split_whitespace().map(|name| (name, 0));
        let offsets: Vec<_> = OFFSETS.into_iter().chain(unused).collect();
        let structs = VmStructs::fake(&offsets, &[("ConstantPool", 0), ("nmethod", 0)]);
        let encoding = Encoding::of_version(VERSION);
        let mut layout = JvmLayout {
            id: 1,
            heap: self.mode.heap_layout(),
            collection: self.collection,
            ..JvmLayout::default()
        };
        let coder = self.class(STRING).fields.get("coder").map(|field| field.offset);
        layout.heap.string_coder = coder.unwrap_or(0) as u32;
        // Zero would mean that the heap cannot be read.
        layout.heap.thread_object = 8;
        layout.heap.thread_back_pointer =
            self.class("java/lang/Thread").field("eetop").offset as u32;
        Jvm {
            memory: Remote::new(self.memory.clone()),
            version: VERSION,
            inlining: Inlining::AtSafepoints,
            remaps_lazily: false,
            moves_concurrently: self.mode.moves_concurrently,
            blobs: BlobReader::new(&structs, &layout, encoding).unwrap(),
            methods: MethodReader::new(&structs, layout.method, encoding, None).unwrap(),
            deoptimizations: DeoptimizationReader::default(),
            codelets: Vec::new(),
            stubs: StubList::new(None, VERSION),
            limitations: Vec::new(),
            pauses: PauseNames::default(),
            generations: Err("a fake JVM has no generations".into()),
            inline_allocation: InlineAllocation::None,
            object_class: self.class(OBJECT).address,
            dependencies_mark: None,
            virtual_thread_class: None,
            known_fields: KnownFields::default(),
            structs,
            layout,
        }
    }
}
