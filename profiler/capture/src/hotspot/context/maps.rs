//! The steps that look up a constant string in one of the JDK's hash maps.

use super::{
    jdk::{ABSTRACT_MAP, CONCURRENT_NODE, HASH_NODE},
    recipe::{
        Label,
        Register::{self, Entry, Table, Text},
        Writer,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MapKind {
    /// A `HashMap`, or a subclass such as `LinkedHashMap`.
    Hash,
    /// A `ConcurrentHashMap`, or a subclass.
    Concurrent,
}

impl Writer<'_> {
    /// Checks that an object is a map of this kind.
    pub fn check_map(&mut self, object: Register, kind: MapKind, otherwise: Label) -> Option<()> {
        self.check_kind(object, self.map_class(kind)?, otherwise)
    }

    /// Loads the value of `key`, which must be ASCII, from the map in the first register into the
    /// second. The caller must have checked the map's kind.
    ///
    /// This watches the value. A memo does not notice that the key has been added or removed, so a
    /// source to which either matters must call [`Self::disable_memo`].
    pub fn load_map_value(
        &mut self,
        kind: MapKind,
        [map, into]: [Register; 2],
        key: &str,
        if_absent: Label,
    ) -> Option<()> {
        // The JDK picks the bucket by `String.hashCode`, with its high half folded into its low half.
        let code =
            key.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let spread = code ^ code >> 16;
        let (node, value, hash) = match kind {
            MapKind::Hash => (self.jvm.class(HASH_NODE)?, "value", spread),
            MapKind::Concurrent => (self.jvm.class(CONCURRENT_NODE)?, "val", spread << 1 >> 1),
        };
        let [compare, next, unknown] = [(); 3].map(|()| self.label());
        self.load_field([map, Table], (self.map_class(kind)?, "table"), if_absent)?;
        self.seek(Table, hash);
        self.load_element([Table, Entry], 0, if_absent);
        match kind {
            MapKind::Hash => self.check_kind(Entry, node, unknown)?,
            // A bucket that is being moved to a larger table, or that is a tree, has another class.
            MapKind::Concurrent => self.check_class(Entry, node, unknown),
        }
        self.jump(compare);
        self.place(unknown);
        self.miss(if_absent);
        self.place(next);
        self.load_field([Entry, Entry], (node, "next"), if_absent)?;
        self.place(compare);
        self.check_value(Entry, (node, "hash"), 4, hash.into(), next)?;
        self.load_field([Entry, Text], (node, "key"), next)?;
        self.check_string(Text, next)?;
        self.check_text(key, next)?;
        self.watch(Entry, (node, value), None)?;
        self.load_field([Entry, into], (node, value), if_absent).map(drop)
    }

    fn map_class(&self, kind: MapKind) -> Option<u64> {
        let name = match kind {
            MapKind::Hash => "java/util/HashMap",
            MapKind::Concurrent => "java/util/concurrent/ConcurrentHashMap",
        };
        self.jvm.subclass(self.jvm.class(ABSTRACT_MAP)?, name)
    }
}
