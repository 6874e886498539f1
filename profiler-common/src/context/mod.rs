//! Reads a thread's context from the heap: its request, its span, and values of its logging context.
//!
//! Each library, and each release of one, keeps those in different places. So userspace, which can
//! find fields by name, writes a [`Recipe`] of simple steps, and a [`Reader`] follows the recipe,
//! starting from the thread's object.

pub mod action;
mod memo;

use bytemuck::{Pod, Zeroable};

use self::memo::{MEMO_WORDS, Memo, Owner};
use crate::{
    forwarding::AnyView,
    heap::{self, MOVED, REFERENCES_NARROW},
    layout::{HeapLayout, JvmLayout},
    memory::Memory,
    method::slot_for,
    opaque, wrap,
};

pub const MAX_RECIPES: u32 = 256;
pub const MAX_RECIPE_STEPS: usize = 1024;
/// This limit ends a reading that a cycle in the heap would keep going.
pub const MAX_STEPS_TAKEN: u32 = 1024;
pub const REGISTERS: usize = 16;
pub const MAX_TEXT_BYTES: usize = 256;
pub const MAX_OUTPUT_BYTES: usize = 4096;
const OUTPUT_WORDS: usize = MAX_OUTPUT_BYTES / 8;
/// Each item of the output begins with a byte for its slot, a byte that has its source's number
/// above a bit for UTF-16, and two bytes for its length. Items are padded to whole words, so that a
/// memo can be copied word by word.
const ITEM_HEADER_BYTES: usize = 4;
/// This many bytes of an object are copied with one read.
const COPIED_BYTES: usize = 64;
/// No object with a field is smaller.
const MIN_OBJECT_BYTES: usize = 16;
const MEMOS: usize = 64;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Step {
    pub action: u8,
    /// This field and the next are numbers of the reader's registers.
    pub from: u8,
    pub to: u8,
    pub size: u8,
    pub offset: u16,
    pub otherwise: u16,
    pub value: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Recipe(pub [Step; MAX_RECIPE_STEPS]);

/// One of the reader's registers, which holds an object and a copy of its first bytes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Register {
    address: u64,
    class: u64,
    /// How many bytes from the start of the object have been copied into `bytes`.
    copied: u64,
    /// The eight spare bytes let the verifier see that a word at any offset is within bounds.
    bytes: [u8; COPIED_BYTES + 8],
}

impl Register {
    /// Returns the `size` bytes at `offset` in the object, extended with zeroes to a word.
    #[inline(always)]
    fn word(&self, memory: &impl Memory, heap: &HeapLayout, offset: u64, size: u64) -> Option<u64> {
        let mut word = [0; 8];
        if offset.wrapping_add(size) <= self.copied {
            word = *self.bytes.get(wrap::<COPIED_BYTES>(offset as usize)..)?.first_chunk()?;
        } else {
            let into = word.get_mut(..wrap::<8>(size.wrapping_sub(1) as usize) + 1)?;
            AnyView(memory, &heap.forwarding).read(self.address.wrapping_add(offset), into)?;
        }
        Some(u64::from_le_bytes(word) & mask_of(size))
    }

    /// Returns the length of an array. An array's header is always among the copied bytes.
    #[inline(always)]
    fn length(&self, heap: &HeapLayout) -> u64 {
        u64::from(self.header_word(heap.array_length) as u32)
    }

    #[inline(always)]
    fn header_word(&self, offset: u32) -> u64 {
        let bytes = self.bytes.get(wrap::<COPIED_BYTES>(offset as usize)..);
        bytes.and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
    }

    #[inline(always)]
    fn load(&mut self, memory: &impl Memory, heap: &HeapLayout, address: u64) -> Option<()> {
        self.address = address;
        self.copy(&AnyView(memory, &heap.forwarding), heap)?;
        // Shenandoah lets the program write to an object's new copy while references to the old
        // copy remain, so the new copy is the one to read.
        if self.header_word(0) & MOVED == MOVED {
            self.address = self.header_word(0) & !7;
            self.copy(memory, heap)?;
        }
        let word = self.header_word(heap.array_length.wrapping_sub(8));
        self.class = heap::class_in(heap, word).unwrap_or(0);
        Some(())
    }

