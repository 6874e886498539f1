//! The steps that look up a value in one of the JDK's hash maps.

use super::{
    jdk::{ABSTRACT_MAP, CONCURRENT_NODE, HASH_NODE},
    recipe::{
        Field, Label,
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
        let hash = if kind == MapKind::Concurrent { spread << 1 >> 1 } else { spread };
        let (node, value) = self.node_of(kind)?;
        let [compare, next, unknown] = [(); 3].map(|()| self.label());
        self.load_field([map, Table], (self.map_class(kind)?, "table"), if_absent)?;
        self.seek(Table, hash);
        self.load_element([Table, Entry], 0, if_absent);
        self.check_bucket(kind, unknown)?;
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

    /// Loads the first value of exactly `class` from the map in the first register into the second.
    /// If `key_class` is given, the value's key must be of that class. This serves for a key whose
    /// hash is not known, and goes through the whole table, so it suits only small maps. It watches
    /// nothing, and the caller must have checked the map's kind.
    pub fn search_map_values(
        &mut self,
        kind: MapKind,
        [map, into]: [Register; 2],
        class: u64,
        key_class: Option<u64>,
        if_absent: Label,
    ) -> Option<()> {
        let (node, value) = self.node_of(kind)?;
        let [next_node, next_bucket, unknown, found] = [(); 4].map(|()| self.label());
        self.load_field([map, Table], (self.map_class(kind)?, "table"), if_absent)?;
        self.rewind(Table);
        let bucket = self.here();
        self.load_element([Table, Entry], 0, next_bucket);
        self.check_bucket(kind, unknown)?;
        let compare = self.here();
        self.load_field([Entry, into], (node, value), next_node)?;
        self.check_class(into, class, next_node);
        if let Some(key_class) = key_class {
            self.load_field([Entry, Text], (node, "key"), next_node)?;
            self.check_class(Text, key_class, next_node);
        }
        self.jump(found);
        self.place(next_node);
        self.load_field([Entry, Entry], (node, "next"), next_bucket)?;
        self.jump(compare);
        self.place(next_bucket);
        self.advance(Table, 1, bucket);
        self.jump(if_absent);
        self.place(unknown);
        self.miss(if_absent);
        self.place(found);
        Some(())
    }

    /// Checks that the bucket in `Entry` is a chain of nodes.
    fn check_bucket(&mut self, kind: MapKind, otherwise: Label) -> Option<()> {
        let (node, _) = self.node_of(kind)?;
        match kind {
            MapKind::Hash => self.check_kind(Entry, node, otherwise)?,
            // A bucket that is being moved to a larger table, or that is a tree, has another class.
            MapKind::Concurrent => self.check_class(Entry, node, otherwise),
        }
        Some(())
    }

    /// Returns the field in which a map's nodes have their values.
    fn node_of(&self, kind: MapKind) -> Option<Field> {
        match kind {
            MapKind::Hash => Some((self.jvm.class(HASH_NODE)?, "value")),
            MapKind::Concurrent => Some((self.jvm.class(CONCURRENT_NODE)?, "val")),
        }
    }

    fn map_class(&self, kind: MapKind) -> Option<u64> {
        let name = match kind {
            MapKind::Hash => "java/util/HashMap",
            MapKind::Concurrent => "java/util/concurrent/ConcurrentHashMap",
        };
        self.jvm.subclass(self.jvm.class(ABSTRACT_MAP)?, name)
    }
}
