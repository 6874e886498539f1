//! Tests the resource and the culprit of each kind of wait, through the words that a user reads.

use jprof_model::wait_facts::{SAME_JVM, WaitFacts};

use super::{
    scene::{READ, Scene, from_peer, helper, woken_by},
    *,
};

const BORROW: &str =
    "shop.Orders.find shop.Orders$$SpringCGLIB$$0.find com.zaxxer.hikari.util.ConcurrentBag.borrow";
const JOIN: &str = "shop.Orders.pay java.util.concurrent.CompletableFuture.join";
const NAP: &str = "shop.Orders.pay java.lang.Thread.sleep";
const NONE: fn() -> WaitFacts = WaitFacts::default;

#[test]
fn a_call_has_its_peer_and_its_span_and_a_file_its_path() {
    let words = |frames, facts| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 0..400);
        scene.wait(pay, frames, 0..400, State::Io, facts);
        scene.words()
    };
    assert_eq!(
        words(READ, WaitFacts { client_span: Some("SELECT shop".into()), ..from_peer() }),
        "Waited 400 ms for 10.0.3.7:8080 (SELECT shop), in shop.Supplier.ask."
    );
    assert_eq!(
        words(
            "shop.Log.add java.io.FileOutputStream.write",
            WaitFacts { file: Some("/mnt/a.log".into()), ..NONE() }
        ),
        "Waited 400 ms for the file /mnt/a.log, in shop.Log.add."
    );
}

#[test]
fn a_query_in_a_loop_has_its_round_trips_and_the_loops_method() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 0..600);
    for start in (0..600).step_by(20) {
        scene.ask(pay, "shop.Orders.list", start..start + 20);
    }
    assert_eq!(
        scene.words(),
        "Waited 600 ms for about 30 round trips to 10.0.3.7:8080, in shop.Supplier.ask, called from shop.Orders.list."
    );
}

#[test]
fn a_pool_is_held_by_those_that_give_its_members_back_and_not_by_a_bystander() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 100..900);
    let exports = ["http-2", "http-3"].map(|it| scene.serve(it, "GET /export", 0..901));
    let transaction = "org.springframework.transaction.interceptor.TransactionAspectSupport.invokeWithinTransaction";
    exports.into_iter().for_each(|it| scene.ask(it, transaction, 0..900));
    let bystander = scene.serve("http-4", "GET /news", 0..1500);
    scene.ask(bystander, "shop.News.read", 0..1500);
    let pool = WaitFacts {
        pools: Some(1),
        pool: Some("HikariPool-1".into()),
        pool_size: Some(2),
        ..woken_by(exports[0])
    };
    scene.wait(pay, BORROW, 100..900, State::Waiting, pool);
    assert_eq!(
        scene.words(),
        "Waited 800 ms for a connection of HikariPool-1, in shop.Orders.find. Both were held by GET /export (2 requests) \
         in shop.Supplier.ask, which was waiting for 10.0.3.7:8080."
    );
}

#[test]
fn a_request_on_the_same_lines_as_a_proven_holder_is_one_too() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 100..900);
    let exports = ["http-2", "http-3", "http-4"].map(|it| scene.serve(it, "GET /export", 0..901));
    exports.into_iter().for_each(|it| scene.ask(it, "shop.Reports.export", 0..900));
    let pool = WaitFacts { pool: Some("db".into()), pool_size: Some(3), ..woken_by(exports[0]) };
    scene.wait(pay, BORROW, 100..900, State::Waiting, pool);
    assert!(scene.words().contains("All 3 were held by GET /export (3 requests)"));
}

#[test]
fn a_wait_is_followed_whole_though_its_parts_have_come_under_different_identities() {
    let mut scene = Scene::new();
    let (pay, task) = (scene.serve("http-1", "GET /pay", 100..700), helper("task-2"));
    scene.wait(pay, JOIN, 100..500, State::Waiting, NONE());
    scene.0.samples[0].request = labels(&mut scene.0, span(1));
    scene.0.table.requests[0] =
        Request { trace: span(1).trace, span: span(1).span, ..call(1, "GET /pay", 100) };
    scene.wait(pay, JOIN, 500..700, State::Waiting, woken_by(task));
    scene.0.samples[1].count = 0;
    scene.ask(task, "shop.Quotes.fetch", 100..700);
    assert!(scene.words().starts_with("Waited 600 ms for 10.0.3.7:8080"));
}

