//! Reads the types that a chunk declares.

use foldhash::HashMap;

use super::encoding::{Decoder, METADATA_EVENT, Text};
use crate::formats::ReadError;

/// The limit for a chunk's metadata. The JDK's own takes about 100 KiB.
const MAX_BYTES: usize = 16 << 20;
const MAX_NAME_BYTES: usize = 1024;
pub const MAX_DEPTH: u32 = 16;
pub const TOO_DEEP: ReadError = ReadError::PastLimit("its types nest over 16 deep");

/// How a value is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Bytes(u8),
    Number,
    Text,
    Fields,
}

pub struct Type {
    pub id: u64,
    pub name: String,
    pub shape: Shape,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: String,
    pub type_id: u64,
    pub is_pooled: bool,
    pub is_array: bool,
    pub storage: Storage,
}

/// How one value of a field is stored. For the simple cases, this lets a reader skip the value
/// without looking up its type.
#[derive(Clone, Copy)]
pub enum Storage {
    Numbers(u32),
    Text,
    Other,
}

fn storage(field: &Field, types: &HashMap<u64, Type>) -> Storage {
    let shape = |field: &Field| match field.is_pooled {
        true => Some(Shape::Number),
        false => types.get(&field.type_id).map(|it| it.shape),
    };
    let is_number = |field: &Field| !field.is_array && shape(field) == Some(Shape::Number);
    match shape(field) {
        Some(Shape::Number) => Storage::Numbers(1),
        Some(Shape::Text) => Storage::Text,
        Some(Shape::Fields) => match &types[&field.type_id].fields {
            inner if (1..=16).contains(&inner.len()) && inner.iter().all(is_number) => {
                Storage::Numbers(inner.len() as u32)
            }
            _ => Storage::Other,
        },
        _ => Storage::Other,
    }
}

pub fn read(mut bytes: Decoder<'_>) -> Result<HashMap<u64, Type>, ReadError> {
    let (METADATA_EVENT, mut event) = bytes.event()? else {
        return Err(ReadError::damaged("its metadata is not where its header says"));
    };
    if event.0.len() > MAX_BYTES {
        return Err(ReadError::PastLimit("its metadata has over 16 MiB"));
    }
    // Skip the event's time, duration and id.
    (0..3).try_for_each(|_| event.number().map(drop))?;
    let mut reader = Reader { strings: Vec::new(), types: HashMap::default(), bytes_of_names: 0 };
    for _ in 0..event.count()? {
        reader.strings.push(if let Text::Here(text) = event.text()? {
            text.into_owned()
        } else {
            String::new()
        });
    }
    reader.node(&mut event, 0)?;
    let mut types = reader.types;
    let all = types.values().flat_map(|kind| &kind.fields);
    let storages = Vec::from_iter(all.map(|field| storage(field, &types)));
    for (field, storage) in types.values_mut().flat_map(|kind| &mut kind.fields).zip(storages) {
        field.storage = storage;
    }
    Ok(types)
}

struct Reader {
    strings: Vec<String>,
    types: HashMap<u64, Type>,
    bytes_of_names: usize,
}

impl Reader {
    fn string(&self, bytes: &mut Decoder<'_>) -> Result<&str, ReadError> {
        let text = self.strings.get(bytes.number()? as usize);
        let text =
            text.ok_or_else(|| ReadError::damaged("its metadata refers to a text that it lacks"))?;
        // Only descriptions are longer than a name may be, and those are not used.
        Ok(&text[..text.floor_char_boundary(MAX_NAME_BYTES)])
    }

    /// Reads a node and its children. If the node declares a field, returns that field.
    fn node(&mut self, bytes: &mut Decoder<'_>, depth: u32) -> Result<Option<Field>, ReadError> {
        if depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let kind = self.string(bytes)?;
        let (is_class, is_field) = (kind == "class", kind == "field");
        let mut name = "";
        let mut id = None;
        let mut is_pooled = false;
        let mut is_array = false;
        for _ in 0..bytes.count()? {
            match (self.string(bytes)?, self.string(bytes)?) {
                ("name", value) => name = value,
                ("id" | "class", value) => id = value.parse().ok(),
                ("constantPool", value) => is_pooled = value == "true",
                ("dimension", value) => is_array = value != "0",
                _ => {}
            }
        }
        let name = name.to_owned();
        self.bytes_of_names += name.len();
        if self.bytes_of_names > MAX_BYTES {
            return Err(ReadError::PastLimit("its metadata has over 16 MiB"));
        }
        let mut fields = Vec::new();
        for _ in 0..bytes.count()? {
            fields.extend(self.node(bytes, depth + 1)?);
        }
        let id = || id.ok_or_else(|| ReadError::damaged("a type has no id"));
        if is_field {
            return Ok(Some(Field {
                name,
                type_id: id()?,
                is_pooled,
                is_array,
                storage: Storage::Other,
            }));
        }
        if is_class {
            self.types.insert(id()?, Type { id: id()?, shape: shape(&name), name, fields });
        }
        Ok(None)
    }
}

fn shape(name: &str) -> Shape {
    match name {
        "boolean" | "byte" => Shape::Bytes(1),
        "float" => Shape::Bytes(4),
        "double" => Shape::Bytes(8),
        "char" | "short" | "int" | "long" => Shape::Number,
        "java.lang.String" => Shape::Text,
        _ => Shape::Fields,
    }
}
