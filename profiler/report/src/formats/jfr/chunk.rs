//! Reads the values in a chunk by the names of their fields, whichever tool has written it.

use std::{borrow::Cow, ops::Range};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{
    encoding::{Decoder, HEADER_BYTES, Header, POOLS_EVENT, Text},
    metadata::{self, Field, MAX_DEPTH, Shape, Storage, TOO_DEEP, Type},
};
use crate::formats::ReadError;

const MAX_CONSTANTS: usize = 1 << 23;
const MAX_RESERVED_CONSTANTS: usize = 1 << 16;
const MAX_FIELDS: usize = 1024;

pub struct Chunk<'a> {
    pub header: Header,
    body: &'a [u8],
    /// Maps the id of each event type to its number of events, and to the part of the body that
    /// contains them all.
    events: HashMap<u64, (u64, Range<usize>)>,
    types: HashMap<u64, Type>,
    text_type: u64,
    /// Where in the body each constant is. Only those that are used are decoded.
    constants: HashMap<Reference, Range<u32>>,
}

/// An event, a constant, or an element of an array.
pub struct Object<'a> {
    pub kind: &'a Type,
    bytes: &'a [u8],
    /// The offset in `bytes` at which each field begins.
    starts: SmallVec<[u32; 16]>,
}

impl<'a> Chunk<'a> {
    /// Indexes a chunk's types, events and constants. `body` is everything after the header.
    pub fn parse(header: Header, body: &'a [u8]) -> Result<Self, ReadError> {
        let metadata =
            header.metadata.checked_sub(HEADER_BYTES as u64).and_then(|it| body.get(it as usize..));
        let types = metadata::read(Decoder(
            metadata.ok_or_else(|| ReadError::damaged("its metadata lies outside its chunk"))?,
        ))?;
        if types.values().any(|kind| kind.fields.len() > MAX_FIELDS) {
            return Err(ReadError::PastLimit("a type has over 1,024 fields"));
        }
        let text_type =
            types.values().find(|kind| kind.shape == Shape::Text).map_or(0, |kind| kind.id);
        let mut chunk = Self {
            header,
            body,
            events: HashMap::default(),
            types,
            text_type,
            constants: HashMap::default(),
        };
        let mut rest = Decoder(body);
        while !rest.0.is_empty() {
            let start = body.len() - rest.0.len();
            let (id, fields) = rest.event()?;
            let end = body.len() - rest.0.len();
            if id == POOLS_EVENT {
                chunk.note_constants(fields, end)?;
            } else if let Some((count, part)) = chunk.events.get_mut(&id) {
                (*count, part.end) = (*count + 1, end);
            } else if id > POOLS_EVENT && chunk.types.contains_key(&id) {
                chunk.events.insert(id, (1, start..end));
            }
        }
        Ok(chunk)
    }

    /// Notes the position of each constant in one event of pools. `end` is the offset in the body
    /// at which that event ends.
    fn note_constants(&mut self, mut pools: Decoder<'a>, end: usize) -> Result<(), ReadError> {
        // Skip the event's time, its duration, the distance to the previous pools, and its purpose.
        pools.skip_numbers(3)?;
        pools.byte()?;
        let mut constants = std::mem::take(&mut self.constants);
        for _ in 0..pools.count()? {
            let (type_id, count) = (pools.number()?, pools.count()?);
            let Some(kind) = (count != 0).then(|| self.kind(type_id)).transpose()? else {
                continue;
            };
            constants.reserve((count as usize).min(MAX_RESERVED_CONSTANTS));
            for _ in 0..count {
                let (key, start) = (pools.number()?, end - pools.0.len());
                self.skip(kind, &mut pools, 0)?;
                constants.insert((type_id, key), start as u32..(end - pools.0.len()) as u32);
                if constants.len() > MAX_CONSTANTS {
                    return Err(ReadError::PastLimit("a chunk has over 8 million constants"));
                }
            }
        }
        self.constants = constants;
        Ok(())
    }

