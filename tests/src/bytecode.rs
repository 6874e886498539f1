//! Checks a profile against class files: each Java caller must, on its line, invoke its callee.

use std::{
    collections::HashMap,
    io::{Read, Write},
    process::{Child, Command, Stdio},
};

use cafebabe::{
    MethodInfo,
    attributes::{AttributeData, CodeData},
    bytecode::Opcode,
};

use crate::{Frame, Profile, Sample};

/// The frames through which the VM or native code enters Java. No invoke instruction made such a
/// call.
const UPCALLS: [&str; 3] = ["call_stub", "StubRoutines", "upcall_stub"];
/// The methods that the VM itself calls in the middle of a bytecode.
const UPCALL_TARGETS: [&str; 7] = [
    ".<clinit>",
    ".loadClass",
    ".checkPackageAccess",
    "MethodHandleNatives.",
    "Exception.<init>",
    "Error.<init>",
    "Finalizer.register",
];
const METHOD_HANDLES: &str = "java.lang.invoke.";

#[derive(Clone)]
enum Callee {
    Named(String),
    /// The call is an `invokedynamic` or a call of a method handle, so it goes to the JDK's linkage
    /// code.
    Linked,
    /// The call is the last step of a method handle's linkage, so it can go to any method.
    Any,
    /// The method is native, and calls Java only through native frames.
    FromNative,
}

/// The line and callee of each invoke in a class, by the name of the calling method. The line is
/// zero if it is unknown.
type Invokes = HashMap<String, Vec<(i64, Callee)>>;

pub struct BytecodeCheck {
    /// Serves class files from the JDK and class path that were profiled.
    server: Child,
    /// The classes that have been read. A class that was generated at run time has `None`.
    classes: HashMap<String, Option<Invokes>>,
}

impl BytecodeCheck {
    /// Starts `java`, which must be a command that runs `ClassFiles`.
    pub fn new(mut java: Command) -> Self {
        let server = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { server, classes: HashMap::new() }
    }

    /// Returns the samples that have a call which the bytecode cannot make. Each stack is cut off
    /// after that call.
    pub fn impossible(&mut self, profile: &Profile) -> Profile {
        let cut = |sample: &Sample| {
            let callee = self.first_impossible_callee(&sample.frames)?;
            Some(Sample { frames: sample.frames[..=callee].to_vec(), ..sample.clone() })
        };
        Profile { samples: profile.samples.iter().filter_map(cut).collect() }
    }

    fn first_impossible_callee(&mut self, frames: &[Frame]) -> Option<usize> {
        let mut caller = None;
        frames.iter().position(|frame| {
            let is_upcall = UPCALLS.iter().any(|stub| frame.name.starts_with(stub));
            // A frame without a name could have made any call.
            let is_unnamed = ["[stale code]", "[unknown frozen frames]"].contains(&&*frame.name);
            if frame.library.is_some() || is_upcall || is_unnamed {
                caller = None;
            }
            frame.is_java()
                && caller.replace(frame).is_some_and(|caller| !self.can_call(caller, frame))
        })
    }

    fn can_call(&mut self, caller: &Frame, callee: &Frame) -> bool {
        let (class, method) = caller.name.rsplit_once('.').unwrap();
        let callee_method = callee.name.rsplit_once('.').unwrap().1;
        // async-profiler leaves out the native frames that would show that a call is an upcall.
        let is_peer = caller.line == Frame::NO_LINES;
        if is_peer && UPCALL_TARGETS.iter().any(|target| callee.name.contains(target)) {
            return true;
        }
        let Some(invokes) = self.invokes(class) else { return true };
        // A method that is not in the file was added as the class was loaded.
        let Some(invokes) = invokes.get(method) else { return true };
        let on_the_line = invokes.iter().filter(|(line, _)| is_peer || *line == caller.line);
        on_the_line.into_iter().any(|(_, invoked)| match invoked {
            Callee::Named(name) => name == callee_method,
            Callee::Linked => callee.name.starts_with(METHOD_HANDLES),
            Callee::Any => true,
            Callee::FromNative => is_peer,
        })
    }

