use jprof_common::record::Outcome;
use jprof_model::{
    Pid,
    events::Event,
    examples::{SECOND, START, add, empty},
    loss::{Loss, LossKind},
    samples::Batch,
};

use super::{Criteria, Filter, Identity, Pattern};
use crate::{
    examples::profiles,
    explain::examples::{call, labels, request, respond, run, shop},
};

fn patterns(texts: &[&str]) -> Vec<Pattern> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn filtered(criteria: Criteria) -> (Batch, Filter) {
    let mut batch = empty(&[Event::CPU, Event::WALL]);
    add(&mut batch, Event::CPU, "exec-1", "a.Main.run a.B$1.parse", 0);
    add(&mut batch, Event::CPU, "exec-2", "a.Main.run a.C.write vfs_write", SECOND / 2);
    add(&mut batch, Event::CPU, "timer", "a.T.tick", SECOND);
    let wait = add(&mut batch, Event::WALL, "timer", "a.T.sleep", 0);
    (wait.duration, wait.weight) = (2 * SECOND, 4 * SECOND);
    let mut filter = Filter::new(criteria);
    filter.apply(&mut batch);
    (batch, filter)
}

fn range(from: &str, to: &str) -> Criteria {
    Criteria { from: from.parse().ok(), to: to.parse().ok(), ..Criteria::default() }
}

#[test]
fn a_time_range_includes_its_start_excludes_its_end_and_clips_waits() {
    let (batch, _) = filtered(range("0.5", "1"));
    assert_eq!(batch.range, START + SECOND / 2..START + SECOND);
    let kept = batch.samples.iter().map(|it| (it.stack, it.time - START, it.duration, it.count));
    assert_eq!(Vec::from_iter(kept), [(1, SECOND / 2, 0, 1), (3, SECOND / 2, SECOND / 2, 0)]);
    assert_eq!(batch.samples[1].weight, SECOND);
}

#[test]
fn a_range_keeps_only_its_part_of_what_was_lost() {
    let in_range = |from, to| {
        let mut batch = empty(&[Event::CPU]);
        for offset in [0, 0, 0, SECOND] {
            add(&mut batch, Event::CPU, "main", "a.B.run", offset);
        }
        batch.events.get_mut(&Event::CPU).unwrap().quality.outcomes = [(Outcome::Whole, 4)].into();
        let lost = START + SECOND..START + 2 * SECOND;
        batch.losses.push(Loss { range: lost, event: None, samples: 18, kind: LossKind::Samples });
        let mut filter = Filter::new(range(from, to));
        filter.apply(&mut batch);
        let profile = profiles(&[batch]).remove(0);
        (String::from_iter(profile.losses.describe(profile.taken())), filter.why_nothing())
    };
    assert_eq!(in_range("0", "1"), (String::new(), None));
    assert!(in_range("0.5", "1.5").0.starts_with("up to 90.0% of the samples (9) were lost"));
    assert!(in_range("1.5", "2").1.unwrap().contains("; 9 samples or their stacks were lost"));
}

#[test]
fn patterns_match_anywhere_and_names_can_be_pasted() {
    let stacks = |threads: &[&str], include: &[&str], exclude: &[&str]| {
        let [threads, include, exclude] = [threads, include, exclude].map(patterns);
        let (batch, _) = filtered(Criteria { threads, include, exclude, ..Criteria::default() });
        Vec::from_iter(batch.samples.iter().map(|it| it.stack))
    };
    assert_eq!(stacks(&["ec-.*"], &[], &[]), [0, 1]);
    assert_eq!(stacks(&[], &["a.B$1.parse", "tick$"], &[]), [0, 2]);
    assert_eq!(stacks(&[], &["Main"], &["^vfs_"]), [0]);
}