    fn bytes_of(&self, constant: Reference) -> Option<Decoder<'a>> {
        let Range { start, end } = *self.constants.get(&constant)?;
        Some(Decoder(&self.body[start as usize..end as usize]))
    }

    /// Returns how many events of a type the chunk has.
    pub fn count(&self, kind: &Type) -> u64 {
        self.events.get(&kind.id).map_or(0, |(count, _)| *count)
    }

    fn kind(&self, id: u64) -> Result<&Type, ReadError> {
        self.types
            .get(&id)
            .ok_or_else(|| ReadError::damaged("it uses a type that it does not declare"))
    }

    pub fn types(&self) -> impl Iterator<Item = &Type> {
        self.types.values()
    }

    pub fn type_named(&self, name: &str) -> Option<&Type> {
        self.types().find(|kind| kind.name == name)
    }

    /// Returns the type with this name, if the chunk has events of it.
    pub fn used_type(&self, name: &str) -> Option<&Type> {
        self.type_named(name).filter(|kind| self.count(kind) != 0)
    }

    /// Skips one value. Every value takes at least a byte, so the time for this is bounded by the
    /// size of the chunk.
    fn skip(&self, kind: &Type, bytes: &mut Decoder<'_>, depth: u32) -> Result<(), ReadError> {
        match kind.shape {
            Shape::Bytes(length) => bytes.take(length.into()).map(drop),
            Shape::Number => bytes.number().map(drop),
            Shape::Text => bytes.skip_text(),
            Shape::Fields if kind.fields.is_empty() => {
                Err(ReadError::damaged("it has a value of a type with no fields"))
            }
            Shape::Fields if depth > MAX_DEPTH => Err(TOO_DEEP),
            Shape::Fields => {
                kind.fields.iter().try_for_each(|field| self.skip_field(field, bytes, depth + 1))
            }
        }
    }

    #[inline(always)]
    fn skip_field(
        &self,
        field: &Field,
        bytes: &mut Decoder<'_>,
        depth: u32,
    ) -> Result<(), ReadError> {
        match (field.storage, field.is_array) {
            (Storage::Numbers(1), false) => bytes.number().map(drop),
            (Storage::Text, false) => bytes.skip_text(),
            _ => self.skip_compound(field, bytes, depth),
        }
    }

    fn skip_compound(
        &self,
        field: &Field,
        bytes: &mut Decoder<'_>,
        depth: u32,
    ) -> Result<(), ReadError> {
        let count = if field.is_array { bytes.count()? } else { 1 };
        if let Storage::Numbers(each) = field.storage {
            return bytes.skip_numbers(count * u64::from(each));
        }
        let kind = self.kind(field.type_id)?;
        (0..count).try_for_each(|_| self.skip(kind, bytes, depth))
    }

    /// Visits the events of the `wanted` types in the order of the file. Each comes with the value
    /// that its type is paired with.
    pub fn each_event<'s, T>(
        &'s self,
        wanted: &[(&'s Type, T)],
        mut visit: impl FnMut(&Object<'s>, &T) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let parts =
            wanted.iter().filter_map(|(kind, _)| Some(self.events.get(&kind.id)?.1.clone()));
        let part = parts.reduce(|all, it| all.start.min(it.start)..all.end.max(it.end));
        let mut events = Decoder(&self.body[part.unwrap_or_default()]);
        while !events.0.is_empty() {
            let (id, mut bytes) = events.event()?;
            if let Some((kind, paired)) = wanted.iter().find(|(kind, _)| kind.id == id) {
                visit(&self.object(kind, &mut bytes)?, paired)?;
            }
        }
        Ok(())
    }

    pub fn each_event_named<'s>(
        &'s self,
        name: &str,
        mut visit: impl FnMut(&Object<'s>) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let wanted = self.type_named(name).map(|kind| (kind, ()));
        self.each_event(wanted.as_slice(), |event, ()| visit(event))
    }

    #[inline(always)]
    pub fn object<'s>(
        &'s self,
        kind: &'s Type,
        bytes: &mut Decoder<'s>,
    ) -> Result<Object<'s>, ReadError> {
        let mut object = Object { kind, bytes: bytes.0, starts: SmallVec::new() };
        for field in &kind.fields {
            object.starts.push((object.bytes.len() - bytes.0.len()) as u32);
            self.skip_field(field, bytes, 0)?;
        }
        Ok(object)
    }

    /// Returns a constant and its size in bytes. The caller charges for the size, since a file can
    /// make it read one constant many times.
    pub fn constant(&self, constant: Reference) -> Result<Option<(Object<'_>, usize)>, ReadError> {
        let Some(mut bytes) = self.bytes_of(constant) else { return Ok(None) };
        let length = bytes.0.len();
        Ok(Some((self.object(self.kind(constant.0)?, &mut bytes)?, length)))
    }

    /// Returns the type of an array's elements, their number, and their bytes.
    pub fn array<'s>(
        &'s self,
        object: &Object<'s>,
        name: &str,
    ) -> Result<Option<(&'s Type, u64, Decoder<'s>)>, ReadError> {
        let Some((field, mut bytes)) =
            object.field(name).filter(|(it, _)| it.is_array && !it.is_pooled)
        else {
            return Ok(None);
        };
        Ok(Some((self.kind(field.type_id)?, bytes.count()?, bytes)))
    }

    /// Returns the text in a field, which holds a string or a constant that wraps one. Adds the
    /// text's length to `cost`.
    pub fn text<'s>(
        &'s self,
        object: &Object<'s>,
        key: impl FieldKey,
        cost: &mut usize,
    ) -> Result<Option<Cow<'s, str>>, ReadError> {
        let Some((mut field, mut bytes)) = object.field(key) else { return Ok(None) };
        let mut type_id = field.type_id;
        let mut key = if field.is_pooled { Some(bytes.number()?) } else { None };
        for _ in 0..MAX_DEPTH {
            if let Some(key) = key.take() {
                let Some(constant) = self.bytes_of((type_id, key)) else { return Ok(None) };
                bytes = constant;
            }
            let kind = self.kind(type_id)?;
            match (kind.shape, kind.fields.first()) {
                _ if field.is_array => return Ok(None),
                (Shape::Text, _) => match bytes.text()? {
                    Text::Null => return Ok(None),
                    Text::Here(text) => {
                        *cost += text.len();
                        return Ok(Some(text));
                    }
                    Text::Pooled(pooled) => (type_id, key) = (self.text_type, Some(pooled)),
                },
                (Shape::Fields, Some(first)) => {
                    (field, type_id) = (first, first.type_id);
                    key = if first.is_pooled { Some(bytes.number()?) } else { None };
                }
                _ => return Ok(None),
            }
        }
        Err(TOO_DEEP)
    }
}

