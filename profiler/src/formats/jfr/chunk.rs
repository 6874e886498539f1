//! Reads the values in a chunk by the names of their fields, whichever tool has written it.

use foldhash::HashMap;

use super::{
    encoding::{Decoder, HEADER_BYTES, Header, POOLS_EVENT, Text},
    metadata::{self, Field, MAX_DEPTH, Shape, TOO_DEEP, Type},
};
use crate::formats::ReadError;

const MAX_CONSTANTS: usize = 1 << 23;
const MAX_FIELDS: usize = 1024;

pub struct Chunk<'a> {
    pub header: Header,
    events: Decoder<'a>,
    types: HashMap<u64, Type>,
    text_type: u64,
    /// Where each constant is, by its type and key. Only those that are used are decoded.
    constants: HashMap<(u64, u64), Decoder<'a>>,
}

/// An event, a constant, or an element of an array.
pub struct Object<'a> {
    pub kind: &'a Type,
    /// Where each field begins.
    fields: Vec<Decoder<'a>>,
}

impl<'a> Chunk<'a> {
    /// `body` is all that follows the header.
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
        let mut chunk =
            Self { header, events: Decoder(body), types, text_type, constants: HashMap::default() };
        let mut events = chunk.events;
        while !events.0.is_empty() {
            if let (POOLS_EVENT, pools) = events.event()? {
                chunk.note_constants(pools)?;
            }
        }
        Ok(chunk)
    }

    fn note_constants(&mut self, mut pools: Decoder<'a>) -> Result<(), ReadError> {
        // Its time, duration, distance to the one before, and purpose.
        (0..3).try_for_each(|_| pools.number().map(drop))?;
        pools.byte()?;
        for _ in 0..pools.count()? {
            let type_id = pools.number()?;
            for _ in 0..pools.count()? {
                let key = pools.number()?;
                self.constants.insert((type_id, key), pools);
                self.skip(self.kind(type_id)?, &mut pools, 0)?;
                if self.constants.len() > MAX_CONSTANTS {
                    return Err(ReadError::PastLimit("a chunk has over 8 million constants"));
                }
            }
        }
        Ok(())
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

    /// Every value takes at least a byte, so the time for this follows the size of the chunk.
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

    fn skip_field(
        &self,
        field: &Field,
        bytes: &mut Decoder<'_>,
        depth: u32,
    ) -> Result<(), ReadError> {
        let count = if field.is_array { bytes.count()? } else { 1 };
        if field.is_pooled {
            return (0..count).try_for_each(|_| bytes.number().map(drop));
        }
        let kind = self.kind(field.type_id)?;
        (0..count).try_for_each(|_| self.skip(kind, bytes, depth))
    }

    /// Visits each event's type and its bytes, from which `object` reads it.
    pub fn each_event<'s>(
        &'s self,
        mut visit: impl FnMut(&'s Type, Decoder<'s>) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let mut events = self.events;
        while !events.0.is_empty() {
            let (id, bytes) = events.event()?;
            if let Some(kind) = self.types.get(&id).filter(|_| id > POOLS_EVENT) {
                visit(kind, bytes)?;
            }
        }
        Ok(())
    }

    pub fn object<'s>(
        &'s self,
        kind: &'s Type,
        bytes: &mut Decoder<'s>,
    ) -> Result<Object<'s>, ReadError> {
        let mut fields = Vec::with_capacity(kind.fields.len());
        for field in &kind.fields {
            fields.push(*bytes);
            self.skip_field(field, bytes, 0)?;
        }
        Ok(Object { kind, fields })
    }

    /// Also returns how many bytes it has, since a file can have one constant read many times.
    pub fn constant(
        &self,
        type_id: u64,
        key: u64,
    ) -> Result<Option<(Object<'_>, usize)>, ReadError> {
        let Some(start) = self.constants.get(&(type_id, key)) else { return Ok(None) };
        let mut bytes = *start;
        let object = self.object(self.kind(type_id)?, &mut bytes)?;
        Ok(Some((object, start.0.len() - bytes.0.len())))
    }

    /// The type of an array's elements, their number, and their bytes.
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

    /// A string, or a constant that stands for one. `cost` grows by the bytes that were read.
    pub fn text(
        &self,
        object: &Object<'_>,
        name: &str,
        cost: &mut usize,
    ) -> Result<Option<String>, ReadError> {
        let Some((mut field, mut bytes)) = object.field(name) else { return Ok(None) };
        let mut type_id = field.type_id;
        let mut key = if field.is_pooled { Some(bytes.number()?) } else { None };
        for _ in 0..MAX_DEPTH {
            if let Some(key) = key.take() {
                let Some(constant) = self.constants.get(&(type_id, key)) else { return Ok(None) };
                bytes = *constant;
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

impl<'a> Object<'a> {
    fn field(&self, name: &str) -> Option<(&'a Field, Decoder<'a>)> {
        self.kind
            .fields
            .iter()
            .zip(&self.fields)
            .find(|(field, _)| field.name == name)
            .map(|(field, bytes)| (field, *bytes))
    }

    /// An integer or a boolean.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.field(name)?.1.number().ok()
    }

    /// The type and the key of the constant that a field refers to.
    pub fn reference(&self, name: &str) -> Option<Reference> {
        let (field, mut bytes) = self.field(name).filter(|(field, _)| field.is_pooled)?;
        Some((field.type_id, bytes.number().ok()?))
    }
}

pub type Reference = (u64, u64);
