//! Assembles a recipe, step by step.

use std::hash::{DefaultHasher, Hasher};

use jprof_common::{
    context::{MAX_RECIPE_STEPS, Recipe, Step, action},
    heap::REFERENCES_NARROW,
    layout::CollectionLayout,
};

use super::view::JvmView;

/// A class, and the name of a field that it declares or inherits.
pub type Field = (u64, &'static str);

/// A register holds one object while a recipe runs. The lettered ones are for a source's own use,
/// and it may import them under names of its own. The steps for strings, thread-locals and maps
/// overwrite the last five, so a source cannot keep an object in those.
#[derive(Clone, Copy)]
pub enum Register {
    /// Receives the value of a thread-local.
    Store,
    A,
    B,
    C,
    D,
    E,
    F,
    G,
    H,
    I,
    J,
    Thread,
    Table,
    Entry,
    Text,
    Bytes,
}

/// A place in the recipe that steps can jump to.
#[derive(Clone, Copy)]
pub struct Label(usize);

/// Each method adds steps to the recipe. A method returns `None` if a class or a field that it
/// needs is missing. A step that fails at run time jumps to the label that it was given, and a pair
/// of registers is always the one to read and then the one to write.
pub struct Writer<'a> {
    pub jvm: &'a JvmView<'a>,
    /// Until the recipe is finished, each step's `otherwise` is the number of a label.
    steps: Vec<Step>,
    /// The index of the step that each label stands before.
    labels: Vec<usize>,
    is_memoizing: bool,
    /// The number of the source that is being written, which each item of its output carries.
    pub(super) source: u8,
    /// The class of the array in a string, or zero if that is not known.
    pub(super) string_array: u64,
    /// Whether a source of spans should output what makes up a `Parent`, and its service's name.
    pub wants_parent: bool,
    pub wants_service_name: bool,
}

