//! Writes the steps of a recipe, and the runs of them that all libraries need.

use jprof_common::{
    context::{MAX_RECIPE_STEPS, Recipe, Step, action},
    heap::REFERENCES_NARROW,
    layout::CollectionLayout,
};

use crate::hotspot::{ClassWatch, Objects};

/// The classes of the JDK that recipes need, or the ones that those extend.
pub const JDK_CLASSES: [&str; 12] = [
    ABSTRACT_MAP,
    CONTINUATION,
    VIRTUAL_TASK,
    ENUM,
    HASH_NODE,
    LOCALS,
    REFERENCE,
    STRING,
    THREAD,
    THREAD_LOCAL,
    WRAPPED_MAPS[0],
    WRAPPED_MAPS[1],
];
pub const ABSTRACT_MAP: &str = "java/util/AbstractMap";
pub const ENUM: &str = "java/lang/Enum";
pub const HASH_NODE: &str = "java/util/HashMap$Node";
pub const WRAPPED_MAPS: [&str; 2] =
    ["java/util/Collections$SynchronizedMap", "java/util/Collections$UnmodifiableMap"];
const CONTINUATION: &str = "jdk/internal/vm/Continuation";
const VIRTUAL_TASK: &str = "java/lang/VirtualThread$VThreadContinuation$1";
const LOCALS: &str = "java/lang/ThreadLocal$ThreadLocalMap";
const REFERENCE: &str = "java/lang/ref/Reference";
const STRING: &str = "java/lang/String";
const THREAD: &str = "java/lang/Thread";
const THREAD_LOCAL: &str = "java/lang/ThreadLocal";

/// Holds an object. The runs of steps in this file overwrite the last five.
#[derive(Clone, Copy)]
pub enum Register {
    Store,
    Array,
    Values,
    Item,
    Span,
    Ids,
    TraceId,
    Root,
    RootIds,
    Thread,
    Table,
    Entry,
    Text,
    Bytes,
}

/// What an item of the output is. The logging context's keys follow, in their order.
pub mod slot {
    pub const TRACE_ID: u8 = 0;
    pub const SPAN_ID: u8 = 1;
    pub const START: u8 = 2;
    pub const NAME: u8 = 3;
    pub const METHOD: u8 = 4;
    pub const END: u8 = 5;
    pub const FIRST_KEY: u8 = 6;
}

/// A place among the steps.
#[derive(Clone, Copy)]
pub struct Label(usize);

/// Finds a `ThreadLocal`'s entry in any thread.
#[derive(Clone, Copy)]
pub struct ThreadLocal {
    hash: u32,
    is_inheritable: bool,
}

impl ThreadLocal {
    pub fn read(objects: &Objects<'_>, object: u64) -> Option<Self> {
        // Libraries make anonymous subclasses, of either kind.
        let is_inheritable = objects.is_kind_of(object, "java/lang/InheritableThreadLocal");
        Some(Self { hash: objects.value(object, "threadLocalHashCode")?, is_inheritable })
    }
}

/// Each method that returns `None` has found a class or a field missing.
pub struct Writer<'a> {
    pub objects: &'a Objects<'a>,
    pub classes: &'a ClassWatch,
    /// Each `otherwise` is the number of a label.
    steps: Vec<Step>,
    labels: Vec<usize>,
    is_remembering: bool,
}