#[test]
fn a_pool_whose_holders_are_not_seen_has_no_culprit() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 100..900);
    let bystander = scene.serve("http-4", "GET /news", 0..1500);
    scene.ask(bystander, "shop.News.read", 0..1500);
    scene.wait(pay, BORROW, 100..900, State::Waiting, NONE());
    assert_eq!(
        scene.words(),
        "Waited 800 ms for a connection of a HikariCP pool, in shop.Orders.find."
    );
}

#[test]
fn a_wait_without_a_stack_may_be_idle_and_so_makes_no_culprit() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 100..900);
    scene.wait_without_stack("http-2", 0..899);
    scene.wait(pay, BORROW, 100..900, State::Waiting, woken_by(helper("http-2")));
    assert_eq!(
        scene.words(),
        "Waited 800 ms for a connection of a HikariCP pool, in shop.Orders.find."
    );
}

#[test]
fn a_requests_own_wait_without_a_stack_has_an_unknown_cause() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 0..900);
    scene.run(pay, "shop.Orders.pay", 0..50);
    scene.wait_without_stack("http-1", 50..850);
    scene.run(pay, "shop.Orders.pay", 850..900);
    let cause = &scene.causes()[0];
    assert_eq!((cause.kind, cause.nanos / MILLI, cause.places.len()), (CauseKind::Unknown, 800, 0));
}

#[test]
fn a_thread_that_serves_other_clients_throughout_a_wait_is_not_its_task() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 100..800);
    scene.wait(pay, JOIN, 100..800, State::Waiting, NONE());
    let other = helper("http-2");
    scene.rest(other, 0..100, NONE());
    for start in [110, 700] {
        let quick = scene.serve("http-2", "GET /news", start..start + 10);
        scene.run(quick, "shop.News.read", start..start + 10);
    }
    // In the agent's recordings, one short wait can stand for those of many quick requests.
    scene.wait(other, "java.lang.Object.notify", 400..401, State::Runnable, NONE());
    scene.0.samples.last_mut().unwrap().weight = 600 * MILLI;
    scene.rest(other, 800..1000, NONE());
    assert!(scene.words().starts_with("Waited 700 ms for a result or a signal"));
}

#[test]
fn among_several_pools_a_transaction_does_not_show_whose_connection_it_has() {
    let culprits = [1, 2].map(|pools| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 100..900);
        let export = scene.serve("http-2", "GET /export", 0..1500);
        scene.ask(export, "com.zaxxer.hikari.pool.HikariProxyStatement.execute", 0..1500);
        let pool =
            WaitFacts { pool: Some("db".into()), pool_size: Some(1), pools: Some(pools), ..NONE() };
        scene.wait(pay, BORROW, 100..900, State::Waiting, pool);
        scene.causes()[0].culprits.len()
    });
    assert_eq!(culprits, [1, 0]);
}

#[test]
fn a_thread_that_waits_in_a_selector_has_kept_no_request_in_the_queue() {
    let mut scene = Scene::new();
    let selecting =
        "shop.Server.poll sun.nio.ch.SelectorImpl.lockAndDoSelect sun.nio.ch.EPoll.wait";
    scene.wait(helper("network-1"), selecting, 0..700, State::Io, NONE());
    let pay = scene.serve_late("network-1", "GET /pay", [100, 700, 710]);
    scene.run(pay, "shop.Orders.pay", 700..710);
    assert_eq!(scene.words(), "Waited 600 ms in the server's queue for a thread to take it up.");
}

#[test]
fn a_full_pool_is_named_though_its_selector_takes_the_request_up() {
    let mut scene = Scene::new();
    let selecting = "sun.nio.ch.SelectorImpl.lockAndDoSelect sun.nio.ch.EPoll.wait";
    scene.wait(helper("qtp-1"), selecting, 0..700, State::Io, NONE());
    for number in 2..12 {
        let export = scene.serve(format!("qtp-{number}").leak(), "GET /export", 0..700);
        scene.ask(export, "shop.Reports.export", 0..700);
    }
    let pay = scene.serve_late("qtp-1", "GET /pay", [100, 700, 710]);
    scene.run(pay, "shop.Orders.pay", 700..710);
    assert!(
        scene.words().contains("pool qtp-*. Its threads were taken by GET /export (10 requests)")
    );
}

