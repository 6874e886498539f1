//! Kotlin numbers the lines of inlined functions from past the end of the file. The class's
//! source map (JSR 45) leads from those to the line of the call.

use std::{
    num::NonZeroUsize,
    sync::{Mutex, PoisonError},
};

use jprof_common::memory::Memory;
use lru::LruCache;

use super::{LayoutError, MethodReader, vm_structs::VmStructs};
use crate::target::{budget::cache::bounded, process::Remote};

const HEADER: &str = "SMAP\n";
/// The class file's attribute that holds a map.
const ATTRIBUTE: &str = "SourceDebugExtension";
/// A constant of a class holds no more bytes than this. A longer map loses its end, and the lines
/// that were mapped there.
const MAX_BYTES: usize = u16::MAX as usize;
/// A class has 65,536 lines at most, and a map names each once for its body and once for its call.
const MAX_MAPPED_LINES: usize = 2 << u16::BITS;
/// Each cached map takes up to 128 KiB.
const CACHED_MAPS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

enum SourceMap {
    /// The class has no map, so all its lines are those of its source file.
    Absent,
    /// The source file's line for each line of the class file. An entry is zero or absent where the
    /// source file has no such line.
    Lines(Vec<u16>),
}

pub struct SourceMaps {
    pool_tags: u32,
    debug_extension: u32,
    /// The maps that have been read, by the class's constant pool and name.
    known: Mutex<LruCache<(u64, String), SourceMap>>,
}

/// A class, as [`MethodReader`] has found it.
pub struct Class<'a> {
    pub address: u64,
    pub pool: u64,
    pub name: &'a str,
    pub file: &'a str,
}

/// Other compilers, such as Clojure's, write maps too, but their lines are right without them.
pub fn is_kotlin(file: &str) -> bool {
    file.ends_with(".kt") || file.ends_with(".kts")
}

impl SourceMaps {
    pub fn new(structs: &VmStructs) -> Result<Self, LayoutError> {
        Ok(Self {
            pool_tags: structs.offset(&["ConstantPool::_tags"])?,
            debug_extension: structs.offset(&["InstanceKlass::_source_debug_extension"])?,
            known: bounded(CACHED_MAPS).into(),
        })
    }

    /// Turns the lines of one of the class's methods into lines of its source file.
    pub fn apply(
        &self,
        methods: &MethodReader,
        memory: &Remote,
        class: &Class<'_>,
        lines: &mut [(u16, u16)],
    ) -> Option<()> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let read = || self.read(methods, memory, class).ok_or(());
        if let SourceMap::Lines(own) =
            known.try_get_or_insert((class.pool, class.name.into()), read).ok()?
        {
            lines
                .iter_mut()
                .for_each(|(_, line)| *line = own.get(usize::from(*line)).copied().unwrap_or(0));
        }
        Some(())
    }

    /// Finds a class's map. The JVM keeps the attribute only for a debugger. Kotlin also puts the
    /// map in an annotation, whose text stays among the constants, as does the name of the
    /// attribute.
    fn read(
        &self,
        methods: &MethodReader,
        memory: &Remote,
        class: &Class<'_>,
    ) -> Option<SourceMap> {
        const TEXT_TAG: u8 = 1;
        let parsed = |text: String| SourceMap::Lines(parse(&text, class.file));
        let kept: u64 = memory.field(class.address, self.debug_extension)?;
        if kept != 0 {
            return memory.long_c_string(kept, MAX_BYTES).map(parsed);
        }
        let tags: u64 = memory.field(class.pool, self.pool_tags)?;
        let tags = memory.bytes(tags.wrapping_add(4), memory.get::<u16>(tags)?.into())?;
        let texts = (0..tags.len() as u16).rev().filter(|it| tags[usize::from(*it)] == TEXT_TAG);
        let mut map = SourceMap::Absent;
        for index in texts {
            let begins_with =
                |start| methods.pool_text_begins_with(memory, class.pool, index, start);
            if begins_with(HEADER) {
                return methods.pool_text(memory, class.pool, index).map(parsed);
            } else if begins_with(ATTRIBUTE) {
                // The class had a map. Unless that is found, none of its lines can be trusted.
                map = SourceMap::Lines(Vec::new());
            }
        }
        Some(map)
    }
}

