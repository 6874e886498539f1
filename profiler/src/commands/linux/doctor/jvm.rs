//! Checks one JVM: its JDK, its symbols and its flags. The JVM's command line is never printed, since
//! it may contain passwords.

use jprof_capture::{
    hotspot::{
        AttachError, Attached, Inlining, Jvm, JvmFunctions, TLAB_FUNCTIONS, VirtualThreads, attach,
        context::{Contexts, Finding, Origin, SourceStatus, Subject, Wanted},
        in_flight::{Readiness, Reads, Servers, UNKNOWN_LAYOUT},
    },
    target::{
        elf::ElfFile,
        process::{Image, Process},
    },
};
use jprof_model::Pid;

use super::Report;

/// The flags that change how jprof reads a JVM.
const FLAGS: [&str; 15] = [
    "UseG1GC",
    "UseParallelGC",
    "UseSerialGC",
    "UseConcMarkSweepGC",
    "UseShenandoahGC",
    "UseZGC",
    "ZGenerational",
    "UseCompressedOops",
    "UseCompressedClassPointers",
    "UseCompactObjectHeaders",
    "UseCompiler",
    "TieredCompilation",
    "SegmentedCodeCache",
    "PreserveFramePointer",
    "UseJVMCICompiler",
];

pub fn check(report: &mut Report, pid: Pid) {
    let opened = Process::open(pid).map_err(AttachError::from);
    match opened.and_then(|process| Ok((attach(&process, || true)?, process))) {
        Ok((attached, process)) => describe(report, &process, &attached),
        Err(error) => report.fail("JVM", error),
    }
}

fn describe(report: &mut Report, process: &Process, attached: &Attached) {
    report.ok("JVM", format_args!("process {}, JDK {}", process.pid(), attached.release()));
    let regions = process.executable_regions().unwrap_or_default();
    if let Some(libjvm) = regions.iter().find(|region| region.is_libjvm()) {
        let file = process.open_mapped(libjvm).ok().and_then(ElfFile::new);
        let id = file.map(|file| hex::encode(&file.headers().build_id)).filter(|id| !id.is_empty());
        let path = libjvm.path().display();
        let id = id.as_deref().unwrap_or("none");
        report.ok("libjvm", format_args!("{path}, build id {id}"));
    }
    attached.jvm.limitations.iter().for_each(|it| report.warn("fields", it));
    if attached.jvm.stubs.is_known() {
        report.ok("symbols", "libjvm's functions and stubs have names");
    } else {
        report.warn(
            "symbols",
            "libjvm is stripped, so its functions and stubs have no names; install the JDK's debug symbols where the JVM runs, such as openjdk-N-dbg on Debian",
        );
    }
    match JvmFunctions::find(process, attached.jvm.version, TLAB_FUNCTIONS) {
        Ok(_) => report.ok("alloc", "libjvm has the functions to probe"),
        Err(error) => report.warn("alloc", error),
    }
    match attached.jvm.layout.continuation.tail {
        0 if attached.jvm.version < 21 => {}
        0 => report.warn(
            "virtual threads",
            "cannot find their frozen frames; report this, with the JDK's vendor",
        ),
        _ => report.ok("virtual threads", "their frozen frames can be read"),
    }
    if let Some(lack) = VirtualThreads::find(&attached.jvm).and_then(|it| it.limitation) {
        report.warn("virtual threads", format_args!("unmounted ones are left out: {lack}"));
    }
    match attached.jvm.layout.pause.pauses {
        0 => {
            report.warn("pauses", "the JVM does not count them; start it without -XX:-UsePerfData")
        }
        _ => report.ok("pauses", "the JVM's counters can be read"),
    }
    if !attached.jvm.layout.thread.local_slot.is_known() {
        report.warn(
            "threads",
            "cannot find HotSpot's thread-local slot, so samples in native code can lack their Java frames; report this, with the JVM's C library",
        );
    }
    check_contexts(report, &attached.jvm);
    let flag =
        |name: &&str| Some(format!("{}{name}", if attached.flag(name)? { '+' } else { '-' }));
    report.ok("flags", FLAGS.iter().filter_map(flag).collect::<Vec<_>>().join(" "));
    match attached.jvm.inlining {
        Inlining::Everywhere => report.ok("inlining", "recorded between calls and polls too"),
        Inlining::InLaterCode => report.ok("inlining", "recorded between calls and polls too, in code compiled since DebugNonSafepoints was set"),
        Inlining::AtSafepoints => report.warn(
            "inlining",
            "recorded only at calls and polls; record with --recompile, or start the JVM with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
        ),
    }
}

fn check_contexts(report: &mut Report, jvm: &Jvm) {
    if jvm.layout.heap.thread_object == 0 {
        return report
            .warn("spans", "no context can be read, since jprof cannot read this JVM's heap");
    }
    // A logging context is looked for only if some key is wanted, and any key will do.
    let mut contexts = Contexts::new(
        Wanted { spans: true, parents: false, keys: vec!["key".into()] },
        Origin::default(),
    );
    contexts.review(jvm);
    let polled = polled_servers(jvm, &contexts);
    let subjects = [
        (Subject::Routes, "routes"),
        (Subject::Spans, "spans"),
        (Subject::LoggingContext, "context"),
    ];
    for (subject, heading) in subjects {
        let statuses = Vec::from_iter(
            contexts.statuses().iter().chain(&polled).filter(|it| it.subject == subject),
        );
        statuses.iter().for_each(|status| describe_source(report, heading, status));
        if !statuses.is_empty() && statuses.iter().all(|it| it.finding == Finding::Absent) {
            let libraries = Vec::from_iter(statuses.iter().map(|it| it.library)).join(", ");
            report.ok(
                heading,
                format_args!("none to read, since the JVM has used none of these: {libraries}"),
            );
        }
    }
}

/// Polls each server that can list its requests in flight once, and returns what that has found.
fn polled_servers(jvm: &Jvm, contexts: &Contexts) -> Vec<SourceStatus> {
    let mut servers = Servers::default();
    servers.notice(jvm, |class| contexts.has_loaded(class));
    servers.poll(jvm, |_| false, |_| Reads::default());
    let status = |(library, readiness)| SourceStatus {
        subject: Subject::Routes,
        library,
        gives: "the route and start of each slow request, by polls while wall is recorded",
        finding: match readiness {
            Readiness::NotStarted => Finding::NotReady,
            Readiness::Unknown => Finding::Unreadable(UNKNOWN_LAYOUT.into()),
            Readiness::Readable => Finding::Readable { source: library, doubt: None },
        },
    };
    servers.readiness().map(status).collect()
}

fn describe_source(report: &mut Report, heading: &str, status: &SourceStatus) {
    let SourceStatus { library, gives, finding, .. } = status;
    match finding {
        Finding::Absent => {}
        Finding::NotReady => report.ok(
            heading,
            format_args!("none yet: {library} is loaded, and is read from its first use"),
        ),
        Finding::Readable { source, doubt: None } => {
            report.ok(heading, format_args!("can be read from {source}, which gives {gives}"))
        }
        Finding::Readable { source, doubt: Some(doubt) } => report.warn(
            heading,
            format_args!("can be read from {source}, which gives {gives}; but {doubt}"),
        ),
        Finding::Unreadable(reason) => {
            report.warn(heading, format_args!("cannot be read from {library}: {reason}"))
        }
    }
}
