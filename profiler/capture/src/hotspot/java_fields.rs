//! Where Java objects keep their fields, from class metadata.

use jprof_common::{
    arch::{NATIVE, Processor},
    heap::{self, REFERENCES_COLOURED, REFERENCES_NARROW, REFERENCES_PLAIN, REFERENCES_SHIFTED},
    layout::HeapLayout,
    memory::{Memory, slot},
};

use super::{
    LayoutError, MethodReader, compressed::Encoding, flags::Flags, forwarding,
    vm_structs::VmStructs,
};
use crate::target::process::Remote;

/// Where a field's name is.
#[derive(Clone, Copy)]
pub(super) enum Name {
    InPool(u16),
    /// An index in the VM's own symbols, for a field that the VM has added to the class.
    InVmSymbols(u16),
}

/// A field's name and offset.
type FieldEntry = (Name, u32);

/// The names and offsets of a class's own fields.
pub struct Fields(Vec<(String, u32)>);

impl Fields {
    pub fn offset(&self, name: &str) -> Option<u32> {
        self.0.iter().find(|field| field.0 == name).map(|field| field.1)
    }
}

pub fn heap_layout(
    memory: &Remote,
    structs: &VmStructs,
    flags: &Flags,
    methods: &MethodReader,
    threads: &[u64],
    version: u32,
) -> Result<HeapLayout, LayoutError> {
    let thread = class_fields(memory, structs, methods, "Thread")?;
    let string = class_fields(memory, structs, methods, "String")?;
    let find = |fields: &Fields, name: &str| {
        fields.offset(name).ok_or_else(|| LayoutError::Missing(format!("the Java field {name:?}")))
    };
    let narrow = |name: &str| {
        structs.address(&[
            &format!("CompressedOops::{name}"),
            &format!("CompressedOops::_narrow_oop.{name}"),
            &format!("Universe::_narrow_oop.{name}"),
        ])
    };
    let class_encoding = |name: &str| {
        let address = structs.address(&[
            &format!("CompressedKlassPointers::{name}"),
            &format!("CompressedKlassPointers::_narrow_klass.{name}"),
            &format!("Universe::_narrow_klass.{name}"),
        ]);
        address.unwrap_or(0)
    };
    // This flag came with ZGC's generational mode, and went when that became the only mode.
    let is_generational = flags.value(memory, "ZGenerational").unwrap_or(version > 21);
    let is_zgc = flags.is_set(memory, "UseZGC");
    let forwarding = is_zgc.then(|| forwarding::layout(memory, structs, is_generational));
    // The length follows the mark word and the class pointer, if that is not in the mark word.
    let array_length = if flags.is_set(memory, "UseCompactObjectHeaders") {
        8
    } else if flags.value(memory, "UseCompressedClassPointers") != Some(false) {
        // This flag went in JDK 27, and class pointers are always compressed from then on.
        12
    } else {
        16
    };
    let mut layout = HeapLayout {
        narrow_base: memory.get(narrow("_base")?).unwrap_or(0),
        class_base: memory.get(class_encoding("_base")).unwrap_or(0),
        class_shift: memory.get::<u32>(class_encoding("_shift")).unwrap_or(0).into(),
        narrow_shift: memory.get(narrow("_shift")?).unwrap_or(0),
        references: if flags.is_set(memory, "UseCompressedOops") {
            REFERENCES_NARROW
        } else if is_zgc && is_generational {
            if NATIVE.processor == Processor::X86_64 {
                REFERENCES_COLOURED
            } else {
                REFERENCES_SHIFTED
            }
        } else {
            REFERENCES_PLAIN
        },
        thread_object: structs.offset(&["JavaThread::_threadObj"])?,
        thread_object_is_handle: structs.has_type("JavaThread::_threadObj", "OopHandle").into(),
        thread_back_pointer: find(&thread, "eetop")?,
        thread_name: find(&thread, "name")?,
        string_value: find(&string, "value")?,
        string_coder: find(&string, "coder").unwrap_or(0),
        array_length,
        array_data: array_length + 4,
        forwarding: forwarding.flatten().unwrap_or_default(),
    };
    if array_length == 16 {
        layout.array_data = wide_array_data(memory, structs, &layout, threads)?;
    }
    Ok(layout)
}

/// Returns the offset of an array's data where class pointers are not compressed. Only some JDKs
/// add padding after the length there, so this asks the class of a real array.
fn wide_array_data(
    memory: &Remote,
    structs: &VmStructs,
    layout: &HeapLayout,
    threads: &[u64],
) -> Result<u32, LayoutError> {
    let layout_helper = structs.offset(&["Klass::_layout_helper"])?;
    let header_size = |thread: &u64| {
        let object = heap::thread_object(memory, layout, *thread)?;
        let name = heap::reference(memory, layout, object, layout.thread_name)?;
        let array = heap::reference(memory, layout, name, layout.string_value)?;
        Some(memory.field::<u32>(memory.field(array, 8)?, layout_helper)? >> 16 & 0xff)
    };
    let size = threads.iter().filter_map(header_size).find(|size| matches!(size, 20 | 24));
    size.ok_or(LayoutError::NotReady("main thread"))
}

