//! Reads the names and the line numbers of a `Method*`.

use jprof_common::{
    layout::MethodLayout,
    memory::{Memory, slot},
    method::{self, MethodIdentity},
};

use super::{
    LayoutError,
    compressed::{Encoding, Stream},
    source_map::{Class, SourceMaps, is_kotlin},
    vm_structs::{IntField, VmStructs},
};
use crate::target::process::Remote;

const HAS_LINE_TABLE: i64 = 1;
/// An entry for every bytecode of the largest method, at its longest, fits in this.
const MAX_LINE_TABLE_BYTES: u64 = 1 << 19;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JavaMethod {
    /// The class's name as the JVM spells it, such as `java/util/HashMap`.
    pub class: String,
    pub name: String,
    pub source_file: Option<String>,
    pub is_native: bool,
    /// The first bytecode index of each line, and the line's number, in order of index.
    lines: Vec<(u16, u16)>,
}

impl JavaMethod {
    pub fn native(class: &str, name: &str, source_file: &str) -> Self {
        let (class, name, source_file) = (class.into(), name.into(), Some(source_file.into()));
        Self { class, name, source_file, is_native: true, lines: Vec::new() }
    }

    /// Returns the name as Java's stack traces spell it, such as `java.util.HashMap.get`.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.class.replace('/', ".").replace("+0x", "/0x"), self.name)
    }

    /// Estimates how many bytes this holds on the heap.
    pub fn size(&self) -> usize {
        self.class.len()
            + self.name.len()
            + self.source_file.as_ref().map_or(0, String::len)
            + size_of_val(&*self.lines)
    }

    /// Returns the line of a bytecode, or zero if the class file has no lines or that line is not
    /// in the method's own source file.
    pub fn line_at(&self, bytecode_index: u32) -> u32 {
        let after = self.lines.partition_point(|(start, _)| u32::from(*start) <= bytecode_index);
        self.lines[..after].last().map_or(0, |(_, line)| u32::from(*line))
    }
}

pub struct MethodReader {
    layout: MethodLayout,
    encoding: Encoding,
    words: IntField,
    flags: IntField,
    pool_size: u32,
    descriptor_index: u32,
    source_index: u32,
    source_index_is_in_pool: bool,
    symbol_length: u32,
    symbol_body: u32,
    /// Without source maps, Kotlin methods get no lines.
    source_maps: Option<SourceMaps>,
}