/// Parses a map. Its first stratum leads to the inline function's body. A second stratum leads to
/// the call, and takes precedence.
fn parse(text: &str, own_file: &str) -> Vec<u16> {
    // The last line of a map that has been cut short could be a wrong number.
    let text = text.rsplit_once('\n').unwrap_or_default().0;
    let pairs = text.split("\n*S ").skip(1).flat_map(|stratum| pairs_in(stratum, own_file));
    let mut lines = Vec::new();
    for (stated, own) in pairs.take(MAX_MAPPED_LINES) {
        lines.resize(lines.len().max(usize::from(stated) + 1), 0);
        lines[usize::from(stated)] = own;
    }
    lines
}

/// Returns lines of the class file, each with the line of `own_file` that it stands for.
fn pairs_in<'a>(stratum: &'a str, own_file: &str) -> impl Iterator<Item = (u16, u16)> + use<'a> {
    let section = |name| {
        stratum
            .lines()
            .skip_while(move |it| *it != name)
            .skip(1)
            .take_while(|it| !it.starts_with('*'))
    };
    let mut files = section("*F").filter_map(|line| line.trim_start_matches("+ ").split_once(' '));
    let own = files.find(|(_, name)| *name == own_file).map(|(id, _)| id);
    // An entry that names no file has the file of the entry before it.
    let mut file = "";
    let pairs = move |entry: &'a str| {
        // An entry reads `first#file,count:stated,step`, where the count and the step are 1 if left
        // out.
        let (source, class) = entry.split_once(':')?;
        let [(first, count), (stated, step)] =
            [source, class].map(|it| it.split_once(',').unwrap_or((it, "1")));
        let first = first.split_once('#').map_or(first, |(first, id)| {
            file = id;
            first
        });
        let [first, count, stated, step] =
            [first, count, stated, step].map(|it| it.parse::<u16>().ok());
        let (first, stated, step) = (first?, stated?, step?);
        let offsets = 0..count?.checked_mul(step)?;
        let pair =
            move |offset: u16| stated.checked_add(offset).zip(first.checked_add(offset / step));
        (Some(file) == own).then(|| offsets.map_while(pair))
    };
    section("*L").filter_map(pairs).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODIES: &str = "SMAP\nShop.kt\nKotlin\n*S Kotlin\n*F\n+ 1 Shop.kt\nShopKt\n+ 2 Util.kt\nUtilKt\n\
        *L\n1#1,30:1\n7#2,3:31\n20:34\n4#1,2:35\n";
    const CALLS: &str = "*S KotlinDebug\n*F\n+ 1 Shop.kt\nShopKt\n*L\n12#1:31,3\n18#1:35,2\n*E\n";

    fn lines(text: &str) -> [u16; 7] {
        let lines = parse(text, "Shop.kt");
        [9, 30, 31, 33, 34, 36, 37].map(|line| lines.get(line).copied().unwrap_or(0))
    }

    #[test]
    fn an_inlined_line_is_that_of_its_call_or_else_its_own_in_the_same_file() {
        assert_eq!(lines(&format!("{BODIES}{CALLS}")), [9, 30, 12, 12, 0, 18, 0]);
        assert_eq!(lines(BODIES), [9, 30, 0, 0, 0, 5, 0]);
    }

    #[test]
    fn a_damaged_map_gives_no_lines() {
        for entry in ["1#1,30:1,0", "1#1,65535:9,9", "65535#1,30:1", "x#1:9", ""] {
            assert_eq!(lines(&format!("SMAP\n*S K\n*F\n1 Shop.kt\n*L\n{entry}\n")), [0; 7]);
        }
    }
}