#[test]
fn a_servers_queue_has_culprits_only_if_no_thread_was_spare() {
    let words = |has_spare| {
        let mut scene = Scene::new();
        let export = scene.serve("http-1", "GET /export", 0..700);
        scene.ask(export, "shop.Reports.export", 0..700);
        let pay = scene.serve_late("http-1", "GET /pay", [100, 700, 710]);
        scene.run(pay, "shop.Orders.pay", 700..710);
        if has_spare {
            scene.rest(helper("http-2"), 0..1000, NONE());
        }
        scene.words()
    };
    assert_eq!(
        words(false),
        "Waited 600 ms for a free thread of the server's pool http-*. Its threads were taken by GET /export \
         in shop.Supplier.ask, which was waiting for 10.0.3.7:8080."
    );
    assert_eq!(words(true), "Waited 600 ms in the server's queue for a thread to take it up.");
}

#[test]
fn a_culprit_that_computes_is_running_even_if_it_mostly_waits_for_a_cpu() {
    let words = |running| {
        let mut scene = Scene::new();
        let export = scene.serve("http-1", "GET /export", 0..700);
        for start in (0..700).step_by(100) {
            scene.run(export, "shop.Reports.export", start..start + running);
            let rest = start + running..start + 100;
            scene.wait(export, "shop.Reports.export", rest, State::Runnable, NONE());
        }
        let pay = scene.serve_late("http-1", "GET /pay", [100, 700, 710]);
        scene.run(pay, "shop.Orders.pay", 700..710);
        scene.words().split_once("shop.Reports.export, ").unwrap().1.to_owned()
    };
    assert_eq!(words(70), "which was running.");
    assert_eq!(words(30), "which was running, but short of CPU time.");
    assert_eq!(words(0), "which was waiting for a CPU.");
}

#[test]
fn one_short_wait_does_not_stand_for_a_culprit_that_computes() {
    let mut scene = Scene::new();
    let export = scene.serve("http-1", "GET /export", 0..700);
    scene.run(export, "shop.Reports.export", 0..300);
    scene.ask(export, "shop.Reports.export", 300..350);
    scene.run(export, "shop.Reports.export", 350..700);
    let pay = scene.serve_late("http-1", "GET /pay", [100, 700, 710]);
    scene.run(pay, "shop.Orders.pay", 700..710);
    let words = scene.words();
    assert!(words.ends_with("in shop.Reports.export, which was running."), "{words}");
}

#[test]
fn a_pool_that_is_full_of_waiters_for_a_lock_leads_on_to_its_holder() {
    let mut scene = Scene::new();
    let price = scene.serve("http-1", "GET /price", 0..700);
    scene.await_lock(price, "shop.Prices.get", 0..700, (helper("loader-2"), "shop.Prices.reload"));
    let pay = scene.serve_late("http-1", "GET /pay", [100, 700, 710]);
    scene.run(pay, "shop.Orders.pay", 700..710);
    let words = scene.words();
    let end = "which was waiting for a lock (shop.Till) held by the thread [loader-2] in shop.Prices.reload.";
    assert!(words.ends_with(end), "{words}");
}

#[test]
fn a_pool_that_is_full_of_work_with_no_route_has_the_number_of_its_threads() {
    let mut scene = Scene::new();
    for thread in ["http-1", "http-2", "http-3"] {
        scene.ask(helper(thread), "shop.Reports.export", 0..700);
    }
    scene.run(helper("http-4"), "shop.News.send", 0..700);
    let pay = scene.serve_late("http-1", "GET /pay", [100, 700, 710]);
    scene.run(pay, "shop.Orders.pay", 700..710);
    let words = scene.words();
    let blame =
        "Most of its threads were taken by shop.Supplier.ask (3 threads, such as [http-1]), which";
    assert!(words.contains(blame), "{words}");
}

