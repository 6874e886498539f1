//! The steps for the JDK's own classes, which all sources need: strings and thread-locals.

use jprof_common::context::action;

use super::{
    recipe::{Field, Label, Register, Writer},
    view::{Collecting, HeapView, JvmView},
};

/// The classes of the JDK that recipes need, or their ancestors that extend `Object` directly.
pub const JDK_CLASSES: [&str; 14] = [
    ABSTRACT_MAP,
    CONCURRENT_NODE,
    CONTINUATION,
    VIRTUAL_TASK,
    ENUM,
    HASH_NODE,
    LOCALS,
    REFERENCE,
    STRING,
    SYSTEM,
    THREAD,
    THREAD_LOCAL,
    WRAPPED_MAPS[0],
    WRAPPED_MAPS[1],
];
pub const ABSTRACT_MAP: &str = "java/util/AbstractMap";
pub const CONCURRENT_NODE: &str = "java/util/concurrent/ConcurrentHashMap$Node";
pub const ENUM: &str = "java/lang/Enum";
pub const HASH_NODE: &str = "java/util/HashMap$Node";
pub const WRAPPED_MAPS: [&str; 2] =
    ["java/util/Collections$SynchronizedMap", "java/util/Collections$UnmodifiableMap"];
const CONTINUATION: &str = "jdk/internal/vm/Continuation";
const VIRTUAL_TASK: &str = "java/lang/VirtualThread$VThreadContinuation$1";
const LOCALS: &str = "java/lang/ThreadLocal$ThreadLocalMap";
const REFERENCE: &str = "java/lang/ref/Reference";
pub const STRING: &str = "java/lang/String";
const SYSTEM: &str = "java/lang/System";
pub const THREAD: &str = "java/lang/Thread";
const THREAD_LOCAL: &str = "java/lang/ThreadLocal";

/// Identifies a `ThreadLocal` in any thread's table. Its hash, unlike its address, never changes.
#[derive(Clone, Copy)]
pub struct ThreadLocal {
    hash: u32,
    is_inheritable: bool,
}

impl ThreadLocal {
    pub fn read(heap: &HeapView<'_>, object: u64) -> Option<Self> {
        // Libraries make anonymous subclasses of both kinds, so the class's own name does not tell.
        let is_inheritable = heap.is_kind_of(object, "java/lang/InheritableThreadLocal");
        Some(Self { hash: heap.value(object, "threadLocalHashCode")?, is_inheritable })
    }
}

/// Returns the class of the array in a string, or zero if it cannot be found. Array classes cannot
/// be looked up by name, so this takes it from a string that every JVM has.
pub fn string_array_class(jvm: &JvmView<'_>) -> Result<u64, Collecting> {
    let read = |heap: &HeapView<'_>| {
        let string = heap.static_reference(jvm.class(SYSTEM)?, "lineSeparator")?;
        heap.class_of(heap.reference(string, "value")?)
    };
    Ok(jvm.read_heap(read)?.unwrap_or(0))
}

