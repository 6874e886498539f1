//! Finds where the C library keeps the values of a thread's pthread keys.

use jprof_common::{
    arch::Processor,
    layout::LocalSlot,
    memory::{Memory, slot},
};

/// glibc's first block of thread-specific data lies this near the pthread.
const GLIBC_SEARCH_WORDS: i32 = 288;
/// musl's structure has had this size since musl 1.2.
const MUSL_WORDS: i32 = 25;
const MUSL_KEYS: i32 = 128;

/// Returns the slot in which the thread `pthread` has `value`.
pub fn slot_with(
    memory: &impl Memory,
    processor: Processor,
    pthread: u64,
    value: u64,
) -> Option<LocalSlot> {
    // musl's structure begins with its own address. On x86-64 so does glibc's, which has it again
    // where musl points to another thread.
    let is_own = |index| memory.get(slot(pthread, index)) == Some(pthread);
    let is_musl = is_own(0) && !is_own(2);
    let holds_it = |base, index| memory.get(slot(base, index)) == Some(value);
    let (word, entry) = if is_musl {
        // A thread's storage for libraries can lie between it and its table, and `dlopen` enlarges
        // that for later threads. So the pointer is followed. The table ends the thread's mapping.
        (1..MUSL_WORDS).find_map(|word| {
            let ends_page = |table: &u64| slot(*table, MUSL_KEYS).is_multiple_of(4096);
            let table = memory.get(slot(pthread, word)).filter(ends_page)?;
            Some((word, 1 + (0..MUSL_KEYS).find(|key| holds_it(table, *key))?))
        })?
    } else {
        // The first match is the key's, because glibc also keeps the start routine's argument
        // further on.
        ((1..GLIBC_SEARCH_WORDS).find(|word| holds_it(pthread, *word))?, 0)
    };
    // On x86-64 the thread pointer is the pthread. On aarch64 the structure ends there.
    let to_thread_pointer = match processor {
        Processor::X86_64 => 0,
        Processor::Aarch64 if is_musl => MUSL_WORDS,
        Processor::Aarch64 => words_of_glibcs_structure(memory, pthread)?,
    };
    Some(LocalSlot { word: (word - to_thread_pointer) as i16, entry: entry as u16 })
}

/// At the thread pointer, glibc has a pointer to the table of each module's thread-local storage. The
/// first module's storage follows closely.
fn words_of_glibcs_structure(memory: &impl Memory, pthread: u64) -> Option<i32> {
    const MAX_STATIC_STORAGE_BYTES: u64 = 64 << 10;
    (0..2 * GLIBC_SEARCH_WORDS).step_by(2).find(|index| {
        let address = slot(pthread, *index);
        let first = memory.get(address).and_then(|table| memory.get::<u64>(slot(table, 2)));
        let distance = first.map(|first| first.wrapping_sub(address));
        memory.get(slot(address, 1)) == Some(0u64)
            && distance.is_some_and(|it| (16..MAX_STATIC_STORAGE_BYTES).contains(&it))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[derive(Default)]
    struct Words(HashMap<u64, u64>);

    impl Memory for Words {
        fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
            into.copy_from_slice(&self.0.get(&address).unwrap_or(&0).to_le_bytes());
            Some(())
        }
    }

    #[test]
    fn on_musl_the_slot_holds_for_a_thread_that_began_after_a_library_was_loaded() {
        const KEY: i32 = 3;
        let mut memory = Words::default();
        // This is the layout on aarch64, where the storage lies between the structure and the table.
        let mut add_thread = |end: u64, storage_words: i32, value: u64| {
            let table = slot(end, -MUSL_KEYS);
            let pthread = slot(table, -storage_words - MUSL_WORDS);
            let thread_pointer = slot(pthread, MUSL_WORDS);
            memory.0.extend([
                (pthread, pthread),
                (slot(pthread, 14), table),
                (slot(thread_pointer, 2), value),
                (slot(table, KEY), value),
            ]);
            (pthread, thread_pointer)
        };
        let (early, late) = (add_thread(0x10_0000, 8, 0xa0), add_thread(0x20_0000, 500, 0xb0));
        let slot = slot_with(&memory, Processor::Aarch64, early.0, 0xa0).unwrap();
        assert_eq!([early, late].map(|it| slot.read(&memory, it.1)), [Some(0xa0), Some(0xb0)]);
    }
}