#[test]
fn a_wait_for_a_result_is_followed_through_two_threads_that_have_no_context() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 100..700);
    let [first, second] = ["task-2", "task-3"].map(helper);
    scene.wait(pay, JOIN, 100..700, State::Waiting, woken_by(first));
    scene.rest(first, 0..100, woken_by(pay));
    scene.wait(first, JOIN, 100..700, State::Waiting, woken_by(second));
    scene.rest(second, 0..100, woken_by(first));
    scene.ask(second, "shop.Quotes.fetch", 100..700);
    assert_eq!(
        scene.words(),
        "Waited 600 ms for 10.0.3.7:8080, in shop.Supplier.ask. That was on [task-3], whose result the request needed."
    );
}

#[test]
fn threads_that_wake_each_other_in_a_circle_end_the_search() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 0..600);
    let [first, second] = ["task-2", "task-3"].map(helper);
    for (waiter, waker) in [(pay, first), (first, second), (second, first)] {
        scene.wait(waiter, JOIN, 0..600, State::Waiting, woken_by(waker));
    }
    assert!(scene.words().starts_with("Waited 600 ms for a result or a signal"));
}

#[test]
fn a_task_that_waits_behind_another_has_been_in_the_executors_queue() {
    let mut scene = Scene::new();
    let (pay, mailer) = (scene.serve("http-1", "GET /pay", 200..810), helper("mailer-2"));
    scene.ask(mailer, "shop.News.send", 0..800);
    scene.run(mailer, "shop.Orders.confirm", 800..810);
    scene.wait(pay, JOIN, 200..810, State::Waiting, woken_by(mailer));
    assert_eq!(
        scene.words(),
        "Waited 600 ms for a free thread of the executor mailer-*, in shop.Orders.pay. Its threads were taken by \
         the thread [mailer-2] in shop.Supplier.ask, which was waiting for 10.0.3.7:8080."
    );
}

#[test]
fn a_future_gets_the_peer_whose_reply_fits_it_unless_another_fits_too() {
    let resource = |replies: &[(&str, std::ops::Range<u64>)]| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 100..700);
        scene.wait(pay, JOIN, 100..700, State::Waiting, NONE());
        replies.iter().for_each(|(peer, millis)| scene.reply(peer, millis.clone()));
        let cause = scene.causes().remove(0);
        (cause.kind, cause.resource)
    };
    let fitting = ("10.0.0.1:80", 101..699);
    let peer = Some(crate::explain::Resource::Peer(fitting.0.into()));
    assert_eq!(resource(&[fitting.clone(), ("10.0.0.2:80", 400..699)]), (CauseKind::Network, peer));
    assert_eq!(resource(&[fitting, ("10.0.0.2:80", 102..699)]), (CauseKind::Sleep, None));
}

#[test]
fn a_pause_counts_in_any_state_and_is_blamed_on_who_allocated_most() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 1000..1510);
    scene.wait(pay, JOIN, 1000..1510, State::Waiting, NONE());
    let export = scene.serve("http-2", "GET /export", 500..1000);
    scene.allocate(export, "shop.Reports.load", 800, 900_000_000);
    scene.allocate(helper("task-3"), "shop.News.send", 900, 100_000_000);
    scene.pause("G1 Compaction Pause", 1005..1505, 0);
    let words = scene.words();
    assert!(words.starts_with("Was stopped for 500 ms by a pause of the JVM"), "{words}");
    assert!(
        words.ends_with(
            "Most of the memory had been allocated by GET /export in shop.Reports.load."
        ),
        "{words}"
    );
}

#[test]
fn the_part_of_a_pause_in_which_the_collector_was_throttled_goes_to_the_limit() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 1000..1300);
    scene.wait(pay, "shop.Orders.pay", 1000..1300, State::Safepoint, NONE());
    scene.pause("G1 Evacuation Pause", 1000..1300, 0);
    [1030, 1130, 1230].into_iter().for_each(|start| scene.throttle(30, start..start + 70));
    let causes = Vec::from_iter(scene.causes().iter().map(|it| (it.kind, it.nanos / MILLI)));
    assert_eq!(causes, [(CauseKind::Throttled, 210), (CauseKind::Pause, 90)]);
}

