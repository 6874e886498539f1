//! The `gHotSpotVM*` tables: the offset, size and address of what HotSpot exports.

use foldhash::HashMap;
use jprof_common::memory::Memory;

use super::LayoutError;
use crate::target::process::Remote;

/// Real tables have about a thousand entries.
const MAX_ENTRIES: u64 = 10_000;
const MAX_OFFSET: u64 = 1 << 16;

#[derive(Clone)]
struct Field {
    type_name: String,
    /// The field's offset, or its address if it is static.
    position: u64,
}

/// An integer field, whose width differs between JDKs.
#[derive(Clone, Copy, Debug)]
pub struct IntField {
    pub offset: u32,
    pub bytes: u32,
    pub is_signed: bool,
}

impl IntField {
    /// Takes the field from a copy of its structure.
    pub fn of(&self, structure: &[u8]) -> Option<i64> {
        let bytes = structure.get(self.offset as usize..)?.get(..self.bytes as usize)?;
        let is_negative = self.is_signed && bytes.last()? & 0x80 != 0;
        let mut wide = [if is_negative { 0xff } else { 0 }; 8];
        wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(i64::from_le_bytes(wide))
    }
}

/// Fields are named `Type::field`. Lookups take the names that a field has had, newest first.
pub struct VmStructs {
    fields: HashMap<String, Field>,
    /// Each type's size, and whether it is unsigned.
    types: HashMap<String, (u64, bool)>,
    constants: HashMap<String, u64>,
}

impl VmStructs {
    pub fn read(
        memory: &Remote,
        symbol: impl Fn(&str) -> Option<u64>,
    ) -> Result<Self, LayoutError> {
        let memory = memory.cached();
        let variable = |name: &str| {
            let name = format!("gHotSpotVM{name}");
            let address = symbol(&name).ok_or(LayoutError::Missing(name))?;
            memory.get::<u64>(address).ok_or(LayoutError::NotReady("libjvm.so"))
        };
        let entries = |table: &str, entry: &str| {
            let (start, stride) =
                (variable(table)?, variable(&format!("{entry}EntryArrayStride"))?);
            // The stride is set by the library's initialisers.
            if start == 0 || stride == 0 {
                return Err(LayoutError::NotReady("tables"));
            }
            Ok((0..MAX_ENTRIES).map(move |index| start.wrapping_add(index.wrapping_mul(stride))))
        };
        let column = |name: &str| variable(&format!("{name}Offset")).map(|offset| offset as u32);
        let text = |entry: u64, column: u32| memory.c_string(memory.field(entry, column)?);

        let rows = entries("Structs", "Struct")?;
        let [owner, name, type_name, is_static, offset, address] =
            ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"]
                .map(|name| column(&format!("StructEntry{name}")));
        let (owner, name, type_name) = (owner?, name?, type_name?);
        let (is_static, offset, address) = (is_static?, offset?, address?);
        let fields = rows.map_while(|entry| {
            let key = format!("{}::{}", text(entry, owner)?, text(entry, name)?);
            let is_static = memory.field::<u32>(entry, is_static)? != 0;
            let position = memory.field(entry, if is_static { address } else { offset })?;
            Some((key, Field { type_name: text(entry, type_name).unwrap_or_default(), position }))
        });
        let fields = fields.collect();

        let rows = entries("Types", "Type")?;
        let (name, size) = (column("TypeEntryTypeName")?, column("TypeEntrySize")?);
        let is_unsigned = column("TypeEntryIsUnsigned")?;
        let types = rows.map_while(|entry| {
            let is_unsigned = memory.field::<u32>(entry, is_unsigned)? != 0;
            Some((text(entry, name)?, (memory.field(entry, size)?, is_unsigned)))
        });
        let types = types.collect();

        let constants = |kind: &str, mask: u64| {
            let (name, value) = (
                column(&format!("{kind}ConstantEntryName"))?,
                column(&format!("{kind}ConstantEntryValue"))?,
            );
            let rows = entries(&format!("{kind}Constants"), &format!("{kind}Constant"))?;
            let constant =
                |entry| Some((text(entry, name)?, memory.field::<u64>(entry, value)? & mask));
            Ok::<_, LayoutError>(Vec::from_iter(rows.map_while(constant)))
        };
        let constants = [constants("Int", u32::MAX.into()), constants("Long", u64::MAX)];
        Ok(Self { fields, types, constants: constants.into_iter().flatten().flatten().collect() })
    }