/// Picks a field of an object.
pub trait FieldKey: Copy {
    fn index_in(self, kind: &Type) -> Option<usize>;
}

/// A field can be picked by its name. Once this is inlined, comparing a name takes a few
/// instructions.
impl FieldKey for &str {
    #[inline(always)]
    fn index_in(self, kind: &Type) -> Option<usize> {
        kind.fields.iter().position(|field| field.name == self)
    }
}

/// A name that has been looked up once, for all objects of one type.
#[derive(Clone, Copy)]
pub struct Column(Option<usize>);

impl Column {
    /// Finds the first of `names` that the type has as a field.
    pub fn of(kind: &Type, names: &[&str]) -> Self {
        Self(names.iter().find_map(|name| name.index_in(kind)))
    }
}

impl FieldKey for Column {
    #[inline(always)]
    fn index_in(self, _: &Type) -> Option<usize> {
        self.0
    }
}

impl<'a> Object<'a> {
    #[inline(always)]
    fn field(&self, key: impl FieldKey) -> Option<(&'a Field, Decoder<'a>)> {
        let index = key.index_in(self.kind)?;
        let start = *self.starts.get(index)? as usize;
        Some((&self.kind.fields[index], Decoder(&self.bytes[start..])))
    }

    /// Returns the value of a field that holds an integer or a boolean.
    #[inline(always)]
    pub fn number(&self, key: impl FieldKey) -> Option<u64> {
        self.field(key)?.1.try_number()
    }

    /// Returns the type and the key of the constant that a field refers to.
    #[inline(always)]
    pub fn reference(&self, key: impl FieldKey) -> Option<Reference> {
        let (field, mut bytes) = self.field(key).filter(|(field, _)| field.is_pooled)?;
        Some((field.type_id, bytes.try_number()?))
    }
}

/// Names a constant by the id of its type and its key.
pub type Reference = (u64, u64);
