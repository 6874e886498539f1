//! The JDK's strings, threads, thread-locals and maps, in a fake JVM.

use super::{
    FakeJvm, NULL,
    metadata::{OBJECT, STRING},
    mode::Strings,
};

pub const OBJECT_ARRAY: &str = "[Ljava/lang/Object;";
const BYTE_ARRAY: &str = "[B";
const CHAR_ARRAY: &str = "[C";
const THREAD: &str = "java/lang/Thread";
const THREAD_LOCAL: &str = "java/lang/ThreadLocal";
const INHERITABLE: &str = "java/lang/InheritableThreadLocal";
const LOCAL_MAP: &str = "java/lang/ThreadLocal$ThreadLocalMap";
const LOCAL_ENTRY: &str = "java/lang/ThreadLocal$ThreadLocalMap$Entry";
const HASH_MAP: &str = "java/util/HashMap";
const HASH_NODE: &str = "java/util/HashMap$Node";
const CONCURRENT_MAP: &str = "java/util/concurrent/ConcurrentHashMap";
const CONCURRENT_NODE: &str = "java/util/concurrent/ConcurrentHashMap$Node";
const CONTINUATION: &str = "jdk/internal/vm/Continuation";
const VIRTUAL_TASK: &str = "java/lang/VirtualThread$VThreadContinuation$1";
/// The tables of thread-locals and of hash maps have the JDK's initial size, and never grow.
const TABLE_SLOTS: usize = 16;

impl FakeJvm {
    pub(super) fn load_jdk(&self) {
        self.metadata.define(None, OBJECT, &[]);
        for class in [OBJECT_ARRAY, BYTE_ARRAY, CHAR_ARRAY] {
            self.class(class, &[]);
        }
        if self.mode.strings == Strings::Chars {
            self.class(STRING, &["value", "int hash"]);
        } else {
            self.class(STRING, &["value", "int hash", "byte coder", "static byte COMPACT_STRINGS"]);
            let is_compact = self.mode.strings == Strings::Compact;
            self.set_static(STRING, "COMPACT_STRINGS", is_compact.into());
        }
        self.class("java/lang/System", &["static lineSeparator"]);
        self.set_static("java/lang/System", "lineSeparator", self.string("\n"));
        self.class("java/lang/Enum", &["name", "int ordinal"]);

        // As in a real JDK, the maps lie past the bytes that a recipe copies as it loads an object.
        let others = ["long eetop", "long tid", "long seed", "long stackSize", "name", "holder"];
        let more = ["parkBlocker", "contextClassLoader", "cont"];
        let maps = ["threadLocals", "inheritableThreadLocals"];
        self.class(THREAD, &[&others[..], &more, &maps].concat());
        self.class(CONTINUATION, &["target"]);
        self.class(VIRTUAL_TASK, &["val$vthread"]);

        self.class(THREAD_LOCAL, &["int threadLocalHashCode"]);
        self.subclass(THREAD_LOCAL, INHERITABLE, &[]);
        self.class(LOCAL_MAP, &["int size", "table"]);
        self.class("java/lang/ref/Reference", &["referent", "queue"]);
        self.subclass("java/lang/ref/Reference", "java/lang/ref/WeakReference", &[]);
        self.subclass("java/lang/ref/WeakReference", LOCAL_ENTRY, &["value"]);

        self.class("java/util/AbstractMap", &["keySet"]);
        self.subclass("java/util/AbstractMap", HASH_MAP, &["int size", "table"]);
        self.class(HASH_NODE, &["int hash", "key", "value", "next"]);
        self.subclass("java/util/AbstractMap", CONCURRENT_MAP, &["table"]);
        self.class(CONCURRENT_NODE, &["int hash", "key", "val", "next"]);
        self.class("java/util/Collections$SynchronizedMap", &["m", "mutex"]);
        self.class("java/util/Collections$UnmodifiableMap", &["m"]);
    }

