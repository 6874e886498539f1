//! The ways in which JDKs and their flags lay out the heap.

use jprof_common::{
    heap::{REFERENCES_COLOURED, REFERENCES_NARROW, REFERENCES_PLAIN, REFERENCES_SHIFTED},
    layout::HeapLayout,
};

use super::memory::BASE;

/// Compressed references and class pointers count in units of eight bytes.
const SHIFT: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strings {
    /// A string has an array of bytes, which are Latin-1 where possible.
    Compact,
    /// A string has an array of bytes, which are always UTF-16.
    Utf16,
    /// A string has an array of chars, and no `coder` field.
    Chars,
}

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    /// One of the `heap::REFERENCES_*` values.
    pub(super) references: u32,
    pub(super) header_bytes: u64,
    pub(super) strings: Strings,
    pub(super) moves_concurrently: bool,
}

impl Mode {
    /// A recent JDK with its default flags, and so with compressed references.
    pub const USUAL: Self = Self {
        references: REFERENCES_NARROW,
        header_bytes: 12,
        strings: Strings::Compact,
        moves_concurrently: false,
    };
    pub const SHENANDOAH: Self = Self { moves_concurrently: true, ..Self::USUAL };
    /// The modes whose collectors move objects only in pauses.
    pub const PAUSING: [Self; 7] = [
        Self::USUAL,
        // -XX:-UseCompressedOops
        Self { references: REFERENCES_PLAIN, ..Self::USUAL },
        // -XX:-UseCompressedOops -XX:-UseCompressedClassPointers
        Self { references: REFERENCES_PLAIN, header_bytes: 16, ..Self::USUAL },
        // -XX:+UseCompactObjectHeaders
        Self { header_bytes: 8, ..Self::USUAL },
        // -XX:+UseCompactObjectHeaders -XX:-UseCompressedOops
        Self { references: REFERENCES_PLAIN, header_bytes: 8, ..Self::USUAL },
        // -XX:-CompactStrings
        Self { strings: Strings::Utf16, ..Self::USUAL },
        // JDK 8
        Self { strings: Strings::Chars, ..Self::USUAL },
    ];
    /// Shenandoah, and generational ZGC on x86-64 and on aarch64.
    pub const CONCURRENT: [Self; 3] = [
        Self::SHENANDOAH,
        Self { references: REFERENCES_COLOURED, ..Self::SHENANDOAH },
        Self { references: REFERENCES_SHIFTED, ..Self::SHENANDOAH },
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::PAUSING.into_iter().chain(Self::CONCURRENT)
    }

    pub(super) fn reference_bytes(self) -> u64 {
        if self.references == REFERENCES_NARROW { 4 } else { 8 }
    }

    /// Returns the offset of an array's first byte, which follows the array's length.
    pub(super) fn array_data(self) -> u64 {
        self.header_bytes + 4
    }

    /// Encodes an address as a field of the heap holds it.
    pub(super) fn reference_to(self, object: u64) -> u64 {
        const REMAPPED_COLOUR: u64 = 1 << 12;
        match self.references {
            _ if object == 0 => 0,
            REFERENCES_NARROW => (object - BASE) >> SHIFT,
            REFERENCES_COLOURED => object << 13 | REMAPPED_COLOUR,
            REFERENCES_SHIFTED => object << 16 | REMAPPED_COLOUR,
            _ => object,
        }
    }

    /// Encodes an address as the VM's own structures hold it.
    pub(super) fn wide_reference_to(self, object: u64) -> u64 {
        if self.references == REFERENCES_NARROW { object } else { self.reference_to(object) }
    }

    /// Returns the header of an unlocked object of `class`.
    pub(super) fn header(self, class: u64) -> Vec<u8> {
        const UNLOCKED: u64 = 1;
        let narrow_class = (class - BASE) >> SHIFT;
        let words = match self.header_bytes {
            8 => [narrow_class << 42 | UNLOCKED, 0],
            12 => [UNLOCKED, narrow_class],
            _ => [UNLOCKED, class],
        };
        bytemuck::bytes_of(&words)[..self.header_bytes as usize].to_vec()
    }

    /// Returns the parts of the layout that do not depend on the fields of any class.
    pub(super) fn heap_layout(self) -> HeapLayout {
        HeapLayout {
            narrow_base: BASE,
            narrow_shift: SHIFT,
            class_base: BASE,
            class_shift: SHIFT.into(),
            references: self.references,
            array_length: self.header_bytes as u32,
            array_data: self.array_data() as u32,
            ..HeapLayout::default()
        }
    }
}