    #[inline(always)]
    fn copy(&mut self, memory: &impl Memory, heap: &HeapLayout) -> Option<()> {
        self.copied = COPIED_BYTES as u64;
        if memory.read(self.address, &mut self.bytes[..COPIED_BYTES]).is_some() {
            return Some(());
        }
        // The page after a small object may never have been touched, so the second try reads only
        // to the end of the object's page.
        let to_page_end = (!self.address as usize & 4095) + 1;
        let length =
            wrap::<COPIED_BYTES>(to_page_end.max(MIN_OBJECT_BYTES).max(heap.array_length as usize));
        self.copied = length as u64;
        memory.read(self.address, self.bytes.get_mut(..length)?)
    }
}

#[inline(always)]
fn mask_of(bytes: u64) -> u64 {
    u64::MAX >> (64_u64.wrapping_sub(bytes * 8) & 63)
}

/// The state of one reading of a context, and the memos that outlast it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Reader {
    thread: u64,
    /// The owner of the memo that is being made. Its thread is zero if no memo may be made.
    owner: Owner,
    /// The number of the next step.
    next_step: u64,
    /// The current index in an array or a hash table.
    index: u64,
    /// The value that [`action::LOAD_NUMBER`] has read.
    number: u64,
    /// How many more times [`action::REPEAT`] jumps.
    rounds: u64,
    /// The length that the output had when the current section began.
    section_start: u64,
    /// The length of the output, in bytes.
    length: u64,
    /// Non-zero until the recipe has come to its end.
    is_unfinished: u32,
    has_missed: u32,
    registers: [Register; REGISTERS],
    memos: [Memo; MEMOS],
    /// The spare room lets the verifier see that an item at any position is within bounds.
    output: [u64; (MAX_OUTPUT_BYTES + 2 * MAX_TEXT_BYTES) / 8 + 1],
}