impl MethodReader {
    pub(super) fn new(
        structs: &VmStructs,
        layout: MethodLayout,
        encoding: Encoding,
        source_maps: Option<SourceMaps>,
    ) -> Result<Self, LayoutError> {
        const IN_POOL: &str = "ConstantPool::_source_file_name_index";
        Ok(Self {
            layout,
            encoding,
            words: structs.int(&["ConstMethod::_constMethod_size"])?,
            flags: structs.int(&["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            pool_size: structs.size(&["ConstantPool"])?,
            descriptor_index: structs.offset(&["ConstMethod::_signature_index"])?,
            source_index: structs.offset(&[IN_POOL, "InstanceKlass::_source_file_name_index"])?,
            source_index_is_in_pool: structs.has(IN_POOL),
            symbol_length: structs.offset(&["Symbol::_length"])?,
            symbol_body: structs.offset(&["Symbol::_body"])?,
            source_maps,
        })
    }

    /// Returns the identity of the method that is at this address, as the unwinder would compute
    /// it.
    pub fn identify(&self, memory: &Remote, method: u64) -> Option<MethodIdentity> {
        method::identify(memory, &self.layout, method, &mut bytemuck::Zeroable::zeroed())
    }

    /// Reads a method. Its class can be unloaded meanwhile, so check the method's identity
    /// afterwards.
    pub fn read(&self, memory: &Remote, method: u64) -> Option<JavaMethod> {
        let layout = &self.layout;
        let address = memory.field(method, layout.const_method)?;
        let header = memory.bytes(address, layout.bytecode.into())?;
        let unsigned = |offset, bytes| IntField { offset, bytes, is_signed: false }.of(&header);
        let pool = unsigned(layout.constants, 8)? as u64;
        let class = memory.field(pool, layout.pool_holder)?;
        let source_owner = if self.source_index_is_in_pool { pool } else { class };
        let source_index: u16 = memory.field(source_owner, self.source_index)?;

        let mut lines = Vec::new();
        if self.flags.of(&header)? & HAS_LINE_TABLE != 0 {
            let start = u64::from(layout.bytecode) + unsigned(layout.code_size, 2)? as u64;
            let length = (self.words.of(&header)? as u64).checked_mul(8)?.checked_sub(start)?;
            let table =
                memory.bytes(address.wrapping_add(start), length.min(MAX_LINE_TABLE_BYTES))?;
            lines = line_table(self.encoding.stream(&table));
        }
        let (name, source_file) =
            (self.class_name(memory, class)?, self.pool_text(memory, pool, source_index));
        if let Some(file) = source_file.as_ref().filter(|it| is_kotlin(it)) {
            let class = Class { address: class, pool, name: &name, file };
            match &self.source_maps {
                Some(maps) => maps.apply(self, memory, &class, &mut lines)?,
                None => lines.clear(),
            }
        }
        Some(JavaMethod {
            class: name,
            // An abstract method has no bytecode either, but it never has a frame.
            is_native: unsigned(layout.code_size, 2)? == 0,
            name: self.pool_text(memory, pool, unsigned(layout.name_index, 2)? as u16)?,
            source_file,
            lines,
        })
    }

    /// Returns a method's descriptor, such as `(I)V`. Check the method's identity afterwards.
    pub fn descriptor(&self, memory: &Remote, method: u64) -> Option<String> {
        let constant = memory.field(method, self.layout.const_method)?;
        let pool = memory.field(constant, self.layout.constants)?;
        self.pool_text(memory, pool, memory.field(constant, self.descriptor_index)?)
    }

    pub(super) fn class_name(&self, memory: &Remote, class: u64) -> Option<String> {
        self.symbol(memory, memory.field(class, self.layout.class_name)?)
    }

    /// Returns a class's name, or `None` if the name has more than `limit` bytes.
    pub(super) fn short_class_name(
        &self,
        memory: &Remote,
        class: u64,
        limit: u16,
    ) -> Option<String> {
        self.symbol_up_to(memory, memory.field(class, self.layout.class_name)?, limit)
    }

    pub(super) fn pool_text(&self, memory: &Remote, pool: u64, index: u16) -> Option<String> {
        self.symbol(memory, self.pool_symbol(memory, pool, index)?)
    }

    /// Whether a text in a constant pool begins with `start`. Only that much of the text is read.
    pub(super) fn pool_text_begins_with(
        &self,
        memory: &Remote,
        pool: u64,
        index: u16,
        start: &str,
    ) -> bool {
        let read = || {
            let symbol = self.pool_symbol(memory, pool, index)?;
            let length = start.len().min(memory.field::<u16>(symbol, self.symbol_length)?.into());
            memory.bytes(symbol.wrapping_add(self.symbol_body.into()), length as u64)
        };
        read().is_some_and(|bytes| bytes == start.as_bytes())
    }

    fn pool_symbol(&self, memory: &Remote, pool: u64, index: u16) -> Option<u64> {
        if index == 0 {
            return None;
        }
        // JDK 8 marks some entries in the lowest bit.
        Some(memory.field::<u64>(slot(pool, index.into()), self.pool_size)? & !1)
    }

    pub fn symbol(&self, memory: &Remote, symbol: u64) -> Option<String> {
        self.symbol_up_to(memory, symbol, u16::MAX)
    }

    fn symbol_up_to(&self, memory: &Remote, symbol: u64, limit: u16) -> Option<String> {
        let length = memory.field(symbol, self.symbol_length).filter(|it: &u16| *it <= limit)?;
        let bytes = memory.bytes(symbol.wrapping_add(self.symbol_body.into()), length.into())?;
        Some(simd_cesu8::mutf8::decode_lossy(&bytes).into_owned())
    }
}

pub(super) fn line_table(mut stream: Stream<'_>) -> Vec<(u16, u16)> {
    const END: u8 = 0;
    const WIDE: u8 = 0xff;
    let (mut index, mut line) = (0u16, 0u16);
    let entries = std::iter::from_fn(|| {
        let (index_step, line_step) = match stream.byte()? {
            END => return None,
            WIDE => (stream.signed()?, stream.signed()?),
            both => (i32::from(both >> 3), i32::from(both & 7)),
        };
        (index, line) =
            (index.wrapping_add(index_step as u16), line.wrapping_add(line_step as u16));
        Some((index, line))
    });
    let mut lines: Vec<_> = entries.collect();
    // Compilers other than javac write the entries in any order.
    lines.sort_by_key(|(index, _)| *index);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_until_the_next_begins() {
        // Line 40 at 1, line 42 at 5, line 39 at 9.
        let table = [0xff, 3, 81, 4 << 3 | 2, 0xff, 9, 6, 0, 0x55];
        let lines = line_table(Encoding::of_version(21).stream(&table));
        let method = JavaMethod {
            class: String::new(),
            name: String::new(),
            source_file: None,
            is_native: false,
            lines,
        };
        assert_eq!(
            [0, 4, 5, 8, 9, 900].map(|index| method.line_at(index)),
            [0, 40, 42, 42, 39, 39]
        );
    }
}
