//! Reads a thread's context from the heap: its span, and values of its logging context.
//!
//! Each library, and each release of one, keeps those in different places. So userspace, which can
//! find fields by name, writes a [`Recipe`] of simple steps, and a [`Reader`] follows the recipe,
//! starting from the thread's object.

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
pub const MAX_RECIPE_STEPS: usize = 256;
/// A recipe has loops, so a reading can take more steps than the recipe has.
pub const MAX_STEPS_TAKEN: u32 = 320;
pub const REGISTERS: usize = 16;
pub const MAX_TEXT_BYTES: usize = 256;
pub const MAX_OUTPUT_BYTES: usize = 2048;
/// Each item of the output begins with a byte for its slot, a byte that says whether it is UTF-16,
/// and two bytes for its length.
const ITEM_HEADER_BYTES: usize = 4;
/// This many bytes of an object are copied with one read.
const COPIED_BYTES: usize = 64;
/// No object with a field is smaller.
const MIN_OBJECT_BYTES: usize = 16;
const MEMOS: usize = 32;

/// The actions of a recipe's steps. The names in these comments are fields of [`Step`]. After a
/// step that succeeds, the reader goes on to the next one. After one that fails, it goes to the
/// step `otherwise`.
pub mod action {
    /// Ends the reading.
    pub const END: u8 = 0;
    /// Always fails, and so jumps to `otherwise`.
    pub const JUMP: u8 = 1;
    /// Notes that there is a context which cannot be read, and fails.
    pub const MISS: u8 = 2;
    /// Loads the object that the field at `offset` of `from` refers to into `to`, and fails for
    /// null. Unless `value` is zero, the object must be of that class. If it is not, it has moved,
    /// and the whole reading is given up.
    pub const FIELD: u8 = 3;
    /// Loads an element of the array in `from`, as [`FIELD`] loads a field. The element is `offset`
    /// places after the reader's index.
    pub const ELEMENT: u8 = 4;
    /// Sets the index to `value`, wrapped to the length of the hash table in `from`.
    pub const SEEK: u8 = 5;
    /// Adds `value` to the index, and succeeds once the index is past the end of the array in
    /// `from`.
    pub const ADVANCE: u8 = 6;
    /// Succeeds if the object in `from` is of the class `value`.
    pub const IS_CLASS: u8 = 7;
    /// Succeeds if the `size` bytes at `offset` of `from` equal `value`.
    pub const EQUALS: u8 = 8;
    /// Succeeds if `from` and `to` hold the same object.
    pub const SAME: u8 = 9;
    /// Puts the object in `from` into `to` as well.
    pub const COPY: u8 = 10;
    /// Outputs the string in `from`, whose array is in `to`, for the slot `value`.
    pub const PUT_TEXT: u8 = 11;
    /// Outputs the eight bytes at `offset` of `from`, for the slot `value`.
    pub const PUT_LONG: u8 = 12;
    /// Loads the thread's object into `to`.
    pub const THREAD: u8 = 13;
    /// Succeeds if the thread has no valid memo. Otherwise it copies the memo to the output, and
    /// fails. It must be the first step.
    pub const IS_MEMO_STALE: u8 = 14;
    /// Notes that the memo is valid only while the `size` bytes at `offset` of `from` stay as they
    /// are.
    pub const WATCH: u8 = 15;
    /// Saves the output so far as the thread's memo.
    pub const SAVE_MEMO: u8 = 16;
    /// Keeps [`SAVE_MEMO`] from saving a valid memo in this reading.
    pub const DISABLE_MEMO: u8 = 17;
}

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
            action::EQUALS | action::WATCH | action::PUT_LONG => {
                let word = source.word(memory, heap, offset, step.size.into())?;
                if step.action == action::EQUALS {
                    return Some(word == step.value);
                }
                if step.action == action::WATCH {
                    let address = source.address.wrapping_add(offset);
                    self.memos[self.memo_index()].watch(address, mask_of(step.size.into()), word);
                } else {
                    self.put(step, false, 8)?.copy_from_slice(&word.to_le_bytes());
                }
            }
            action::IS_MEMO_STALE => return Some(!self.restore_memo(memory, layout)?),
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
                self.has_missed = 1;
                return Some(false);
            }
            _ => return Some(false),
        }
        Some(true)
    }

    #[inline(always)]
    fn memo_index(&self) -> usize {
        slot_for::<MEMOS>(self.thread)
    }

    /// Copies the thread's memo to the output if it is still valid, and returns whether it was.
    /// Otherwise, this begins a new memo.
    #[inline(always)]
    fn restore_memo(&mut self, memory: &impl Memory, layout: &JvmLayout) -> Option<bool> {
        let collections = memory.get(layout.collection.count)?;
        let owner = Owner { thread: self.thread, jvm: layout.id, collections };
        let memo = &mut self.memos[self.memo_index()];
        if memo.is_valid_for(memory, owner) {
            (self.length, *self.output.first_chunk_mut()?) = (memo.length, memo.output);
            return Some(true);
        }
        memo.clear();
        // A collection is counted as it begins, and moves objects after that. So a memo that was
        // made during one would look valid although its objects have moved.
        if memory.get::<u8>(layout.collection.is_active)? == 0 {
            self.owner = owner;
        }
        Some(false)
    }

    #[inline(always)]
    fn save_memo(&mut self) {
        let memo = &mut self.memos[self.memo_index()];
        let fits = self.length <= 8 * MEMO_WORDS as u64 && memo.can_be_checked();
        if let Some(output) = self.output.first_chunk().filter(|_| fits && self.has_missed == 0) {
            (memo.owner, memo.length, memo.output) = (self.owner, self.length, *output);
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
        self.length = (start + ITEM_HEADER_BYTES + bytes) as u64;
        let item = bytemuck::bytes_of_mut(&mut self.output)
            .get_mut(start..)
            .filter(|_| self.length < MAX_OUTPUT_BYTES as u64)?;
        let (header, content) = item.split_first_chunk_mut::<ITEM_HEADER_BYTES>()?;
        *header = [step.value as u8, is_utf16.into(), bytes as u8, (bytes >> 8) as u8];
        content.get_mut(..bytes)
    }
}

pub struct Item<'a> {
    pub slot: u8,
    pub is_utf16: bool,
    pub bytes: &'a [u8],
}

/// Returns the items in a reader's output.
pub fn items(mut output: &[u8]) -> impl Iterator<Item = Item<'_>> {
    core::iter::from_fn(move || {
        let &[slot, is_utf16, low, high] = output.split_off(..ITEM_HEADER_BYTES)? else {
            return None;
        };
        let bytes = output.split_off(..u16::from_le_bytes([low, high]).into())?;
        Some(Item { slot, is_utf16: is_utf16 != 0, bytes })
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