    pub fn string(&self, text: &str) -> u64 {
        let latin1: Option<Vec<u8>> = text.chars().map(|it| u8::try_from(it).ok()).collect();
        let latin1 = latin1.filter(|_| self.mode.strings == Strings::Compact);
        let is_utf16 = latin1.is_none();
        let bytes =
            latin1.unwrap_or_else(|| text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        let size = self.mode.array_data() + bytes.len() as u64;
        let has_chars = self.mode.strings == Strings::Chars;
        let array = match has_chars {
            true => self.allocate_array(CHAR_ARRAY, bytes.len() / 2, size),
            false => self.allocate_array(BYTE_ARRAY, bytes.len(), size),
        };
        self.memory.write(array + self.mode.array_data(), &bytes);
        let string = self.object(STRING, &[("value", array)]);
        if !has_chars {
            self.set(string, "coder", is_utf16.into());
        }
        string
    }

    /// Makes a `java.lang.Thread` that has no thread-locals yet.
    pub fn thread(&self) -> u64 {
        self.object(THREAD, &[])
    }

    /// Gives a `java.lang.Thread` the VM's structure of a platform thread, and returns its address.
    pub fn java_thread(&self, thread: u64) -> u64 {
        let reference = self.mode.wide_reference_to(thread);
        let address = self.memory.add(bytemuck::bytes_of(&[0, reference]));
        self.set(thread, "eetop", address);
        address
    }

    pub fn byte_array(&self, bytes: &[u8]) -> u64 {
        let size = self.mode.array_data() + bytes.len() as u64;
        let array = self.allocate_array(BYTE_ARRAY, bytes.len(), size);
        self.memory.write(array + self.mode.array_data(), bytes);
        array
    }

    /// Makes `carrier` point to a virtual thread, as it does while JDK 21 freezes or thaws one.
    pub fn mount(&self, carrier: u64, virtual_thread: u64) {
        let task = self.object(VIRTUAL_TASK, &[("val$vthread", virtual_thread)]);
        self.set(carrier, "cont", self.object(CONTINUATION, &[("target", task)]));
    }

    pub fn thread_local(&self) -> u64 {
        self.new_local(THREAD_LOCAL)
    }

    pub fn inheritable_thread_local(&self) -> u64 {
        self.new_local(INHERITABLE)
    }

    fn new_local(&self, class: &str) -> u64 {
        /// The JDK adds this to the hash of each new thread-local.
        const HASH_INCREMENT: u64 = 0x61c8_8647;
        let hash = self.objects.borrow().len() as u64 * HASH_INCREMENT;
        self.object(class, &[("threadLocalHashCode", hash)])
    }

    /// Sets a thread's value as `ThreadLocal.set` does, and returns the entry that holds it.
    pub fn set_local(&self, thread: u64, local: u64, value: u64) -> u64 {
        let is_inheritable = self.class_of(local).name == INHERITABLE;
        let map_field = if is_inheritable { "inheritableThreadLocals" } else { "threadLocals" };
        if self.get(thread, map_field) == NULL {
            let map = self.object(LOCAL_MAP, &[("table", self.array(&[NULL; TABLE_SLOTS]))]);
            self.set(thread, map_field, map);
        }
        let table = self.get(self.get(thread, map_field), "table");
        let hash = self.get(local, "threadLocalHashCode") as usize;
        for index in (hash..hash + TABLE_SLOTS).map(|it| it % TABLE_SLOTS) {
            if self.element(table, index) == NULL {
                self.set_element(table, index, self.object(LOCAL_ENTRY, &[("referent", local)]));
            }
            let entry = self.element(table, index);
            if self.get(entry, "referent") == local {
                self.set(entry, "value", value);
                return entry;
            }
        }
        panic!("the thread's table of thread-locals is full");
    }

    /// Makes a `HashMap` whose keys are strings. Within a bucket, later entries come first.
    pub fn hash_map(&self, entries: &[(&str, u64)]) -> u64 {
        self.object(HASH_MAP, &[("table", self.table(entries, HASH_NODE, "value", u32::MAX))])
    }

    /// Makes a `ConcurrentHashMap` whose keys are strings. Its hashes are never negative.
    pub fn concurrent_map(&self, entries: &[(&str, u64)]) -> u64 {
        let table = self.table(entries, CONCURRENT_NODE, "val", u32::MAX >> 1);
        self.object(CONCURRENT_MAP, &[("table", table)])
    }

    fn table(&self, entries: &[(&str, u64)], node: &str, value_field: &str, mask: u32) -> u64 {
        let table = self.array(&[NULL; TABLE_SLOTS]);
        for (key, value) in entries {
            let add = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
            let code = key.encode_utf16().fold(0, add);
            let hash = (code ^ code >> 16) & mask;
            let index = hash as usize % TABLE_SLOTS;
            let fields = [
                ("hash", hash.into()),
                ("key", self.string(key)),
                (value_field, *value),
                ("next", self.element(table, index)),
            ];
            self.set_element(table, index, self.object(node, &fields));
        }
        table
    }
}