    fn invokes(&mut self, class: &str) -> Option<&Invokes> {
        let server = &mut self.server;
        let read = || {
            writeln!(server.stdin.as_mut().unwrap(), "{class}").unwrap();
            let (output, mut length) = (server.stdout.as_mut().unwrap(), [0; 4]);
            output.read_exact(&mut length).unwrap();
            let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
            output.read_exact(&mut bytes).unwrap();
            (!bytes.is_empty()).then(|| invokes_of(class, &bytes))
        };
        self.classes.entry(class.to_owned()).or_insert_with(read).as_ref()
    }
}

impl Drop for BytecodeCheck {
    fn drop(&mut self) {
        let _ = self.server.wait();
    }
}

fn invokes_of(class: &str, bytes: &[u8]) -> Invokes {
    let file = cafebabe::parse_class(bytes).unwrap_or_else(|error| panic!("{class}: {error}"));
    let mut invokes = Invokes::new();
    let source_map = file.attributes.iter().find_map(|attribute| match &attribute.data {
        AttributeData::SourceDebugExtension(text) => Some(&**text),
        _ => None,
    });
    for method in &file.methods {
        let calls = invokes.entry(method.name.to_string()).or_default();
        let Some(code) = code_of(method) else {
            // The VM generates the code of `enterSpecial`, which calls `enter` with no native frame
            // between.
            let is_entry = method.name == "enterSpecial";
            calls.push((
                0,
                if is_entry { Callee::Named("enter".into()) } else { Callee::FromNative },
            ));
            continue;
        };
        for (index, opcode) in &code.bytecode.as_ref().unwrap().opcodes {
            let Some(callee) = callee_of(opcode) else { continue };
            let line = line_at(code, *index);
            // Line zero is allowed too, because jprof gives no lines if the JVM has dropped a
            // class's source map.
            let lines = source_map.map_or(vec![line], |map| vec![0, line_of_call(map, line)]);
            calls.extend(lines.into_iter().map(|line| (line, callee.clone())));
        }
    }
    invokes
}

/// Maps a line in a Kotlin class file to its source line, which for inlined code is the line of the
/// call. The map lists the file's own lines first, as `1#1,COUNT:1`, and the lines of calls last,
/// as `LINE#1:FIRST,COUNT`.
fn line_of_call(source_map: &str, line: i64) -> i64 {
    let numbers = |entry: &str| {
        Vec::from_iter(entry.split(['#', ',', ':']).map_while(|it| it.parse::<i64>().ok()))
    };
    let (bodies, calls) = source_map.split_once("*S KotlinDebug").unwrap_or((source_map, ""));
    let call = calls.lines().find_map(|entry| match numbers(entry)[..] {
        [call, _, first] => (line == first).then_some(call),
        [call, _, first, count] => (first..first + count).contains(&line).then_some(call),
        _ => None,
    });
    let body = bodies.lines().find_map(|entry| match numbers(entry)[..] {
        [own, 1, first] => (line == first).then_some(own),
        [own, 1, count, first] => {
            (first..first + count).contains(&line).then_some(own + line - first)
        }
        _ => None,
    });
    call.or(body).unwrap_or(0)
}

fn code_of<'a>(method: &'a MethodInfo<'a>) -> Option<&'a CodeData<'a>> {
    method.attributes.iter().find_map(|attribute| match &attribute.data {
        AttributeData::Code(code) => Some(code),
        _ => None,
    })
}

fn callee_of(opcode: &Opcode<'_>) -> Option<Callee> {
    let member = match opcode {
        Opcode::Invokedynamic(_) => return Some(Callee::Linked),
        Opcode::Invokeinterface(member, _)
        | Opcode::Invokespecial(member)
        | Opcode::Invokestatic(member)
        | Opcode::Invokevirtual(member) => member,
        _ => return None,
    };
    let name = &member.name_and_type.name;
    Some(match member.class_name.strip_prefix("java/lang/invoke/") {
        Some("MethodHandle") if name == "invokeBasic" || name.starts_with("linkTo") => Callee::Any,
        Some("MethodHandle" | "VarHandle") => Callee::Linked,
        _ => Callee::Named(name.to_string()),
    })
}

fn line_at(code: &CodeData<'_>, index: usize) -> i64 {
    let entries = code.attributes.iter().flat_map(|attribute| match &attribute.data {
        AttributeData::LineNumberTable(entries) => entries.as_slice(),
        _ => &[],
    });
    let before = entries.filter(|entry| usize::from(entry.start_pc) <= index);
    before.max_by_key(|entry| entry.start_pc).map_or(0, |entry| entry.line_number.into())
}