#[test]
fn a_pause_is_blamed_on_a_surge_and_not_on_a_steady_load_that_allocates_more() {
    let words = |export_samples| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 5000..5510);
        scene.wait(pay, JOIN, 5000..5510, State::Waiting, NONE());
        for millis in (0..5000).step_by(100) {
            scene.allocate(helper("task-3"), "shop.News.send", millis, 30_000_000);
        }
        let export = scene.serve("http-2", "GET /export", 4500..5000);
        for index in 0..export_samples {
            scene.allocate(export, "shop.Reports.load", 4600 + index, 30_000_000);
        }
        scene.pause("G1 Evacuation Pause", 3990..3995, 0);
        scene.pause("G1 Evacuation Pause", 5005..5505, 0);
        scene.words()
    };
    let surge =
        "Far more memory than usual had been allocated by GET /export in shop.Reports.load.";
    assert!(words(4).ends_with(surge), "{}", words(4));
    assert!(
        words(2).contains("Most of the memory") && words(2).contains("News.send"),
        "{}",
        words(2)
    );
}

#[test]
fn a_pause_costs_nothing_while_the_request_waits_for_a_server_or_the_clock() {
    for (frames, state, kind) in
        [(READ, State::Io, CauseKind::Network), (NAP, State::Waiting, CauseKind::Sleep)]
    {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 0..1000);
        scene.wait(pay, frames, 0..1000, state, NONE());
        scene.pause("G1 Compaction Pause", 100..800, 0);
        assert_eq!(Vec::from_iter(scene.causes().iter().map(|it| it.kind)), [kind]);
    }
}

#[test]
fn stalls_hold_up_a_virtual_threads_many_short_sleeps_but_not_its_long_ones() {
    let causes = |waits| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 1000..1700);
        let facts = WaitFacts { waits, ..NONE() }.with_error(50 * MILLI);
        scene.wait(pay, NAP, 1000..1700, State::Waiting, facts);
        scene.pause("G1 Compaction Pause", 1010..1200, 0);
        [1230, 1330, 1430, 1530].into_iter().for_each(|it| scene.throttle(30, it..it + 70));
        Vec::from_iter(scene.causes().iter().map(|it| (it.kind, it.nanos / MILLI)))
    };
    let held_up = [(CauseKind::Throttled, 280), (CauseKind::Sleep, 230), (CauseKind::Pause, 190)];
    assert_eq!(causes(Some(7)), held_up);
    for waits in [None, Some(3)] {
        assert_eq!(causes(waits), [(CauseKind::Sleep, 700)]);
    }
}

#[test]
fn a_pause_during_throttling_does_not_make_long_sleeps_seem_short() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 1000..1700);
    let facts = WaitFacts { waits: Some(3), ..NONE() }.with_error(50 * MILLI);
    scene.wait(pay, NAP, 1000..1700, State::Waiting, facts);
    scene.pause("G1 Compaction Pause", 1100..1500, 0);
    [1130, 1230, 1330, 1430].into_iter().for_each(|it| scene.throttle(30, it..it + 70));
    let causes = Vec::from_iter(scene.causes().iter().map(|it| (it.kind, it.nanos / MILLI)));
    assert_eq!(causes, [(CauseKind::Sleep, 700)]);
}

#[test]
fn a_pause_is_blamed_on_who_asked_for_it_or_was_slow_to_stop() {
    let words = |stopping, plant: fn(&mut Scene)| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 1000..1500);
        scene.wait(pay, "shop.Orders.pay", 1000..1500, State::Safepoint, NONE());
        scene.allocate(helper("task-3"), "shop.News.send", 900, 100_000_000);
        scene.pause("System.gc()", 1000..1500, stopping);
        plant(&mut scene);
        scene.words()
    };
    let asked = words(0, |scene| {
        scene.wait(
            helper("task-2"),
            "shop.Cache.clear java.lang.Runtime.gc",
            1000..1500,
            State::Safepoint,
            NONE(),
        );
    });
    assert!(
        asked.ends_with("The pause was asked for by the thread [task-2] in shop.Cache.clear."),
        "{asked}"
    );
    let slow = words(450, |scene| scene.run(helper("task-2"), "shop.Reports.sum", 900..1450));
    assert!(
        slow.ends_with("kept from stopping by the thread [task-2] in shop.Reports.sum."),
        "{slow}"
    );
    assert!(!words(0, |_| {}).contains("shop.News.send"));
}

