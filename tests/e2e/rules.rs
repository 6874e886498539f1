//! Checks the unwind rules for all the code that a JVM has compiled against the JVM's own debug
//! information.

use std::sync::Arc;

use jprof_capture::{
    hotspot::{self, CodeMap},
    target::process::Process,
    unwind::{
        native::Libraries,
        walker::{Code, UsedRule},
    },
};
use jprof_common::{
    code_cache::BLOB_JAVA_METHOD,
    rule::{CodeId, Rule, RuleKind},
};
use jprof_model::Pid;
use jprof_tests::Jdk;

/// Samples reach only hot code, whereas this test checks every call and safepoint poll of every
/// method.
#[test]
fn a_method_has_its_whole_frame_wherever_the_jvm_could_stop_it() {
    Jdk::each_in_parallel(|jdk| {
        let sources = tempfile::tempdir().unwrap();
        let workload = jdk.start(&format!("-Dwarmup=4000 {}", jdk.javac_arguments(sources.path())));
        let process = Arc::new(Process::open(Pid(workload.pid())).unwrap());
        let attached = hotspot::attach(&process, || true).unwrap();
        let blobs = CodeMap::new(&attached)
            .unwrap()
            .heaps()
            .unwrap()
            .into_iter()
            .flat_map(|heap| heap.blobs);
        let mut code = Code::new(process, attached.jvm, &mut Libraries::default());
        let (mut checked, mut wrong) = (0, Vec::new());
        for blob in blobs.map(|entry| entry.blob).filter(|blob| blob.kind == BLOB_JAVA_METHOD) {
            let id = CodeId {
                owner: code.jvm.layout.id,
                identity: blob.identity,
                address: blob.address,
            };
            let Some(header) = code.jvm.live_nmethod(blob.address, blob.identity) else { continue };
            let places =
                header.debug_info().and_then(|it| it.places(&code.jvm.memory)).unwrap_or_default();
            // The debug information marks the end of an instruction, or the second byte of one that
            // can fault.
            let offsets = Vec::from_iter(places.iter().map(|place| place - 1 - blob.address));
            let Some(offset) = offsets.first().copied() else { continue };
            let table =
                code.rules_around(&UsedRule { code: id, offset, rule: Rule::UNKNOWN }, 0..0);
            let is_whole = |offset: &&u64| {
                [**offset, **offset + 1].iter().any(|it| table.at(*it).kind == RuleKind::COMPILED)
            };
            if code.jvm.live_nmethod(blob.address, blob.identity).is_none() {
                continue;
            }
            checked += offsets.len();
            let unsure = offsets.iter().filter(|offset| !is_whole(offset));
            wrong
                .extend(unsure.map(|it| {
                    format!("nmethod {} at {it:#x}: {:?}", blob.identity, table.at(*it))
                }));
        }
        assert!(checked > 10_000 && wrong.is_empty(), "{jdk}, of {checked}: {wrong:#?}");
    });
}