impl<'a> Writer<'a> {
    pub fn new(objects: &'a Objects<'a>, classes: &'a ClassWatch) -> Self {
        Self { objects, classes, steps: Vec::new(), labels: vec![0], is_remembering: false }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// `None` if it is too long.
    pub fn finish(self) -> Option<Box<Recipe>> {
        let mut recipe: Box<Recipe> = bytemuck::zeroed_box();
        for (into, step) in recipe.0.iter_mut().zip(&self.steps) {
            *into = Step { otherwise: self.labels[usize::from(step.otherwise)] as u16, ..*step };
        }
        (self.steps.len() < MAX_RECIPE_STEPS).then_some(recipe)
    }

    /// Adds all that `write` does or nothing, and returns which. `write` gets the place after its steps.
    pub fn part(&mut self, write: impl FnOnce(&mut Self, Label) -> Option<()>) -> bool {
        let (length, end) = (self.steps.len(), self.label());
        let is_whole = write(self, end).is_some();
        if !is_whole {
            self.steps.truncate(length);
        }
        self.place(end);
        is_whole
    }

    /// The same for the first part, whose output is kept for the thread's next samples. It must
    /// `watch` each field that can change.
    pub fn remembered_part(&mut self, write: impl FnOnce(&mut Self, Label) -> Option<()>) -> bool {
        let jvm = self.objects.jvm;
        let CollectionLayout { is_active, count, .. } = jvm.layout.collection;
        if jvm.moves_concurrently || is_active == 0 || count == 0 {
            return self.part(write);
        }
        self.part(|writer, end| {
            writer.add(action::READ_ANEW, [Register::Store; 2], 0, end);
            writer.is_remembering = true;
            let is_whole = writer.part(write);
            writer.is_remembering = false;
            writer.add_sure(action::REMEMBER, [Register::Store; 2], 0);
            is_whole.then_some(())
        })
    }

    /// `size` is `None` for a reference.
    pub fn watch(
        &mut self,
        object: Register,
        field: (u64, &'static str),
        size: Option<u8>,
    ) -> Option<()> {
        let offset = self.offset(field.0, field.1)?;
        let is_narrow = self.objects.jvm.layout.heap.references == REFERENCES_NARROW;
        if self.is_remembering {
            let step = self.add_sure(action::WATCH, [object; 2], 0);
            (step.offset, step.size) = (offset, size.unwrap_or(if is_narrow { 4 } else { 8 }));
        }
        Some(())
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    /// Puts it before the next step.
    pub fn place(&mut self, label: Label) -> Label {
        self.labels[label.0] = self.steps.len();
        label
    }

    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.place(label)
    }

    fn add(
        &mut self,
        action: u8,
        [from, to]: [Register; 2],
        value: u64,
        otherwise: Label,
    ) -> &mut Step {
        let (from, to, otherwise) = (from as u8, to as u8, otherwise.0 as u16);
        self.steps.push_mut(Step { action, from, to, size: 0, offset: 0, otherwise, value })
    }

    /// For a step that cannot fail.
    fn add_sure(&mut self, action: u8, registers: [Register; 2], value: u64) -> &mut Step {
        self.add(action, registers, value, Label(0))
    }

    pub fn jump(&mut self, to: Label) {
        self.add(action::JUMP, [Register::Store; 2], 0, to);
    }

    pub fn miss(&mut self, then: Label) {
        self.add(action::MISS, [Register::Store; 2], 0, then);
    }

    pub fn offset(&self, class: u64, field: &'static str) -> Option<u16> {
        self.objects.offset(class, field)?.try_into().ok()
    }

    /// Loads from the first register into the second.
    pub fn field(
        &mut self,
        registers: [Register; 2],
        field: (u64, &'static str),
        if_null: Label,
    ) -> Option<&mut Step> {
        let offset = self.offset(field.0, field.1)?;
        let step = self.add(action::FIELD, registers, 0, if_null);
        step.offset = offset;
        Some(step)
    }

    /// The same, for an object that can only be of one class.
    pub fn field_of(
        &mut self,
        class: u64,
        registers: [Register; 2],
        field: (u64, &'static str),
        if_null: Label,
    ) -> Option<()> {
        self.field(registers, field, if_null).map(|step| step.value = class)
    }

    pub fn string(
        &mut self,
        registers: [Register; 2],
        field: (u64, &'static str),
        if_null: Label,
    ) -> Option<()> {
        self.field_of(self.classes.get(STRING)?, registers, field, if_null)
    }

    /// Loads the element that lies so many places after the index.
    pub fn element(&mut self, registers: [Register; 2], after: u16, if_null: Label) -> &mut Step {
        let step = self.add(action::ELEMENT, registers, 0, if_null);
        step.offset = after;
        step
    }

    pub fn rewind(&mut self, array: Register) {
        self.seek(array, 0);
    }

    pub fn seek(&mut self, table: Register, hash: u32) {
        self.add_sure(action::SEEK, [table; 2], hash.into());
    }

    /// Goes to `again`, unless the index is now past the array's end.
    pub fn advance(&mut self, array: Register, by: u64, again: Label) {
        self.add(action::ADVANCE, [array; 2], by, again);
    }

    pub fn is_class(&mut self, object: Register, class: u64, otherwise: Label) {
        self.add(action::IS_CLASS, [object; 2], class, otherwise);
    }

    pub fn are_same(&mut self, registers: [Register; 2], otherwise: Label) {
        self.add(action::SAME, registers, 0, otherwise);
    }

    pub fn copy(&mut self, registers: [Register; 2]) {
        self.add_sure(action::COPY, registers, 0);
    }

    fn has_bytes(&mut self, object: Register, offset: u32, bytes: &[u8], otherwise: Label) {
        for (index, part) in bytes.chunks(8).enumerate() {
            let value = part.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
            let step = self.add(action::EQUALS, [object; 2], value, otherwise);
            (step.offset, step.size) = (offset as u16 + 8 * index as u16, part.len() as u8);
        }
    }

    /// Whether `Text` holds a string that is `text`, which must be ASCII.
    pub fn is_text(&mut self, text: &str, otherwise: Label) -> Option<()> {
        let (string, heap) = (self.classes.get(STRING)?, &self.objects.jvm.layout.heap);
        let is_compact = self.objects.static_value::<u8>(string, "COMPACT_STRINGS") == Some(1);
        let bytes = match is_compact {
            true => text.as_bytes().to_vec(),
            false => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        };
        let length = if heap.string_coder == 0 { text.len() } else { bytes.len() } as u32;
        self.field([Register::Text, Register::Bytes], (string, "value"), otherwise)?;
        self.has_bytes(Register::Bytes, heap.array_length, &length.to_le_bytes(), otherwise);
        self.has_bytes(Register::Bytes, heap.array_data, &bytes, otherwise);
        Some(())
    }

    pub fn is_string(&mut self, object: Register, otherwise: Label) -> Option<()> {
        self.classes.get(STRING).map(|string| self.is_class(object, string, otherwise))
    }

    pub fn put_text(&mut self, string: Register, slot: u8, otherwise: Label) -> Option<()> {
        self.field([string, Register::Bytes], (self.classes.get(STRING)?, "value"), otherwise)?;
        self.add_sure(action::PUT_TEXT, [string, Register::Bytes], slot.into());
        Some(())
    }

    /// Puts out a field that holds a string, unless it is null.
    pub fn put_string(
        &mut self,
        object: Register,
        field: (u64, &'static str),
        slot: u8,
    ) -> Option<()> {
        let end = self.label();
        self.string([object, Register::Text], field, end)?;
        self.put_text(Register::Text, slot, end)?;
        self.place(end);
        Some(())
    }

    pub fn put_long(
        &mut self,
        object: Register,
        field: (u64, &'static str),
        slot: u8,
    ) -> Option<()> {
        let offset = self.offset(field.0, field.1)?;
        let step = self.add_sure(action::PUT_LONG, [object; 2], slot.into());
        (step.offset, step.size) = (offset, 8);
        Some(())
    }

    /// The one class of this name that extends `parent`.
    pub fn subclass(&self, parent: u64, name: &str) -> Option<u64> {
        self.objects.subclasses_named(parent, name).first().copied()
    }

    /// Loads the thread's value into `Store`. A table can have a thousand slots, so this probes as the JDK does.
    pub fn thread_local(&mut self, local: ThreadLocal, if_unset: Label) -> Option<()> {
        use Register::{Entry, Store, Table, Text, Thread};
        let [thread, locals, key, reference] =
            [THREAD, LOCALS, THREAD_LOCAL, REFERENCE].map(|it| self.classes.get(it));
        let weak = self.subclass(reference?, "java/lang/ref/WeakReference")?;
        let entry = self.subclass(weak, &format!("{LOCALS}$Entry"))?;
        let map = if local.is_inheritable { "inheritableThreadLocals" } else { "threadLocals" };
        let (probe, next) = (self.label(), self.label());
        self.add(action::THREAD, [Thread; 2], 0, if_unset);
        // While JDK 21 freezes or thaws a virtual thread, the current thread is its carrier.
        self.part(|writer, end| {
            let (continuation, task) =
                (writer.classes.get(CONTINUATION)?, writer.classes.get(VIRTUAL_TASK)?);
            writer.field([Thread, Entry], (thread?, "cont"), end)?;
            writer.field([Entry, Entry], (continuation, "target"), end)?;
            writer.is_class(Entry, task, end);
            writer.add_sure(action::FORGET, [Entry; 2], 0);
            writer.field([Entry, Thread], (task, "val$vthread"), end).map(drop)
        });
        self.field_of(locals?, [Thread, Table], (thread?, map), if_unset)?;
        self.field([Table, Table], (locals?, "table"), if_unset)?;
        self.seek(Table, local.hash);
        self.jump(probe);
        self.place(next);
        self.advance(Table, 1, probe);
        self.rewind(Table);
        self.place(probe);
        self.element([Table, Entry], 0, if_unset).value = entry;
        self.field([Entry, Text], (entry, "referent"), next)?;
        let hash = self.offset(key?, "threadLocalHashCode")?;
        self.has_bytes(Text, hash.into(), &local.hash.to_le_bytes(), next);
        // Some pools drop a thread's whole map between tasks.
        self.watch(Thread, (thread?, map), None)?;
        self.watch(Entry, (entry, "value"), None)?;
        self.field([Entry, Store], (entry, "value"), if_unset).map(drop)
    }
}