#[test]
fn a_cpu_is_taken_by_another_process_or_by_the_jvms_own_threads() {
    let words = |rival: &str, pod: Option<&str>| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 0..500);
        let facts =
            WaitFacts { rival: Some(rival.into()), rival_pod: pod.map(Into::into), ..NONE() };
        scene.wait(pay, "shop.Orders.pay", 0..500, State::Runnable, facts);
        let export = scene.serve("http-2", "GET /export", 0..500);
        scene.run(export, "shop.Reports.zip", 0..500);
        scene.words()
    };
    let waited = "Waited 500 ms for a CPU, in shop.Orders.pay. The CPU was taken by";
    assert_eq!(
        words("gzip", Some("ops/backup")),
        format!("{waited} the process gzip in the pod ops/backup.")
    );
    assert_eq!(words(SAME_JVM, None), format!("{waited} GET /export in shop.Reports.zip."));
}

#[test]
fn a_virtual_threads_pool_is_held_by_the_wait_that_ends_with_its_own_unless_such_waits_keep_ending()
{
    let culprits = |others: &[std::ops::Range<u64>]| {
        let mut scene = Scene::new();
        let followed = |facts: WaitFacts| facts.with_error(20 * MILLI);
        let pay = scene.serve("http-1", "GET /pay", 100..900);
        scene.wait(pay, BORROW, 100..900, State::Waiting, followed(NONE()));
        for (thread, millis) in ["http-2", "http-3"].into_iter().zip(others) {
            let export = scene.serve(thread, "GET /export", millis.clone());
            scene.wait(export, READ, millis.clone(), State::Io, followed(from_peer()));
        }
        scene.causes()[0].culprits.len()
    };
    assert_eq!(
        [&[0..890, 0..895], &[0..1500, 0..1500], &[0..890, 0..400]].map(|it| culprits(it)),
        [1, 0, 0]
    );
}

#[test]
fn a_quota_has_a_culprit_only_if_enough_ticks_show_who_used_it() {
    let words = |periods: u64| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 30..100);
        scene.wait(pay, "shop.Orders.pay", 30..100, State::Throttled, NONE());
        for start in (0..periods).map(|it| it * 100) {
            scene.run(helper("task-2"), "shop.Reports.zip", start..start + 30);
            scene.throttle(30, start + 30..start + 100);
        }
        scene.words()
    };
    assert!(words(3).ends_with("The quota was used by the thread [task-2] in shop.Reports.zip."));
    assert!(words(2).ends_with("(30.0 ms in each 100 ms)."));
}

#[test]
fn the_usual_load_is_blamed_for_a_quota_only_if_it_clearly_leads_new_work() {
    let words = |periods: u64| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 1030..1100);
        scene.wait(pay, "shop.Orders.pay", 1030..1100, State::Throttled, NONE());
        scene.run(helper("task-2"), "shop.News.send", 0..900);
        for start in (10..10 + periods).map(|it| it * 100) {
            scene.run(helper("task-2"), "shop.News.send", start..start + 30);
            scene.run(helper("zipper-9"), "shop.Reports.zip", start + 30..start + 40);
            scene.throttle(40, start + 40..start + 100);
        }
        scene.words()
    };
    assert!(words(3).contains("shop.Reports.zip"), "{}", words(3));
    assert!(words(9).contains("shop.News.send"), "{}", words(9));
}

#[test]
fn the_usual_load_is_blamed_for_a_cpu_only_if_it_clearly_leads_new_work() {
    let words = |usual: u64, new: u64| {
        let mut scene = Scene::new();
        let pay = scene.serve("http-1", "GET /pay", 1000..1500);
        for (rival, millis) in [(SAME_JVM, 1000..1450), ("cron", 1450..1500)] {
            let facts = WaitFacts { rival: Some(rival.into()), ..NONE() };
            scene.wait(pay, "shop.Orders.pay", millis, State::Runnable, facts);
        }
        scene.run(helper("task-2"), "shop.News.send", 0..1000 + 10 * usual);
        scene.run(helper("zipper-9"), "shop.Reports.zip", 1000..1000 + 10 * new);
        scene.words()
    };
    assert!(words(3, 2).contains("shop.Reports.zip"), "{}", words(3, 2));
    assert!(words(30, 2).contains("shop.News.send"), "{}", words(30, 2));
    // One tick is too little for a culprit, and must not leave the blame to a lesser process.
    assert!(words(2, 1).ends_with("in shop.Orders.pay."), "{}", words(2, 1));
}