    /// Makes tables for a fake JVM, from the offsets of fields and the sizes of types.
    #[cfg(test)]
    pub fn fake(offsets: &[(&str, u64)], sizes: &[(&str, u64)]) -> Self {
        let field = |position| Field { type_name: "int16_t".into(), position };
        Self {
            fields: offsets.iter().map(|&(name, offset)| (name.into(), field(offset))).collect(),
            types: sizes.iter().map(|&(name, size)| (name.into(), (size, false))).collect(),
            constants: HashMap::default(),
        }
    }

    /// Returns a copy with only the fields and constants whose names have one of these prefixes.
    /// The whole tables are too large to keep.
    pub fn part(&self, prefixes: &[&str]) -> Self {
        fn kept<T: Clone>(all: &HashMap<String, T>, prefixes: &[&str]) -> HashMap<String, T> {
            let kept =
                all.iter().filter(|(name, _)| prefixes.iter().any(|it| name.starts_with(it)));
            kept.map(|(name, value)| (name.clone(), value.clone())).collect()
        }
        let (fields, constants) = (kept(&self.fields, prefixes), kept(&self.constants, prefixes));
        Self { fields, types: HashMap::default(), constants }
    }

    fn field(&self, names: &[&str]) -> Result<&Field, LayoutError> {
        let found = names.iter().find_map(|name| self.fields.get(*name));
        found.ok_or_else(|| LayoutError::Missing(names.join(" or ")))
    }

    pub fn has(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    pub fn has_type(&self, name: &str, type_name: &str) -> bool {
        self.fields.get(name).is_some_and(|field| field.type_name == type_name)
    }

    pub fn offset(&self, names: &[&str]) -> Result<u32, LayoutError> {
        plausible(self.field(names)?.position)
    }

    /// The address of a static field.
    pub fn address(&self, names: &[&str]) -> Result<u64, LayoutError> {
        Ok(self.field(names)?.position)
    }

    /// The value of a static pointer, which is null until the JVM has set `what` up.
    pub fn pointer(
        &self,
        memory: &Remote,
        names: &[&str],
        what: &'static str,
    ) -> Result<u64, LayoutError> {
        let pointer = memory.get(self.address(names)?).filter(|pointer| *pointer != 0);
        pointer.ok_or(LayoutError::NotReady(what))
    }

    pub fn constant(&self, names: &[&str]) -> Result<u64, LayoutError> {
        let found = names.iter().find_map(|name| self.constants.get(*name));
        found.copied().ok_or_else(|| LayoutError::Missing(names.join(" or ")))
    }

    pub fn size(&self, names: &[&str]) -> Result<u32, LayoutError> {
        let found = names.iter().find_map(|name| self.types.get(*name));
        plausible(found.ok_or_else(|| LayoutError::Missing(names.join(" or ")))?.0)
    }

    pub fn int(&self, names: &[&str]) -> Result<IntField, LayoutError> {
        let field = self.field(names)?;
        let type_name =
            field.type_name.trim_start_matches("volatile ").trim_start_matches("const ");
        let (bytes, is_unsigned) = match self.types.get(type_name) {
            Some(known) => *known,
            // HotSpot's table of types leaves this type out.
            None if type_name == "int16_t" => (2, false),
            None => return Err(LayoutError::Missing(format!("the type {type_name:?}"))),
        };
        Ok(IntField {
            offset: plausible(field.position)?,
            bytes: bytes as u32,
            is_signed: !is_unsigned,
        })
    }
}

fn plausible(offset: u64) -> Result<u32, LayoutError> {
    if offset < MAX_OFFSET {
        Ok(offset as u32)
    } else {
        Err(LayoutError::Implausible("table of offsets"))
    }
}