impl<'a> Writer<'a> {
    pub fn new(jvm: &'a JvmView<'a>, string_array: u64) -> Self {
        Self {
            jvm,
            steps: Vec::new(),
            labels: vec![0],
            is_memoizing: false,
            source: 0,
            string_array,
            wants_parent: false,
            wants_service_name: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Resolves the labels and returns the recipe, or `None` if it has too many steps.
    pub fn finish(self) -> Option<Box<Recipe>> {
        let mut recipe: Box<Recipe> = bytemuck::zeroed_box();
        for (into, step) in recipe.0.iter_mut().zip(&self.steps) {
            *into = Step { otherwise: self.labels[usize::from(step.otherwise)] as u16, ..*step };
        }
        (self.steps.len() < MAX_RECIPE_STEPS).then_some(recipe)
    }

    /// Keeps the steps that `write` adds only if it succeeds, and returns whether it did. `write`
    /// gets a label for the place after its steps.
    pub fn all_or_nothing(&mut self, write: impl FnOnce(&mut Self, Label) -> Option<()>) -> bool {
        let length = self.steps.len();
        let end = self.label();
        let is_whole = write(self, end).is_some();
        if !is_whole {
            self.steps.truncate(length);
        }
        self.place(end);
        is_whole
    }

    /// Works like [`Self::all_or_nothing`], but the kernel keeps the output of these steps for the
    /// thread's next samples, until a collection begins or a watched field changes. `write` must
    /// [`Self::watch`] each field that can change, or call [`Self::disable_memo`] on the way. An
    /// object's address stands for a request only if the library never reuses the object. With over
    /// eight watched fields no memo is kept. These sections cannot be nested.
    pub fn memoized(&mut self, write: impl FnOnce(&mut Self, Label) -> Option<()>) -> bool {
        let CollectionLayout { is_active, count, .. } = self.jvm.layout().collection;
        if self.jvm.moves_concurrently() || is_active == 0 || count == 0 {
            return self.all_or_nothing(write);
        }
        self.all_or_nothing(|writer, end| {
            let first = writer.steps.len();
            writer.add(action::IS_MEMO_STALE, [Register::Store; 2], 0, end);
            writer.is_memoizing = true;
            let is_whole = writer.all_or_nothing(write);
            writer.is_memoizing = false;
            writer.add_infallible(action::SAVE_MEMO, [Register::Store; 2], 0);
            let mut hasher = DefaultHasher::new();
            hasher.write(bytemuck::cast_slice(&writer.steps[first..]));
            writer.steps[first].value = hasher.finish();
            is_whole.then_some(())
        })
    }

    /// Makes the memoized output depend on a field of `size` bytes, or on a reference if `size` is
    /// `None`. Outside [`Self::memoized`], this only checks that the field exists.
    pub fn watch(&mut self, object: Register, field: Field, size: Option<u8>) -> Option<()> {
        let offset = self.offset(field.0, field.1)?;
        let is_narrow = self.jvm.layout().heap.references == REFERENCES_NARROW;
        if self.is_memoizing {
            let step = self.add_infallible(action::WATCH, [object; 2], 0);
            (step.offset, step.size) = (offset, size.unwrap_or(if is_narrow { 4 } else { 8 }));
        }
        Some(())
    }

    /// Keeps the kernel from memoizing the output of a reading that comes this way.
    pub fn disable_memo(&mut self) {
        if self.is_memoizing {
            self.add_infallible(action::DISABLE_MEMO, [Register::Store; 2], 0);
        }
    }

    /// Makes a label, which must be placed before the recipe is finished.
    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    /// Places `label` before the next step.
    pub fn place(&mut self, label: Label) -> Label {
        self.labels[label.0] = self.steps.len();
        label
    }

    /// Makes a label for the next step.
    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.place(label)
    }

    pub(super) fn add(
        &mut self,
        action: u8,
        [from, to]: [Register; 2],
        value: u64,
        otherwise: Label,
    ) -> &mut Step {
        let (from, to, otherwise) = (from as u8, to as u8, otherwise.0 as u16);
        self.steps.push_mut(Step { action, from, to, size: 0, offset: 0, otherwise, value })
    }

    /// Adds a step that never jumps.
    pub(super) fn add_infallible(
        &mut self,
        action: u8,
        registers: [Register; 2],
        value: u64,
    ) -> &mut Step {
        self.add(action, registers, value, Label(0))
    }

    pub fn jump(&mut self, to: Label) {
        self.add(action::JUMP, [Register::Store; 2], 0, to);
    }

    /// Notes that the thread has a context which cannot be read, and goes to `then`.
    pub fn miss(&mut self, then: Label) {
        self.add(action::MISS, [Register::Store; 2], 0, then);
    }

    pub fn offset(&self, class: u64, field: &'static str) -> Option<u16> {
        self.jvm.offset(class, field)?.try_into().ok()
    }

    /// Loads the object that a field refers to.
    pub fn load_field(
        &mut self,
        registers: [Register; 2],
        field: Field,
        if_null: Label,
    ) -> Option<&mut Step> {
        let offset = self.offset(field.0, field.1)?;
        let step = self.add(action::FIELD, registers, 0, if_null);
        step.offset = offset;
        Some(step)
    }

    /// Loads a field whose object can only be of `class`. If the object has another class, it has
    /// moved, and the whole output is discarded.
    pub fn load_field_of_class(
        &mut self,
        class: u64,
        registers: [Register; 2],
        field: Field,
        if_null: Label,
    ) -> Option<()> {
        self.load_field(registers, field, if_null).map(|step| step.value = class)
    }

    /// Loads the element of an array that lies `after` places past the index. An element past the
    /// array's end counts as null.
    pub fn load_element(
        &mut self,
        registers: [Register; 2],
        after: u16,
        if_null: Label,
    ) -> &mut Step {
        let step = self.add(action::ELEMENT, registers, 0, if_null);
        step.offset = after;
        step
    }

    /// Sets the index to the first element of an array.
    pub fn rewind(&mut self, array: Register) {
        self.seek(array, 0);
    }

    /// Sets the index to the bucket for `hash`, in a table whose length is a power of two.
    pub fn seek(&mut self, table: Register, hash: u32) {
        self.add_infallible(action::SEEK, [table; 2], hash.into());
    }

    /// Adds `by` to the index, and goes to `again` unless the index is then past the array's end.
    pub fn advance(&mut self, array: Register, by: u64, again: Label) {
        self.add(action::ADVANCE, [array; 2], by, again);
    }

    /// Checks that an object is of exactly this class. A subclass fails the check.
    pub fn check_class(&mut self, object: Register, class: u64, otherwise: Label) {
        self.add(action::IS_CLASS, [object; 2], class, otherwise);
    }

    /// Checks that an object is of this class or of any subclass, even one that is loaded later.
    /// `class` must not be an interface, or lie more than seven levels below `Object`.
    pub fn check_kind(&mut self, object: Register, class: u64, otherwise: Label) -> Option<()> {
        let offset = self.jvm.ancestor_offset(class)?.try_into().ok()?;
        self.add(action::IS_KIND_OF, [object; 2], class, otherwise).offset = offset;
        Some(())
    }

    /// Checks that a primitive field of `size` bytes has this value. A `boolean` has one byte, and
    /// is 0 or 1.
    pub fn check_value(
        &mut self,
        object: Register,
        field: Field,
        size: usize,
        value: u64,
        otherwise: Label,
    ) -> Option<()> {
        let offset = self.offset(field.0, field.1)?;
        self.check_bytes(object, offset.into(), &value.to_le_bytes()[..size], otherwise);
        Some(())
    }

    /// Checks that none of these flags is set in a field of type `int`.
    pub fn check_flags_clear(
        &mut self,
        object: Register,
        field: Field,
        flags: u32,
        otherwise: Label,
    ) -> Option<()> {
        let offset = self.offset(field.0, field.1)?;
        let step = self.add(action::LACKS_BITS, [object; 2], flags.into(), otherwise);
        (step.offset, step.size) = (offset, 4);
        Some(())
    }

    /// Loads a field whose object should be of `class` or of a subclass, and goes to `otherwise` if
    /// it is null or something else.
    pub fn load_field_of_kind(
        &mut self,
        class: u64,
        registers: [Register; 2],
        field: Field,
        otherwise: Label,
    ) -> Option<()> {
        self.load_field(registers, field, otherwise)?;
        self.check_kind(registers[1], class, otherwise)
    }

    /// Checks that fields of type `long` in two objects have the same value.
    pub fn check_equal_longs(
        &mut self,
        fields: [(Register, Field); 2],
        otherwise: Label,
    ) -> Option<()> {
        let actions = [action::LOAD_NUMBER, action::IS_NUMBER];
        for (action, (object, field)) in actions.into_iter().zip(fields) {
            let offset = self.offset(field.0, field.1)?;
            let step = self.add(action, [object; 2], 0, otherwise);
            (step.offset, step.size) = (offset, 8);
        }
        Some(())
    }

    /// Begins a loop whose body runs at most `rounds` times, and returns the label for
    /// [`Self::repeat`]. These loops cannot be nested.
    pub fn begin_loop(&mut self, rounds: u64) -> Label {
        self.add_infallible(action::BEGIN_LOOP, [Register::Store; 2], rounds - 1);
        self.here()
    }

    /// Goes back to the start of a loop, unless that has used up its rounds.
    pub fn repeat(&mut self, start: Label) {
        self.add(action::REPEAT, [Register::Store; 2], 0, start);
    }

    /// Checks that two registers hold the same object.
    pub fn check_same(&mut self, registers: [Register; 2], otherwise: Label) {
        self.add(action::SAME, registers, 0, otherwise);
    }

    /// Copies a register. The object must be no array or string, since their headers are not copied.
    pub fn copy(&mut self, registers: [Register; 2]) {
        self.add_infallible(action::COPY, registers, 0);
    }

    pub(super) fn check_bytes(
        &mut self,
        object: Register,
        offset: u32,
        bytes: &[u8],
        otherwise: Label,
    ) {
        for (index, part) in bytes.chunks(8).enumerate() {
            let value = part.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
            let step = self.add(action::EQUALS, [object; 2], value, otherwise);
            (step.offset, step.size) = (offset as u16 + 8 * index as u16, part.len() as u8);
        }
    }

    /// Outputs a field of type `long`.
    pub fn put_long(&mut self, object: Register, field: Field, slot: u8) -> Option<()> {
        self.put_number(object, field, 8, slot)
    }

    /// Outputs a primitive field of `size` bytes, extended with zeroes.
    pub fn put_number(&mut self, object: Register, field: Field, size: u8, slot: u8) -> Option<()> {
        let offset = self.offset(field.0, field.1)?;
        let step = self.add_output(action::PUT_NUMBER, [object; 2], slot);
        (step.offset, step.size) = (offset, size);
        Some(())
    }

    pub(super) fn add_output(
        &mut self,
        action: u8,
        registers: [Register; 2],
        slot: u8,
    ) -> &mut Step {
        self.add_infallible(action, registers, u16::from_le_bytes([slot, self.source]).into())
    }
}