#[test]
fn the_usual_load_does_not_lead_because_the_ticks_of_new_work_lie_at_the_edges_of_a_wait() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 1008..1502);
    let facts = WaitFacts { rival: Some(SAME_JVM.into()), ..NONE() };
    scene.wait(pay, "shop.Orders.pay", 1008..1502, State::Runnable, facts);
    for millis in [0..900, 1100..1130] {
        scene.run(helper("task-2"), "shop.News.send", millis);
    }
    for millis in [1000..1020, 1490..1510] {
        scene.run(helper("zipper-9"), "shop.Reports.zip", millis);
    }
    let words = scene.words();
    assert!(words.contains("shop.Reports.zip"), "{words}");
}

#[test]
fn a_process_that_always_takes_some_cpu_is_blamed_only_if_it_clearly_leads() {
    // Of twelve waits, the first ones name the process and the others the JVM itself.
    let culprit = |rival: &str, waits: u64, new_ticks: u64| {
        let mut scene = Scene::new();
        let taken_by = |rival: &str| WaitFacts { rival: Some(rival.into()), ..NONE() };
        for start in [0, 100, 200] {
            let (who, millis) = (helper("task-2"), start..start + 20);
            scene.wait(who, "shop.News.send", millis, State::Runnable, taken_by("postgres"));
        }
        let pay = scene.serve("http-1", "GET /pay", 3000..3360);
        for index in 0..12 {
            let facts = taken_by(if index < waits { rival } else { SAME_JVM });
            let start = 3000 + 30 * index;
            scene.wait(pay, "shop.Orders.pay", start..start + 30, State::Runnable, facts);
        }
        scene.run(helper("zipper-9"), "shop.Reports.zip", 3000..3000 + 10 * new_ticks);
        let actor = scene.causes()[0].culprits.first().map(|it| it.actor.clone());
        actor.and_then(|it| it.process.or(it.method)).unwrap_or_default().to_string()
    };
    assert_eq!(culprit("postgres", 7, 4), "shop.Reports.zip");
    assert_eq!(culprit("postgres", 11, 4), "postgres");
    assert_eq!(culprit("gzip", 7, 4), "gzip");
    // Without ticks, the JVM's own part has no name, and must not leave the blame to a lesser process.
    assert_eq!(culprit("postgres", 4, 0), "");
    assert_eq!(culprit("postgres", 7, 0), "postgres");
}

#[test]
fn nobody_is_blamed_for_a_quota_on_two_ticks() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 30..100);
    scene.wait(pay, "shop.Orders.pay", 30..100, State::Throttled, NONE());
    for (start, method) in (0..).step_by(100).zip(["a", "b", "c", "d"]) {
        scene.run(helper("task-2"), &format!("shop.Reports.{method}"), start..start + 20);
        scene.throttle(30, start + 30..start + 100);
    }
    assert!(scene.words().ends_with("(30.0 ms in each 100 ms)."));
}

#[test]
fn a_wait_for_a_class_has_the_thread_that_runs_its_initializer() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 100..700);
    scene.wait(
        pay,
        "shop.Orders.pay InstanceKlass::initialize_impl",
        100..700,
        State::Waiting,
        NONE(),
    );
    scene.wait(
        helper("task-2"),
        "shop.Rates.<clinit> java.net.Socket.read",
        0..700,
        State::Io,
        from_peer(),
    );
    assert_eq!(
        scene.words(),
        "Waited 600 ms for the static initialiser of shop.Rates, in shop.Orders.pay. It was run by the thread [task-2] \
         in shop.Rates.<clinit>, which was waiting for 10.0.3.7:8080."
    );
}