#[test]
fn the_frame_and_the_row_of_threads_without_java_can_be_pasted() {
    for (text, expected) in [("[VM Thread]", &[1][..]), ("[threads that run no Java]", &[1, 2])] {
        let mut batch = empty(&[Event::CPU]);
        for (thread, frames) in [("main", "a.B.run"), ("VM Thread", "work"), ("GC", "work")] {
            add(&mut batch, Event::CPU, thread, frames, 0);
        }
        Filter::new(Criteria { include: patterns(&[text]), ..Criteria::default() })
            .apply(&mut batch);
        assert_eq!(Vec::from_iter(batch.samples.iter().map(|it| it.thread)), expected);
    }
}

#[test]
fn the_row_of_a_library_keeps_only_what_the_application_has_not_called() {
    let mut batch = empty(&[Event::CPU]);
    for frames in ["shop.Main.main org.vendor.Driver.query", "org.vendor.Timer.run"] {
        add(&mut batch, Event::CPU, "main", frames, 0);
    }
    let include = patterns(&["[org.vendor.*, not called by the application]"]);
    Filter::new(Criteria { include, ..Criteria::default() }).apply(&mut batch);
    assert_eq!(Vec::from_iter(batch.samples.iter().map(|it| it.stack)), [1]);
}

#[test]
fn a_pod_keeps_the_samples_of_its_processes_with_or_without_its_namespace() {
    let threads_of = |name: &str| {
        let mut batch = empty(&[Event::CPU]);
        for (process, pod) in [(1, "shop/cart-1"), (2, "shop/cart-2"), (3, "test/cart-1")] {
            add(&mut batch, Event::CPU, pod, "a.B.run", 0);
            batch.table.threads[process as usize - 1].process = Pid(process);
            batch.pods.insert(Pid(process), pod.into());
        }
        let mut filter =
            Filter::new(Criteria { pods: [name.into()].into(), ..Criteria::default() });
        match filter.apply(&mut batch) {
            true => Ok(Vec::from_iter(batch.samples.iter().map(|it| it.thread))),
            false => Err(filter.why_nothing().unwrap()),
        }
    };
    assert_eq!(["shop/cart-1", "cart-1"].map(threads_of), [Ok(vec![0]), Ok(vec![0, 2])]);
    let problem = threads_of("cart").unwrap_err();
    assert!(
        problem.starts_with("there is no pod \"cart\"; the commonest pods are shop/cart-1"),
        "{problem}"
    );
}

#[test]
fn a_service_keeps_the_samples_of_its_processes() {
    let threads_of = |name: &str| {
        let mut batch = empty(&[Event::CPU]);
        for (process, thread) in [(1, "first"), (2, "second"), (3, "third")] {
            add(&mut batch, Event::CPU, thread, "a.B.run", 0);
            batch.table.threads[process as usize - 1].process = Pid(process);
            batch.programs.insert(Pid(process), "app.jar".into());
        }
        batch.services.insert(Pid(1), "shop");
        batch.services.insert(Pid(2), "shop/eu");
        let mut filter =
            Filter::new(Criteria { services: [name.into()].into(), ..Criteria::default() });
        match filter.apply(&mut batch) {
            true => Ok(Vec::from_iter(batch.samples.iter().map(|it| it.thread))),
            false => Err(filter.why_nothing().unwrap()),
        }
    };
    assert_eq!(["shop", "shop/eu", "app"].map(threads_of), [0, 1, 2].map(|it| Ok(vec![it])));
    let expected = "there is no service \"sho\"; the commonest services are app, shop, shop/eu";
    assert_eq!(threads_of("sho"), Err(expected.into()));
}

#[test]
fn a_filter_that_matches_nothing_says_what_the_samples_contain() {
    let all = Criteria::default;
    for (criteria, expected) in [
        (range("5s", ""), "there is no sample from 2026-02-2"),
        (
            range("2", "1"),
            "--from is not before --to; the samples are from 0s to 2.0s, or 2026-02-2",
        ),
        (
            Criteria { exclude: patterns(&["."]), ..all() },
            "every stack has a frame that matches '.'",
        ),
        (
            Criteria { events: [Event::ALLOC].into(), ..all() },
            "alloc was not recorded; there is only cpu, wall",
        ),
        (
            Criteria { threads: patterns(&["http"]), ..all() },
            "no thread matches 'http'; the commonest threads are exec-*, timer",
        ),
        (
            Criteria { include: patterns(&["x"]), ..all() },
            "no frame matches 'x'; the commonest frames are a.B$1.parse, a.C.write,",
        ),
        (
            Criteria { threads: patterns(&["timer"]), include: patterns(&["Main"]), ..all() },
            "no sample passes all",
        ),
    ] {
        let reason = filtered(criteria).1.why_nothing().unwrap();
        assert!(reason.starts_with(expected), "{reason}");
    }
    let (_, filter) = filtered(Criteria { exclude: patterns(&["x"]), ..all() });
    assert!(filter.why_nothing().is_none() && filter.notices()[0].contains("nothing is excluded"));
}