/// Returns the fields of a well-known class in `java.lang`, given its simple name.
pub fn class_fields(
    memory: &Remote,
    structs: &VmStructs,
    methods: &MethodReader,
    class: &str,
) -> Result<Fields, LayoutError> {
    let class = memory.get(well_known_class(structs, class)?).filter(|class| *class != 0);
    declared_fields(memory, structs, methods, class.ok_or(LayoutError::NotReady("classes"))?)
}

/// Returns the address of the VM's pointer to a well-known class, given its simple name.
pub fn well_known_class(structs: &VmStructs, class: &str) -> Result<u64, LayoutError> {
    structs.address(&[
        &format!("vmClasses::_klasses[static_cast<int>(vmClassID::{class}_klass_knum)]"),
        &format!("SystemDictionary::_well_known_klasses[SystemDictionary::{class}_klass_knum]"),
    ])
}

pub fn declared_fields(
    memory: &Remote,
    structs: &VmStructs,
    methods: &MethodReader,
    class: u64,
) -> Result<Fields, LayoutError> {
    let pool = memory.field(class, structs.offset(&["InstanceKlass::_constants"])?);
    let array = |field: &str, element_bytes: u64| {
        let array = memory.field(class, structs.offset(&[field]).ok()?)?;
        let length = memory.get::<u32>(array)?;
        memory.bytes(array.wrapping_add(4), u64::from(length) * element_bytes)
    };
    let entries = match array("InstanceKlass::_fieldinfo_stream", 1) {
        Some(stream) => Some(streamed_fields(&stream, flags_with_a_number(structs)?)),
        None => array("InstanceKlass::_fields", 2).map(|table| tabled_fields(&table)),
    };
    let (pool, entries) = pool.zip(entries).ok_or(LayoutError::Implausible("table of fields"))?;
    let text = |name| match name {
        Name::InPool(index) => methods.pool_text(memory, pool, index),
        Name::InVmSymbols(index) => {
            let symbols = structs.address(&["Symbol::_vm_symbols[0]"]).ok()?;
            methods.symbol(memory, memory.get(slot(symbols, index.into()))?)
        }
    };
    let named = |(name, offset): FieldEntry| Some((text(name)?, offset));
    Ok(Fields(entries.into_iter().take(MAX_FIELDS).filter_map(named).collect()))
}

/// Only this many fields of a class are read. `Thread` has about thirty.
const MAX_FIELDS: usize = 256;

/// Decodes the fields of a class before JDK 21. Each field has six shorts, and the last two hold
/// its offset above a tag of two bits.
pub(super) fn tabled_fields(table: &[u8]) -> Vec<FieldEntry> {
    let entry = |bytes: &[u8; 12]| {
        let [_, _, name_low, name_high, _, _, _, _, packed @ ..] = *bytes;
        (Name::InPool(u16::from_le_bytes([name_low, name_high])), u32::from_le_bytes(packed) >> 2)
    };
    table.as_chunks().0.iter().map(entry).collect()
}

/// Returns the mask of the flags that each add a number to a field's entry. JDK 28 moved these
/// flags, and added `flat` and `null_marker`.
fn flags_with_a_number(structs: &VmStructs) -> Result<u32, LayoutError> {
    let flag = |name: &str| {
        let bit = structs.constant(&[&format!("FieldInfo::FieldFlags::_ff_{name}")])?;
        Ok::<_, LayoutError>(1u32.unbounded_shl(bit as u32))
    };
    let later = flag("flat").unwrap_or(0) | flag("null_marker").unwrap_or(0);
    Ok(flag("initialized")? | flag("generic")? | flag("contended")? | later)
}

/// Decodes the fields of a class from JDK 21. The stream has two counts, then five numbers for each
/// field, and one more number for each of its flags that is in `flags_with_a_number`.
pub(super) fn streamed_fields(bytes: &[u8], flags_with_a_number: u32) -> Vec<FieldEntry> {
    let mut stream = Encoding::of_version(21).stream(bytes);
    let (Some(declared), Some(injected)) = (stream.unsigned(), stream.unsigned()) else {
        return Vec::new();
    };
    let entries = (0..declared.saturating_add(injected)).map_while(|index| {
        let [name, _signature, offset, _access, flags] = [(); 5].map(|()| stream.unsigned());
        for _ in 0..(flags? & flags_with_a_number).count_ones() {
            stream.unsigned()?;
        }
        let place = if index < declared { Name::InPool } else { Name::InVmSymbols };
        Some((place(name? as u16), offset?))
    });
    entries.collect()
}