#[test]
fn slow_requests_are_grouped_by_cause_with_the_most_time_lost_first() {
    let mut scene = Scene::new();
    let nap = scene.serve("http-1", "GET /nap", 0..900);
    scene.wait(nap, NAP, 0..900, State::Waiting, NONE());
    for (thread, route, start) in
        [("http-2", "GET /pay", 300), ("http-3", "GET /pay", 200), ("http-4", "GET /cart", 400)]
    {
        let who = scene.serve(thread, route, start..800);
        scene.ask(who, "shop.Orders.pay", start..800);
    }
    let quick = scene.serve("http-5", "GET /pay", 0..100);
    scene.ask(quick, "shop.Orders.pay", 0..100);
    // The time of a task for which a request has waited is that request's, and counts once.
    let (joining, task) = (scene.serve("http-6", "GET /cart", 1000..1400), helper("task-7"));
    scene.wait(joining, JOIN, 1000..1400, State::Waiting, woken_by(task));
    scene.rest(task, 0..1000, woken_by(joining));
    scene.ask(task, "shop.Orders.quote", 1000..1400);
    scene.rest(task, 1400..2000, NONE());

    let mut slowest =
        Slowest::by_cause(Selection { slower_than: Some(250 * MILLI), ..Selection::default() });
    slowest.add(&scene.finish());
    let incidents = slowest.finish().incidents;
    let groups =
        incidents.iter().map(|it| (it.nanos / MILLI, it.count, (it.range().start - START) / MILLI));
    assert_eq!(Vec::from_iter(groups), [(1900, 4, 200), (900, 1, 0)]);
    assert_eq!(incidents[0].routes(), [(Some("GET /cart"), 2), (Some("GET /pay"), 2)]);
    assert_eq!(incidents[0].example.duration(), 600 * MILLI);
}

#[test]
fn a_crowd_of_like_requests_is_counted_whole_and_one_with_another_peer_stays_apart() {
    let mut scene = Scene::new();
    for start in 0..100 {
        let who = scene.serve(format!("http-{}", start + 2).leak(), "GET /pay", start..900);
        scene.ask(who, "shop.Orders.pay", start..900);
    }
    let odd = scene.serve("http-1", "GET /pay", 50..900);
    let elsewhere = WaitFacts { peer: Some("10.0.0.9:80".into()), ..NONE() };
    scene.wait(odd, &format!("shop.Orders.pay {READ}"), 50..900, State::Io, elsewhere);
    let mut slowest = Slowest::by_cause(Selection::default());
    slowest.add(&scene.finish());
    let groups = slowest.finish().incidents.into_iter().map(|it| (it.count, it.nanos / MILLI));
    assert_eq!(Vec::from_iter(groups), [(100, (801..=900).sum()), (1, 850)]);
}

#[test]
fn what_a_request_does_after_it_has_given_its_connection_back_is_no_holding() {
    let mut scene = Scene::new();
    let quote = scene.serve("http-2", "GET /quote", 0..1500);
    scene.ask(quote, "shop.Quotes.store", 95..110);
    scene.ask(quote, "shop.Quotes.fetch", 111..1500);
    let pool = WaitFacts { pool: Some("db".into()), pool_size: Some(1), ..NONE() };
    let lucky = scene.serve("http-3", "GET /cart", 50..112);
    let handed_over = WaitFacts { waker_id: woken_by(quote).waker_id, ..pool.clone() };
    scene.wait(lucky, BORROW, 50..110, State::Waiting, handed_over);
    let pay = scene.serve("http-1", "GET /pay", 100..900);
    scene.wait(pay, BORROW, 100..900, State::Waiting, pool);
    assert_eq!(scene.causes()[0].culprits, []);
}

#[test]
fn a_request_that_may_share_a_result_blames_only_the_thread_that_has_worked_on_that() {
    let mut scene = Scene::new();
    let (pay, loader) = (scene.serve("http-1", "GET /pay", 200..800), helper("loader-2"));
    scene.ask(loader, "shop.Prices.load", 0..800);
    scene.run(helper("loader-3"), "shop.News.render", 0..1500);
    scene.wait(pay, JOIN, 200..800, State::Waiting, woken_by(loader));
    let threads = scene.causes().remove(0).culprits.into_iter().map(|it| it.actor.thread);
    assert_eq!(Vec::from_iter(threads), [Some("loader-2".into())]);
}

#[test]
fn a_followed_wait_does_not_get_the_peer_of_the_call_before_it() {
    let mut scene = Scene::new();
    let pay = scene.serve("http-1", "GET /pay", 0..1000);
    scene.ask(pay, "shop.Orders.pay", 0..50);
    scene.reply("10.0.3.7:8080", 0..55);
    scene.0.replies[0].thread = 0;
    let connecting = "shop.Orders.pay shop.Supplier.ask java.net.Socket.connect";
    scene.wait(pay, connecting, 50..1000, State::Io, NONE().with_error(20 * MILLI));
    assert_eq!(scene.causes()[0].resource, None);
}
