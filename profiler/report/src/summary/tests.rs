use jprof_common::record::Outcome;
use jprof_model::{
    events::Event,
    examples::{PERIOD, SECOND, START, add, empty, varied},
    frames::{Kind, Location},
    inference::Inference,
    samples::{Batch, Sink},
    state::State,
};

use super::Summary;

fn summary_of(mut batch: Batch) -> String {
    Inference::default().apply(&mut batch);
    let mut summary = Summary::default();
    summary.add(&batch);
    summary.text(START, false)
}

fn only_cpu() -> Batch {
    let mut batch = varied();
    batch.events.retain(|event, _| *event == Event::CPU);
    Batch { stalls: Vec::new(), notes: [].into(), ..batch }
}

#[test]
fn the_summary_counts_recursion_once_and_accounts_for_every_sample() {
    let expected = "\
9 samples in 2.0 s at 100 Hz, 0.09 s of CPU time (0.045 cores)
Warning: 10.0% of the samples (1) were lost, so the amounts are too low.
The losses are between 1.00s and 1.50s.

   cores   share  Routes and other spans
  0.0050   11.1%  GET /größe�[2J

   cores   share  Values of pid
  0.0050   11.1%  a�b

   cores   share  Values of tenant
  0.0050   11.1%  😀

   cores   share  Top application methods, with the library and kernel time under them
   0.030   66.7%  a.B$1.odd;name��[2J
  0.0050   11.1%  a.B.old

   cores    self   total  Top by self time
   0.030   66.7%   66.7%  a.B$1.odd;name��[2J
   0.010   22.2%   22.2%  G1CMTask::do_marking_step
  0.0050   11.1%   11.1%  call_stub

   cores    self   total  Top Java methods by total time
   0.030   66.7%   66.7%  a.B$1.odd;name��[2J
   0.030    0.0%   66.7%  Main.main
   0.030    0.0%   66.7%  a.Größe😀.run
  0.0050    0.0%   11.1%  a.B.old

   cores   share  Threads
   0.035   77.8%  main
   0.010   22.2%  G1 Conc#0

Stacks: 80.0% whole, 10.0% cut (truncated 10.0%), 10.0% lost
The shares of cpu rest on too few samples to trust.
Record for longer, or raise --frequency.
";
    assert_eq!(summary_of(only_cpu()), expected);
}

#[test]
fn the_summary_shortens_huge_names_and_does_not_round_tiny_shares_up() {
    let mut batch = only_cpu();
    batch.table.locations[4] = Location::named(format!("a.{}.run", "é".repeat(65_000)), Kind::C2);
    batch.samples.extend([batch.samples[0]; 1].repeat(100_000));
    batch.events.get_mut(&Event::CPU).unwrap().quality.outcomes.insert(Outcome::Whole, 100_008);
    let text = summary_of(batch);
    let row = format!("  <0.1%   <0.1%  a.{}…{}.run\n", "é".repeat(97), "é".repeat(96));
    assert!(text.contains(&row) && text.contains("Stacks: >99.9% whole, <0.1% cut"), "{text}");
    assert!(!text.contains("too few"), "{text}");
}

#[test]
fn waits_are_charged_to_the_application_and_a_pool_is_one_row() {
    let mut batch = empty(&[Event::WALL]);
    let busy = "java.lang.Thread.run org.apache.tomcat.Task.run shop.Cart.load org.postgresql.Driver.query java.net.Socket.read __schedule";
    let idle = "java.lang.Thread.run org.apache.tomcat.Queue.take jdk.Unsafe.park __schedule";
    for (thread, frames) in
        [("exec-1", busy), ("exec-2", idle), ("exec-10", idle), ("C2 Compiler", "__schedule")]
    {
        let wait = add(&mut batch, Event::WALL, thread, frames, 0);
        (wait.duration, wait.weight) = (2 * SECOND, 2 * SECOND);
    }
    let text = summary_of(batch);
    for part in [
        "under them\n    2.00   25.0%  shop.Cart.load\n\n",
        "    6.00   75.0%  exec-* (3 threads)\n",
        "(4.00 threads on average)",
        "25.0%  [threads that run no Java]\n",
    ] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn a_burst_is_found_above_steady_load_and_steady_load_has_none() {
    for event in [Event::CPU, Event::OFF_CPU] {
        let mut batch = Batch { range: START..START + 20 * SECOND, ..empty(&[event]) };
        let run = |batch: &mut Batch, from: u64, periods: u64| {
            for period in 0..periods {
                add(batch, event, "main", "a.B.run", from + period * PERIOD).duration =
                    u64::from(event.has_waits()) * PERIOD;
            }
        };
        run(&mut batch, 0, 2000);
        assert!(!summary_of(batch.clone()).contains("--from"));
        run(&mut batch, 12 * SECOND + SECOND / 2, 20);
        let text = summary_of(batch);
        assert!(text.contains("    2.00    1.00  --from 12.45s --to 12.75s\n"), "{text}");
        assert_eq!(text.matches("--from").count(), 1, "{text}");
    }
}

#[test]
fn batches_add_up_and_methods_that_only_pass_a_call_on_come_last() {
    let mut summary = Summary::default();
    for (number, leaf) in (0..).zip(["a.Z.parse", "a.Z.render"]) {
        let mut batch = Batch {
            range: START + number * SECOND..START + (number + 1) * SECOND,
            ..empty(&[Event::CPU])
        };
        add(
            &mut batch,
            Event::CPU,
            "main",
            &format!("a.A.a a.A.b a.A.c a.A.d a.A.e a.A.f a.Z.serve {leaf}"),
            0,
        );
        Inference::default().apply(&mut batch);
        summary.add(&batch);
    }
    let text = summary.text(START, false);
    let by_total = text.split_once("by total time").unwrap().1;
    for part in
        ["100.0%  a.Z.serve\n", "50.0%  a.Z.parse\n", "50.0%  a.Z.render\n", "100.0%  main\n"]
    {
        assert!(
            text.starts_with("2 samples in 2.0 s") && by_total.contains(part),
            "no {part:?} in:\n{text}"
        );
    }
}

#[test]
fn light_periodic_work_is_not_reported_as_a_burst() {
    let mut batch = Batch { range: START..START + 20 * SECOND, ..empty(&[Event::CPU]) };
    // The work comes ten times a second, and for a while the timer samples it twice each time.
    for tenth in (0..200).chain(50..80) {
        add(&mut batch, Event::CPU, "main", "a.B.run", tenth * SECOND / 10);
    }
    assert!(!summary_of(batch).contains("--from"));
}

#[test]
fn work_that_a_library_does_on_its_own_is_charged_to_that_library() {
    let mut batch = empty(&[Event::CPU]);
    for last in [
        "shop.Cart.load org.postgresql.Driver.query",
        "com.fasterxml.A.write",
        "com.fasterxml.B.flush java.io.Out.write",
    ] {
        add(&mut batch, Event::CPU, "exec-1", &format!("org.apache.tomcat.Task.run {last}"), 0);
    }
    let rows = "66.7%  [com.fasterxml.*, not called by the application]\n  0.0050   33.3%  shop.Cart.load\n\n";
    assert!(summary_of(batch.clone()).contains(rows), "{}", summary_of(batch));
}

#[test]
fn idle_time_is_set_apart_and_a_wait_that_spans_batches_is_listed_whole() {
    let mut summary = Summary::default();
    for number in 0..2 {
        let start = START + 2 * number * SECOND;
        let mut batch = Batch { range: start..start + 2 * SECOND, ..empty(&[Event::WALL]) };
        let waits = [
            ("exec-1", "shop.Cart.load", State::Io, SECOND * (1 - number)),
            ("exec-2", "shop.Pool.take", State::Idle, 0),
        ];
        for (thread, frames, state, offset) in waits {
            let wait = add(&mut batch, Event::WALL, thread, frames, offset);
            (wait.duration, wait.weight) = (2 * SECOND - offset, 2 * SECOND - offset);
            (wait.count, wait.state) = (1 - number, Some(state));
        }
        Inference::default().apply(&mut batch);
        summary.add(&batch);
    }
    let text = summary.text(START, false);
    for part in [
        "      io    idle  Threads, in seconds\n    3.00    4.00  exec-* (2 threads)\n",
        "    3.00  100.0%  shop.Cart.load\n",
        "    3.00   1.00s  io         shop.Cart.load (exec-1)\n",
    ] {
        assert!(text.contains(part) && !text.contains("Pool.take"), "no {part:?} in:\n{text}");
    }
}

#[test]
fn the_summary_ends_with_cpu_limits_pauses_and_notes() {
    let expected = "
Throttled for 0.010 s, in 1 of its periods, by the CPU limit of the parent cgroup \"pod\u{fffd}[2J\": 0.500 cores (50.0 ms in each 100 ms).

   count   total longest    from  time to safepoint  Pauses of the JVM, in ms
       1    10.0    10.0   1.00s              0.070  G1CollectFull (System.gc())

Note: something is left out.
";
    assert!(summary_of(varied()).ends_with(expected), "{}", summary_of(varied()));
}
