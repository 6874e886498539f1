//! Lists the small workloads that keep a thread named `worker` in code that is hard to unwind.

use crate::Jdk;

pub struct Case {
    pub name: &'static str,
    pub arguments: &'static str,
    /// Some frame's name must contain this text, which shows that the workload reaches the intended
    /// code.
    pub expected_frame: &'static str,
    since: u32,
}

const fn case(name: &'static str, arguments: &'static str, expected_frame: &'static str) -> Case {
    Case { name, arguments, expected_frame, since: 8 }
}

const ALL: [Case; 15] = [
    case("calls, interpreted", "-Xint Hard Hard$Calls", "Calls.odd"),
    case("calls, C1", "-XX:TieredStopAtLevel=1 -XX:-Inline Hard Hard$Calls", "Calls.odd"),
    case("calls, C2", "-XX:-Inline Hard Hard$Calls", "Calls.odd"),
    case("calls, mixed", "-XX:CompileCommand=exclude,*::odd Hard Hard$Calls", "I2C/C2I adapters"),
    case("megamorphic calls", "-XX:-Inline Hard Hard$Megamorphic", "vtable chunks"),
    case("method handles", "Hard Hard$Handles", "LambdaForm$"),
    case("method handles, interpreted", "-Xint Hard Hard$Handles", "LambdaForm$"),
    case("intrinsics", "Hard Hard$Intrinsics", "arraycopy"),
    case("intrinsics, interpreted", "-Xint Hard Hard$Intrinsics", "Intrinsics.run"),
    case("barriers", "-Xmx256m Hard Hard$Barriers", "Barriers.run"),
    case("exceptions, C1", "-XX:TieredStopAtLevel=1 -XX:-Inline Hard Hard$Throwing", "exception"),
    case("exceptions, C2", "-XX:-Inline Hard Hard$Throwing", "ExceptionBlob"),
    case("safepoints", "Hard Hard$Safepoints", "Safepoints.run"),
    case("JNI callbacks", "Hard Callbacks", "call_stub"),
    Case { since: 22, ..case("FFM upcalls", "Hard Foreign", "upcall_stub") },
];

pub fn on(jdk: &Jdk) -> impl Iterator<Item = &'static Case> {
    ALL.iter().filter(|case| jdk.version >= case.since)
}
