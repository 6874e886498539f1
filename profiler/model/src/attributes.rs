//! Keys and values that say more about a sample, such as the address that a thread waited for.
//!
//! The file formats store attributes without knowing their keys. So a new attribute needs code only
//! where it is recorded and where it is shown.

use std::num::NonZeroU32;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

/// The most attributes that one sample can have.
pub const MAX_ATTRIBUTES: usize = 8;
pub const MAX_KEY_BYTES: usize = 64;
pub const MAX_VALUE_BYTES: usize = 512;

/// The attributes of one sample, sorted by key. Each key occurs once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attributes(Box<[(Box<str>, Box<str>)]>);

impl Attributes {
    /// Takes the first [`MAX_ATTRIBUTES`] valid pairs of a key and a value, which may come from an
    /// untrusted file. A long value is truncated. A pair is skipped if its key is too long or has
    /// come before, or if either text is empty, since pprof cannot tell an empty text from none.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut kept: Vec<(Box<str>, Box<str>)> = Vec::new();
        for (key, value) in pairs {
            let is_valid = (1..=MAX_KEY_BYTES).contains(&key.len()) && !value.is_empty();
            if is_valid && kept.len() < MAX_ATTRIBUTES && kept.iter().all(|it| *it.0 != *key) {
                kept.push((key.into(), value[..value.floor_char_boundary(MAX_VALUE_BYTES)].into()));
            }
        }
        kept.sort_unstable();
        Self(kept.into())
    }

    /// Returns each key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// Estimates the memory that the attributes take, for the tables that limit their size.
    pub fn bytes(&self) -> usize {
        /// Two pointers with their lengths, and the allocator's overhead for both texts.
        const PAIR_BYTES: usize = 64;
        self.iter().map(|(key, value)| key.len() + value.len() + PAIR_BYTES).sum()
    }
}

/// Names one set of attributes in an [`AttributeTable`]. It is never zero, so that an `Option` of it
/// takes only four bytes of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttributesId(NonZeroU32);

/// The distinct sets of attributes that the samples of a batch or a profile refer to.
#[derive(Clone, Debug, Default)]
pub struct AttributeTable(IndexSet<Attributes, RandomState>);

impl AttributeTable {
    /// Returns the id of `attributes`, which are copied into the table if they are new. The empty
    /// set has no id.
    pub fn intern(&mut self, attributes: &Attributes) -> Option<AttributesId> {
        if attributes.0.is_empty() {
            return None;
        }
        let known = self.0.get_index_of(attributes);
        let index = known.unwrap_or_else(|| self.0.insert_full(attributes.clone()).0);
        Some(AttributesId(NonZeroU32::MIN.saturating_add(index as u32)))
    }

    /// Looks up a sample's attributes, if it has any. The id must be from this table.
    pub fn get(&self, id: Option<AttributesId>) -> Option<&Attributes> {
        id.map(|AttributesId(number)| &self.0[number.get() as usize - 1])
    }

    pub fn contains(&self, attributes: &Attributes) -> bool {
        self.0.contains(attributes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::Sample;

    #[test]
    fn equal_sets_share_an_id_in_any_order_and_the_empty_set_has_none() {
        let mut table = AttributeTable::default();
        assert_eq!(table.intern(&Attributes::new([])), None);
        assert!(table.is_empty());
        let first = table.intern(&Attributes::new([("b", "2"), ("a", "1")]));
        assert_ne!(table.intern(&Attributes::new([("a", "1")])), first);
        assert_eq!(table.intern(&Attributes::new([("a", "1"), ("b", "2")])), first);
        assert_eq!(Vec::from_iter(table.get(first).unwrap().iter()), [("a", "1"), ("b", "2")]);
    }

    #[test]
    fn invalid_pairs_are_skipped_and_long_values_are_cut_between_characters() {
        let long = "€".repeat(1000);
        let pairs = [("", "1"), ("empty", ""), (&*long, "1"), ("file", &*long), ("file", "again")];
        let expected = "€".repeat(MAX_VALUE_BYTES / "€".len());
        assert_eq!(Vec::from_iter(Attributes::new(pairs).iter()), [("file", &*expected)]);
    }

    #[test]
    fn a_set_has_a_bounded_number_of_attributes() {
        let keys = Vec::from_iter((0..100).map(|number| number.to_string()));
        let attributes = Attributes::new(keys.iter().map(|key| (&**key, "value")));
        assert_eq!(attributes.iter().count(), MAX_ATTRIBUTES);
    }

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn a_sample_with_its_attributes_id_takes_88_bytes() {
        assert_eq!(size_of::<Sample>(), 88);
    }
}