/// Has a traced request on the thread `a`, and a call to `GET /pay` on `b`. Each has a response.
fn two_requests() -> Batch {
    let mut batch = shop();
    let traced = request(&mut batch, 1, 100);
    run(&mut batch, traced, ("a", "shop.Shop.price"), 100..300);
    respond(&mut batch, traced, "a", [100, 100, 300]);
    let paying = labels(&mut batch, call(7, "GET /pay", 1400));
    run(&mut batch, paying, ("b", "shop.Shop.pay"), 1400..1500);
    respond(&mut batch, paying, "b", [900, 1400, 1500]);
    batch
}

#[test]
fn each_filter_keeps_the_responses_that_go_with_its_samples() {
    let all = Criteria::default;
    let id = Identity::Call(Pid(0), 7).id().to_string();
    for (criteria, threads, samples) in [
        (Criteria { routes: patterns(&["/pay$"]), ..all() }, &[1][..], 10),
        (Criteria { routes: patterns(&["GET /1"]), ..all() }, &[0], 20),
        (Criteria { threads: patterns(&["a"]), ..all() }, &[0], 20),
        (Criteria { request: "01".repeat(16).parse().ok(), ..all() }, &[0], 20),
        (Criteria { request: id.parse().ok(), ..all() }, &[1], 10),
        (Criteria { include: patterns(&["pay"]), ..all() }, &[], 10),
        (range("1", "1.2"), &[1], 0),
    ] {
        let mut batch = two_requests();
        assert!(Filter::new(criteria.clone()).apply(&mut batch));
        let writers = Vec::from_iter(batch.responses.iter().map(|it| it.thread));
        assert_eq!((&writers[..], batch.samples.len()), (threads, samples), "{criteria:?}");
    }
}

#[test]
fn a_missing_request_gets_its_true_reason() {
    let why = |id: &str, criteria: Criteria, mut batch: Batch| {
        let mut filter = Filter::new(Criteria { request: id.parse().ok(), ..criteria });
        filter.apply(&mut batch);
        filter.why_nothing().unwrap()
    };
    let all = Criteria::default;
    let [known, other] = ["01", "02"].map(|it| it.repeat(16));
    let mut untraced = two_requests();
    untraced.table.requests[0] = call(8, "GET /", 100);
    let mut unlabelled = shop();
    run(&mut unlabelled, None, ("a", "shop.Shop.price"), 0..100);
    let mut two_services = two_requests();
    two_services.table.threads[1].process = Pid(1);
    two_services.services.insert(Pid(0), "stock");
    two_services.services.insert(Pid(1), "till");
    for (reason, expected) in [
        (why(&known, range("1", "2"), two_requests()), "which --from and --to leave out"),
        (
            why(&known, Criteria { threads: patterns(&["b"]), ..all() }, two_requests()),
            "the other filters",
        ),
        (
            why(&known, Criteria { services: ["till".into()].into(), ..all() }, two_services),
            "is in the service \"stock\"",
        ),
        (why(&other, all(), two_requests()), "too quick to be sampled"),
        (why(&other, all(), untraced), "no tracing that jprof can read"),
        (why(&other, all(), unlabelled), "no sample knows its request"),
        (why("r-17", all(), two_requests()), "record with --context"),
        (why("0123456789ab", all(), two_requests()), "no request has the id"),
    ] {
        assert!(reason.contains(expected), "{reason}");
    }
}