impl Reader {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.next_step, self.length, self.is_unfinished, self.has_missed) = (0, 0, 0, 0);
    }

    /// Begins to read the context of `thread`, which is a `java.lang.Thread`.
    #[inline(always)]
    pub fn begin(&mut self, thread: u64) {
        self.clear();
        (self.thread, self.owner.thread, self.is_unfinished) = (thread, 0, 1);
    }

    #[inline(always)]
    pub fn give_up(&mut self) {
        (self.length, self.has_missed) = (0, 1);
    }

    /// Whether the thread may have a context that is not in the output.
    #[inline(always)]
    pub fn has_missed(&self) -> bool {
        self.has_missed | self.is_unfinished != 0
    }

    #[inline(always)]
    pub fn output(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.output)[..wrap::<MAX_OUTPUT_BYTES>(self.length as usize)]
    }

    /// Takes one step of the recipe, and returns whether the reading is over.
    #[inline(always)]
    pub fn step(&mut self, memory: &impl Memory, layout: &JvmLayout, recipe: &Recipe) -> bool {
        let step = &recipe.0[wrap::<MAX_RECIPE_STEPS>(self.next_step as usize)];
        if step.action == action::END {
            self.is_unfinished = 0;
            return true;
        }
        match self.execute(memory, layout, step) {
            Some(true) => self.next_step += 1,
            Some(false) => self.next_step = step.otherwise.into(),
            None => {
                self.give_up();
                return true;
            }
        }
        false
    }

    /// Returns whether the step succeeds, or `None` if the reading must be given up.
    #[inline(always)]
    fn execute(&mut self, memory: &impl Memory, layout: &JvmLayout, step: &Step) -> Option<bool> {
        let heap = &layout.heap;
        let (from, to) = (wrap::<REGISTERS>(step.from.into()), wrap::<REGISTERS>(step.to.into()));
        let (source, offset) = (&self.registers[from], u64::from(step.offset));
        match step.action {
            action::FIELD | action::ELEMENT | action::THREAD => {
                let address = match step.action {
                    action::THREAD => self.thread,
                    _ => self.referred_to(memory, heap, step)?,
                };
                if address == 0 {
                    return Some(false);
                }
                let object = &mut self.registers[to];
                object.load(memory, heap, address)?;
                return (step.value == 0 || object.class == step.value).then_some(true);
            }
            action::SEEK => self.index = step.value & source.length(heap).wrapping_sub(1),
            action::ADVANCE => {
                self.index = self.index.wrapping_add(step.value);
                return Some(self.index >= source.length(heap));
            }
            action::IS_CLASS => return Some(source.class == step.value),
            action::IS_KIND_OF => {
                return Some(
                    source.class == step.value
                        || memory.get::<u64>(source.class.wrapping_add(offset))? == step.value,
                );
            }
            action::EQUALS
            | action::LACKS_BITS
            | action::IS_NUMBER
            | action::LOAD_NUMBER
            | action::WATCH
            | action::PUT_NUMBER => {
                let word = source.word(memory, heap, offset, step.size.into())?;
                match step.action {
                    action::EQUALS => return Some(word == step.value),
                    action::LACKS_BITS => return Some(word & step.value == 0),
                    action::IS_NUMBER => return Some(word == self.number),
                    action::LOAD_NUMBER => self.number = word,
                    action::WATCH => {
                        let address = source.address.wrapping_add(offset);
                        let mask = mask_of(step.size.into());
                        self.memos[self.memo_index()].watch(address, mask, word);
                    }
                    _ => self.put(step, false, 8)?.copy_from_slice(&word.to_le_bytes()),
                }
            }
            action::BEGIN_LOOP => self.rounds = step.value,
            action::REPEAT => {
                let is_over = self.rounds == 0;
                self.rounds = self.rounds.wrapping_sub(1);
                return Some(is_over);
            }
            action::IS_MEMO_STALE => return Some(!self.restore_memo(memory, layout, step.value)?),
            action::SAVE_MEMO => self.save_memo(),
            action::DISABLE_MEMO => self.owner.thread = 0,
            action::SAME => return Some(source.address == self.registers[to].address),
            action::COPY => {
                let Register { address, class, .. } = *source;
                let copy = &mut self.registers[to];
                (copy.address, copy.class, copy.copied) = (address, class, 0);
            }
            action::PUT_TEXT => {
                let array = &self.registers[to];
                let (start, length) = (array.address, array.length(heap) as usize);
                let is_chars = heap.string_coder == 0;
                let is_utf16 = is_chars || source.header_word(heap.string_coder) as u8 != 0;
                let bytes = (length << u8::from(is_chars)).min(MAX_TEXT_BYTES);
                let into = self.put(step, is_utf16, wrap::<{ 2 * MAX_TEXT_BYTES }>(bytes))?;
                AnyView(memory, &heap.forwarding)
                    .read(start.wrapping_add(heap.array_data.into()), into)?;
            }
            action::MISS => {
                // A memo would not repeat the miss.
                (self.has_missed, self.owner.thread) = (1, 0);
                return Some(false);
            }
            _ => return Some(false),
        }
        Some(true)
    }

    #[inline(always)]
    fn memo_index(&self) -> usize {
        slot_for::<MEMOS>(self.thread ^ self.owner.section)
    }

    /// Adds the thread's memo of a section to the output if it is still valid, and returns whether
    /// it was. Otherwise, this begins a new memo.
    #[inline(always)]
    fn restore_memo(
        &mut self,
        memory: &impl Memory,
        layout: &JvmLayout,
        section: u64,
    ) -> Option<bool> {
        let collections = memory.get(layout.collection.count)?;
        self.owner = Owner { thread: self.thread, section, jvm: layout.id, collections };
        self.section_start = self.length;
        let memo = &mut self.memos[self.memo_index()];
        if memo.is_valid_for(memory, self.owner) {
            let start = wrap::<OUTPUT_WORDS>(self.length as usize / 8);
            *self.output.get_mut(start..)?.first_chunk_mut()? = memo.output;
            self.length = self.length.wrapping_add(memo.length);
            return (self.length < MAX_OUTPUT_BYTES as u64).then_some(true);
        }
        memo.clear();
        // A collection is counted as it begins, and moves objects after that. So a memo that was
        // made during one would look valid although its objects have moved.
        if memory.get::<u8>(layout.collection.is_active)? != 0 {
            self.owner.thread = 0;
        }
        Some(false)
    }

    #[inline(always)]
    fn save_memo(&mut self) {
        let memo = &mut self.memos[self.memo_index()];
        let length = self.length.wrapping_sub(self.section_start);
        let start = wrap::<OUTPUT_WORDS>(self.section_start as usize / 8);
        let output = self.output.get(start..).and_then(<[u64]>::first_chunk);
        let fits = length <= 8 * MEMO_WORDS as u64 && memo.can_be_checked();
        if let Some(output) = output.filter(|_| fits && self.owner.thread != 0) {
            memo.output = *output;
            (memo.owner, memo.length) = (self.owner, length);
        }
    }

    /// Returns the object that a step's field or element refers to. The result is zero for null,
    /// and for an index past the end of the array.
    #[inline(always)]
    fn referred_to(&self, memory: &impl Memory, heap: &HeapLayout, step: &Step) -> Option<u64> {
        let source = &self.registers[wrap::<REGISTERS>(step.from.into())];
        let size = opaque(if heap.references == REFERENCES_NARROW { 4 } else { 8 }) as u64;
        let mut offset = u64::from(step.offset);
        if step.action == action::ELEMENT {
            let index = self.index.wrapping_add(offset);
            if index >= source.length(heap) {
                return Some(0);
            }
            offset = ((u64::from(heap.array_data) + size - 1) & size.wrapping_neg()) + index * size;
        }
        Some(heap::object_of(memory, heap, source.word(memory, heap, offset, size)?))
    }

    /// Adds an item to the output, and returns the space for its content.
    #[inline(always)]
    fn put(&mut self, step: &Step, is_utf16: bool, bytes: usize) -> Option<&mut [u8]> {
        let start = wrap::<MAX_OUTPUT_BYTES>(self.length as usize);
        self.length = ((start + ITEM_HEADER_BYTES + bytes + 7) & !7) as u64;
        let item = bytemuck::bytes_of_mut(&mut self.output)
            .get_mut(start..)
            .filter(|_| self.length < MAX_OUTPUT_BYTES as u64)?;
        let (header, content) = item.split_first_chunk_mut::<ITEM_HEADER_BYTES>()?;
        let source = (step.value >> 8) as u8;
        *header =
            [step.value as u8, source << 1 | u8::from(is_utf16), bytes as u8, (bytes >> 8) as u8];
        content.get_mut(..bytes)
    }
}