impl Writer<'_> {
    pub fn load_string(
        &mut self,
        registers: [Register; 2],
        field: Field,
        if_null: Label,
    ) -> Option<()> {
        self.load_field_of_class(self.jvm.class(STRING)?, registers, field, if_null)
    }

    /// Checks that the string in `Text` equals `text`, which must be ASCII.
    pub fn check_text(&mut self, text: &str, otherwise: Label) -> Option<()> {
        let string = self.jvm.class(STRING)?;
        let heap = &self.jvm.layout().heap;
        let is_compact = self.jvm.static_value::<u8>(string, "COMPACT_STRINGS") == Some(1);
        let bytes = match is_compact {
            true => text.as_bytes().to_vec(),
            false => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        };
        let length = if heap.string_coder == 0 { text.len() } else { bytes.len() } as u32;
        self.load_characters(Register::Text, otherwise)?;
        self.check_bytes(Register::Bytes, heap.array_length, &length.to_le_bytes(), otherwise);
        self.check_bytes(Register::Bytes, heap.array_data, &bytes, otherwise);
        Some(())
    }

    /// Loads the array of the string in a register into `Bytes`.
    fn load_characters(&mut self, string: Register, if_null: Label) -> Option<()> {
        let field = (self.jvm.class(STRING)?, "value");
        self.load_field_of_class(self.string_array, [string, Register::Bytes], field, if_null)
    }

    pub fn check_string(&mut self, object: Register, otherwise: Label) -> Option<()> {
        self.jvm.class(STRING).map(|string| self.check_class(object, string, otherwise))
    }

    /// Outputs the string in a register. The caller must have checked that it is a string.
    pub fn put_text(&mut self, string: Register, slot: u8, otherwise: Label) -> Option<()> {
        self.load_characters(string, otherwise)?;
        self.add_output(action::PUT_TEXT, [string, Register::Bytes], slot);
        Some(())
    }

    /// Outputs a field that holds a string, unless it is null.
    pub fn put_string(&mut self, object: Register, field: Field, slot: u8) -> Option<()> {
        let end = self.label();
        self.load_string([object, Register::Text], field, end)?;
        self.put_text(Register::Text, slot, end)?;
        self.place(end);
        Some(())
    }

    /// Loads the `java.lang.Thread` into `Thread`.
    pub fn load_thread(&mut self, if_none: Label) -> Option<()> {
        use Register::{Entry, Thread};
        let thread = self.jvm.class(THREAD)?;
        self.add(action::THREAD, [Thread; 2], 0, if_none);
        // While JDK 21 freezes or thaws a virtual thread, the current thread is its carrier.
        self.all_or_nothing(|writer, end| {
            let (continuation, task) =
                (writer.jvm.class(CONTINUATION)?, writer.jvm.class(VIRTUAL_TASK)?);
            writer.load_field([Thread, Entry], (thread, "cont"), end)?;
            writer.load_field([Entry, Entry], (continuation, "target"), end)?;
            writer.check_class(Entry, task, end);
            writer.disable_memo();
            writer.load_field([Entry, Thread], (task, "val$vthread"), end).map(drop)
        });
        Some(())
    }

    /// Loads the thread's value of `local` into `Store`, and leaves the thread in `Thread`. A table
    /// can have a thousand slots, so the steps probe from the hash on, as the JDK does. This watches
    /// two fields.
    pub fn load_thread_local(&mut self, local: ThreadLocal, if_unset: Label) -> Option<()> {
        use Register::{Entry, Store, Table, Text, Thread};
        let [thread, locals, key, reference] =
            [THREAD, LOCALS, THREAD_LOCAL, REFERENCE].map(|it| self.jvm.class(it));
        let weak = self.jvm.subclass(reference?, "java/lang/ref/WeakReference")?;
        let entry = self.jvm.subclass(weak, &format!("{LOCALS}$Entry"))?;
        let map = if local.is_inheritable { "inheritableThreadLocals" } else { "threadLocals" };
        let (probe, next, absent) = (self.label(), self.label(), self.label());
        self.load_thread(absent)?;
        self.load_field_of_class(locals?, [Thread, Table], (thread?, map), absent)?;
        self.load_field([Table, Table], (locals?, "table"), absent)?;
        self.seek(Table, local.hash);
        self.jump(probe);
        // No watched field would show that an entry has been added.
        self.place(absent);
        self.disable_memo();
        self.jump(if_unset);
        self.place(next);
        self.advance(Table, 1, probe);
        self.rewind(Table);
        self.place(probe);
        self.load_element([Table, Entry], 0, absent).value = entry;
        self.load_field([Entry, Text], (entry, "referent"), next)?;
        self.check_value(Text, (key?, "threadLocalHashCode"), 4, local.hash.into(), next)?;
        // Some pools drop a thread's whole map between tasks.
        self.watch(Thread, (thread?, map), None)?;
        self.watch(Entry, (entry, "value"), None)?;
        // `ThreadLocal.remove` sets the value to null too, and the next `set` makes a new entry. So
        // a null value that stays null proves nothing.
        self.load_field([Entry, Store], (entry, "value"), absent).map(drop)
    }
}
