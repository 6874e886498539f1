//! Tests which work between two idle waits is listed as a slow task.

use super::*;

const JOB: &str = "shop.Jobs.lambda$start$0 shop.Jobs.export shop.Jobs.sum";

/// Returns a batch in which the thread is idle, except from 100 to 1100 ms.
fn between_idle_waits(thread: &str, work: impl Fn(&mut Batch)) -> Batch {
    let mut batch = shop();
    idle(&mut batch, thread, 0..100);
    work(&mut batch);
    idle(&mut batch, thread, 1100..2000);
    batch
}

#[test]
fn a_scheduled_job_is_listed_under_its_method() {
    let frames = format!("java.util.concurrent.FutureTask.runAndReset {JOB}");
    let batch = between_idle_waits("timer", |it| run(it, None, ("timer", &frames), 100..1100));
    let [task] = &explained(batch)[..] else { panic!() };
    assert_eq!(kinds_and_millis(task), [(CauseKind::Cpu, 1000)]);
    assert_eq!(task.route.as_deref(), Some("shop.Jobs.export"));
    assert!(task.is_task && task.precision.is_exact);
}

#[test]
fn a_job_is_listed_although_chance_has_cost_it_two_ticks() {
    let listed = |millis: u64| {
        let work = |it: &mut Batch| run(it, None, ("single", JOB), 100..100 + millis);
        let mut batch = between_idle_waits("single", work);
        batch.events.values_mut().for_each(|it| it.period = std::time::Duration::from_millis(50));
        durations(&explained(batch))
    };
    assert_eq!([800, 700, 650].map(listed), [vec![1000], vec![1000], vec![]]);
}

#[test]
fn work_in_a_pool_is_one_task_only_if_another_thread_was_free_for_the_next() {
    for (other_idle, expected, busy_periods) in [(0..2000, &[1000][..], 0), (0..500, &[], 1)] {
        let mut batch =
            between_idle_waits("pool-1", |it| run(it, None, ("pool-1", JOB), 100..1100));
        idle(&mut batch, "pool-2", other_idle);
        let ranking = ranking(Selection::default(), &[batch]);
        assert_eq!(
            (&*durations(&ranking.requests), ranking.unlisted.busy_periods),
            (expected, busy_periods)
        );
    }
}

#[test]
fn a_pool_does_not_seem_full_where_the_waits_of_all_its_threads_are_cut_at_once() {
    let mut batch = between_idle_waits("pool-1", |batch| {
        fetch(batch, None, ("pool-1", FETCH), 100..600);
        fetch(batch, None, ("pool-1", "shop.Shop.fetch"), 600..650);
        run(batch, None, ("pool-1", "shop.Shop.fetch"), 650..1100);
    });
    [0..600, 600..2000].into_iter().for_each(|millis| idle(&mut batch, "pool-2", millis));
    assert_eq!(durations(&explained(batch)), [1000]);
}

#[test]
fn two_tasks_are_told_apart_if_their_thread_was_seen_in_between_although_another_was_free() {
    let completing = "java.util.concurrent.ThreadPoolExecutor.runWorker java.util.concurrent.CompletableFuture.postComplete";
    let mut batch = between_idle_waits("pool-1", |batch| {
        fetch(batch, None, ("pool-1", FETCH), 100..400);
        wait(batch, Event::WALL, None, ("pool-1", completing), 400..403, State::Runnable);
        fetch(batch, None, ("pool-1", FETCH), 403..1100);
    });
    idle(&mut batch, "pool-2", 0..2000);
    assert_eq!(durations(&explained(batch)), [697, 300]);
}

#[test]
fn a_run_of_tasks_in_a_full_pool_is_listed_by_its_long_waits_alone() {
    let listed = |millis: usize| {
        let work = |batch: &mut Batch| {
            for start in (100..1100).step_by(millis) {
                fetch(batch, None, ("pool-1", FETCH), start..start + millis as u64);
            }
            run(batch, None, ("pool-2", JOB), 0..2000);
        };
        durations(&explained(between_idle_waits("pool-1", work)))
    };
    assert_eq!([20, 200, 500, 1000].map(listed), [vec![], vec![], vec![500, 500], vec![1000]]);
}

#[test]
fn different_long_waits_under_one_method_are_one_task() {
    let work = |batch: &mut Batch| {
        fetch(batch, None, ("single", "shop.Jobs.export shop.Jobs.load"), 100..600);
        fetch(batch, None, ("single", "shop.Jobs.export shop.Jobs.store"), 600..1100);
    };
    assert_eq!(durations(&explained(between_idle_waits("single", work))), [1000]);
}