#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// The number of the source whose steps have output this item.
    pub source: u8,
    pub slot: u8,
    pub is_utf16: bool,
    pub bytes: &'a [u8],
}

/// Returns the items in a reader's output.
pub fn items(mut output: &[u8]) -> impl Iterator<Item = Item<'_>> {
    core::iter::from_fn(move || {
        let &[slot, flags, low, high] = output.split_off(..ITEM_HEADER_BYTES)? else {
            return None;
        };
        let length = usize::from(u16::from_le_bytes([low, high]));
        let padded = (ITEM_HEADER_BYTES + length).next_multiple_of(8) - ITEM_HEADER_BYTES;
        let bytes = &output.split_off(..padded)?[..length];
        Some(Item { source: flags >> 1, slot, is_utf16: flags & 1 != 0, bytes })
    })
}

/// Whether a full collection may be under way. Such a collection changes references before it moves
/// their objects, so a reference can lead to another object of the right class. Other collections
/// leave the old copies intact.
#[inline(always)]
pub fn is_compacting(memory: &impl Memory, layout: &JvmLayout) -> bool {
    let [began, ended] = layout.collection.full_times;
    memory.get::<u8>(layout.collection.is_active) != Some(0)
        && memory
            .get::<u64>(began)
            .zip(memory.get(ended))
            .is_none_or(|(began, ended)| began > ended)
}

/// Returns a number that changes when a collection begins, and when its pause ends. After that the
/// old copies of objects are overwritten, so anything that was read across a change must be
/// discarded.
#[inline(always)]
pub fn collection_stage(memory: &impl Memory, layout: &JvmLayout) -> u64 {
    let count = memory.get::<u32>(layout.collection.count).unwrap_or(0);
    let is_active = memory.get::<u8>(layout.collection.is_active).unwrap_or(0);
    u64::from(count) << u8::BITS | u64::from(is_active)
}
