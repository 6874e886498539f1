//! Member offsets from the kernel's BTF.
//!
//! aya keeps members private, `btf-rs` is LGPL, and `btfparse` takes longer and more memory to
//! read a kernel's types than jprof may take to start.

const MAGIC: [u8; 2] = 0xeb9f_u16.to_ne_bytes();
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// The deepest nesting of anonymous members that a search follows.
const MAX_DEPTH: u32 = 8;

pub struct KernelTypes<'a> {
    /// Each type's words: its name, its kind and count, its size, then its members. Ids start at 1.
    types: Vec<&'a [[u8; 4]]>,
    /// The types that are structures, which are few enough to search by name.
    structures: Vec<&'a [[u8; 4]]>,
    names: &'a [u8],
}

fn word(words: &[[u8; 4]], index: usize) -> Option<u32> {
    words.get(index).copied().map(u32::from_ne_bytes)
}

fn kind(words: &[[u8; 4]]) -> Option<u32> {
    Some(word(words, 1)? >> 24 & 0x7f)
}

impl<'a> KernelTypes<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = bytes.as_chunks().0;
        let body = bytes.get(word(header, 1)? as usize..).filter(|_| bytes.starts_with(&MAGIC))?;
        let section =
            |at| body.get(word(header, at)? as usize..)?.get(..word(header, at + 1)? as usize);
        let (mut rest, names) = (section(2)?.as_chunks().0, section(4)?);
        let mut types = Vec::new();
        while let Some(kind) = kind(rest) {
            let count = word(rest, 1)? as usize & 0xffff;
            let extra_words = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * count,
                STRUCT | UNION | 15 | 19 => 3 * count,
                // A newer kernel may have a kind whose length is unknown here. Parsing can stop at
                // it, since the structures that jprof needs come early.
                _ => break,
            };
            types.push(rest.split_off(..3 + extra_words)?);
        }
        let structures = types.iter().copied().filter(|it| kind(it) == Some(STRUCT)).collect();
        Some(Self { types, structures, names })
    }

    fn structure(&self, name: &str) -> Option<&'a [[u8; 4]]> {
        self.structures.iter().copied().find(|it| self.is_named(it, name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.types.iter().any(|it| self.is_named(it, name))
    }

    pub fn size(&self, structure: &str) -> Option<u32> {
        word(self.structure(structure)?, 2)
    }

    /// Returns the offset in bytes of the member that `path` leads to.
    pub fn offset(&self, structure: &str, path: &[&str]) -> Option<u32> {
        let first = self.structure(structure)?;
        let step = |(words, bits): (&'a [[u8; 4]], u32), name: &&str| {
            self.member(words, name, 0).map(|(inner, more)| (inner, bits + more))
        };
        Some(path.iter().try_fold((first, 0), step)?.1 / 8)
    }

    /// Returns a member's type, and its offset in bits.
    fn member(&self, words: &[[u8; 4]], name: &str, depth: u32) -> Option<(&'a [[u8; 4]], u32)> {
        if !matches!(kind(words)?, STRUCT | UNION) || depth > MAX_DEPTH {
            return None;
        }
        words[3..].chunks(3).find_map(|member| {
            let inner = *self.types.get((word(member, 1)? as usize).checked_sub(1)?)?;
            let bits = word(member, 2)? & 0xff_ffff;
            if self.is_named(member, "") {
                return self
                    .member(inner, name, depth + 1)
                    .map(|(inner, more)| (inner, bits + more));
            }
            self.is_named(member, name).then_some((inner, bits))
        })
    }

    fn is_named(&self, words: &[[u8; 4]], name: &str) -> bool {
        let text = word(words, 0).and_then(|offset| self.names.get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    }
}