#[test]
fn main_the_jvm_libraries_and_threads_that_never_idle_have_no_tasks() {
    for (thread, frames) in
        [("main", FETCH), ("GC Thread#0", "work"), ("pool-1", "org.vendor.Pool.fill")]
    {
        let batch = between_idle_waits(thread, |it| fetch(it, None, (thread, frames), 100..1100));
        assert!(explained(batch).is_empty(), "{thread}");
    }
    let mut batch = shop();
    fetch(&mut batch, None, ("poller", FETCH), 0..2000);
    assert!(explained(batch).is_empty());
}

#[test]
fn a_busy_event_loop_is_no_task() {
    let frames = format!("io.netty.util.concurrent.SingleThreadEventExecutor$4.run {JOB}");
    let mut batch =
        between_idle_waits("loop-1", |it| run(it, None, ("loop-1", &frames), 100..1100));
    idle(&mut batch, "loop-2", 0..2000);
    assert!(explained(batch).is_empty());
}

#[test]
fn a_task_that_a_request_waits_for_is_a_part_of_that_request() {
    for (wait_end, expected) in [(1100, &[1000][..]), (1500, &[1400, 1000])] {
        let mut batch =
            between_idle_waits("task-1", |it| fetch(it, None, ("task-1", FETCH), 100..1100));
        let request = labels(&mut batch, call(1, "GET /order", 100));
        wait(
            &mut batch,
            Event::WALL,
            request,
            ("exec-1", SERVED_JOIN),
            100..wait_end,
            State::Waiting,
        );
        let requests = explained(batch);
        assert_eq!(durations(&requests), expected);
        assert_eq!(requests[0].causes[0].kind == CauseKind::Network, expected.len() == 1);
    }
}

#[test]
fn the_id_of_a_task_selects_its_samples_and_not_the_idle_waits_around_it() {
    let batch = || between_idle_waits("single", |it| fetch(it, None, ("single", FETCH), 100..1100));
    let mut id: crate::filter::RequestId = explained(batch())[0].id.to_string().parse().unwrap();
    let mut slowest =
        Slowest::new(1, 0, Selection { request: Some(id.clone()), ..Selection::default() });
    slowest.add(&batch());
    slowest.finish();
    id.footprint = slowest.tracked().next().map(|it| it.footprint());
    let mut filtered = batch();
    let criteria = crate::filter::Criteria { request: Some(id), ..Default::default() };
    crate::filter::Filter::new(criteria).apply(&mut filtered);
    assert_eq!(filtered.samples, batch().samples[1..2]);
}

#[test]
fn the_work_of_a_lone_thread_is_listed_as_possibly_many_tasks_unless_its_waits_divide_it() {
    let batch = between_idle_waits("single", |it| run(it, None, ("single", JOB), 100..1100));
    let [task] = &explained(batch)[..] else { panic!() };
    assert!(task.duration() == 1000 * MILLI && task.is_task && task.may_be_many);
    let twice = |batch: &mut Batch| {
        fetch(batch, None, ("single", FETCH), 100..600);
        fetch(batch, None, ("single", FETCH), 600..1100);
    };
    assert_eq!(durations(&explained(between_idle_waits("single", twice))), [500, 500]);
}

#[test]
fn the_records_of_one_poll_are_possibly_many_tasks_even_on_main_or_beside_an_idle_consumer() {
    const POLL: &str = "shop.Jobs.consume org.apache.kafka.clients.consumer.KafkaConsumer.poll org.apache.kafka.common.network.Selector.select";
    for thread in ["main", "consumer-1"] {
        let mut batch = shop();
        for (thread, millis) in [(thread, 0..100), ("consumer-2", 0..2000), (thread, 1100..2000)] {
            wait(&mut batch, Event::WALL, None, (thread, POLL), millis, State::Idle);
        }
        run(&mut batch, None, (thread, "shop.Jobs.consume shop.Jobs.sum"), 100..1100);
        let [task] = &explained(batch)[..] else { panic!("{thread}") };
        assert_eq!((task.route.as_deref(), task.may_be_many), (Some("shop.Jobs.consume"), true));
    }
}

#[test]
fn a_task_that_crosses_the_ends_of_a_range_is_listed_whole() {
    let listed = |[from, to]: [&str; 2]| {
        let mut batch =
            between_idle_waits("single", |it| fetch(it, None, ("single", FETCH), 100..1100));
        let (from, to) = (from.parse().ok(), to.parse().ok());
        let mut filter =
            crate::filter::Filter::new(crate::filter::Criteria { from, to, ..Default::default() });
        let mut slowest = Slowest::new(1, 0, Selection::default());
        filter.apply_and_show(&mut batch, |batch, range| {
            slowest.set_range(range);
            slowest.add(batch);
        });
        durations(&slowest.finish().requests)
    };
    assert_eq!([["0.5s", "0.6s"], ["1.2s", "1.5s"]].map(listed), [vec![1000], vec![]]);
}
