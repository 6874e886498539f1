use std::collections::BTreeMap;

use jprof_model::{
    events::Event,
    examples::{PERIOD, SECOND, START, add, empty},
    frames::FRAMES_LEFT_OUT,
    request::{Id, Request},
    samples::{Batch, Sink},
    state::State,
};

use super::{
    data::{Columns, Data, EventData},
    gather::{MAX_ROWS, Page},
    tree::Tree,
};
use crate::{
    explain::examples::{idle, request, respond, run, shop},
    formats::Provenance,
};

const MILLI: u64 = SECOND / 1000;

fn data(mut page: Page, batches: &[Batch]) -> Data {
    batches.iter().for_each(|batch| page.add(batch));
    page.finish(&Provenance { origin: START, ..Provenance::default() })
}

/// Holds a row's start, duration and weight, and then its thread, stack and request.
type Cells = ([u64; 3], [u32; 3]);

fn rows(columns: &Columns) -> Vec<Cells> {
    let mut start = 0;
    let row = |row: usize| {
        start += columns.gaps.get(row).copied().unwrap_or(0);
        let duration = columns.durations.get(row).copied().unwrap_or(0);
        let weight = duration.wrapping_add_signed(columns.surpluses.get(row).copied().unwrap_or(0));
        let indices = [&columns.threads, &columns.stacks, &columns.requests];
        ([start as u64, duration, weight], indices.map(|it| it.get(row).copied().unwrap_or(0)))
    };
    (0..columns.length).map(row).collect()
}

/// Returns each node's stack as text, from the root.
fn stacks(data: &Data) -> Vec<String> {
    let mut path = Vec::new();
    let nodes = data.tree.rises.iter().zip(&data.tree.frames).map(|(rise, frame)| {
        path.truncate(path.len() - *rise as usize);
        path.push(&*data.names[data.frames[*frame as usize].0 as usize]);
        path.join(" ")
    });
    [String::new()].into_iter().chain(nodes).collect()
}

/// Returns 200 s of quick requests on four threads, with one slow request and one long wait.
fn busy() -> Vec<Batch> {
    let batch = |number: u64| {
        let start = START + 2 * number * SECOND;
        let mut batch =
            Batch { range: start..start + 2 * SECOND, ..empty(&[Event::WALL, Event::LOCK]) };
        let mut wait = |event, thread: &str, frames, offset, duration, trace: u64| {
            let trace = Id(u128::from(trace).to_be_bytes());
            batch.table.requests.push(Request {
                trace,
                span: Id([1; 8]),
                name: "GET /".into(),
                ..Request::default()
            });
            let request = Some(batch.table.requests.len() as u32 - 1);
            let sample = add(&mut batch, event, thread, frames, offset);
            (sample.duration, sample.weight, sample.request) = (duration, duration + 1, request);
            sample.state = Some(State::Waiting);
        };
        for turn in 0..400 {
            let frames = ["a.M.run a.M.one", "a.M.run a.M.two", "a.M.run"][turn as usize % 3];
            wait(
                Event::WALL,
                &format!("exec-{}", turn % 4),
                frames,
                turn * 5 * MILLI,
                MILLI + turn,
                2 + number * 400 + turn,
            );
        }
        if number == 3 {
            wait(Event::WALL, "slow", "a.M.slow", 7, 900 * MILLI, 1);
            wait(Event::WALL, "slow", "a.M.slow", 950 * MILLI, 5, 1);
            wait(Event::WALL, "stuck", "a.M.stuck", 11, 300 * MILLI, 0);
            wait(Event::LOCK, "stuck", "a.M.stuck", 11, 13, 0);
        }
        batch
    };
    (0..100).map(batch).collect()
}

#[test]
fn past_the_row_limit_times_are_rounded_and_totals_stay_exact() {
    let batches = busy();
    let [exact, coarse] =
        [MAX_ROWS, 4000].map(|max_rows| data(Page::with_max_rows(max_rows), &batches));
    let [exact_rows, coarse_rows] = [&exact, &coarse].map(|it| rows(&it.events[0].rows));
    let step = coarse.events[0].rows.resolution;
    assert_eq!((exact_rows.len(), exact.events[0].rows.resolution), (40_003, 0));
    assert!(
        coarse_rows.len() < 5000 && (SECOND..4 * SECOND).contains(&step),
        "{} {step}",
        coarse_rows.len()
    );
    let totals = |rows: &[Cells], before: u64| {
        let mut totals = BTreeMap::<_, u64>::new();
        for ([_, _, weight], [thread, stack, _]) in rows.iter().filter(|row| row.0[0] < before) {
            *totals.entry((*thread, *stack)).or_default() += weight;
        }
        totals
    };
    assert_eq!(totals(&coarse_rows, u64::MAX), totals(&exact_rows, u64::MAX));
    assert!(coarse_rows.iter().all(|([start, duration, _], _)| start + duration <= 200 * SECOND));
    let middle = 100 * SECOND;
    let [least, most] = [middle - step, middle + step].map(|it| totals(&exact_rows, it));
    for (key, weight) in totals(&coarse_rows, middle) {
        assert!((least[&key]..=most[&key]).contains(&weight), "{key:?}");
    }
}

#[test]
fn long_waits_slow_requests_and_rare_events_keep_their_times() {
    let data = data(Page::with_max_rows(4000), &busy());
    let wall = rows(&data.events[0].rows);
    let start = 6 * SECOND;
    let slowest = Vec::from_iter(wall.iter().filter(|row| row.1[2] == 1).map(|row| row.0));
    assert_eq!(slowest, [[start + 7, 900 * MILLI, 900 * MILLI + 1], [start + 950 * MILLI, 5, 6]]);
    assert!(wall.iter().any(|row| row.0[..2] == [start + 11, 300 * MILLI]));
    assert_eq!(rows(&data.events[1].rows)[0].0, [start + 11, 13, 14]);
    assert_eq!((data.requests.len(), data.requests[0].start), (1000, start as i64 + 7));
    assert!(data.request_note.contains("the 1000 slowest"), "{}", data.request_note);
}

#[test]
fn a_quick_route_is_listed_beside_slower_ones() {
    let mut batches = busy();
    batches[0].table.requests[0].name = "GET /quick".into();
    let data = data(Page::with_max_rows(MAX_ROWS), &batches);
    assert_eq!((data.requests.len(), &*data.requests[1000].label.route), (1001, "GET /quick"));
}

#[test]
fn past_the_node_limit_a_new_stack_loses_its_middle_and_the_page_says_so() {
    let mut batch = empty(&[Event::CPU]);
    let whole = "a.M.f1 a.M.f2 a.M.f3 a.M.f4 a.M.f5";
    for frames in [whole, "a.M.f1 a.M.new a.M.last vfs_read schedule", whole, "a.M.other a.M.f2"] {
        add(&mut batch, Event::CPU, "main", frames, 0);
    }
    let mut page = Page::with_max_rows(MAX_ROWS);
    page.tables.tree = Tree::with_max_nodes(5);
    let data = data(page, &[batch]);
    let stacks = stacks(&data);
    let rows = rows(&data.events[0].rows);
    let found = Vec::from_iter(rows.iter().map(|row| (&*stacks[row.1[1] as usize], row.0[2])));
    let abridged = format!("a.M.f1 {FRAMES_LEFT_OUT} a.M.last schedule");
    assert_eq!(found, [whole, whole, &abridged, FRAMES_LEFT_OUT].map(|it| (it, PERIOD)));
    assert!(data.events[0].quality.contains("50.0% of it has ["), "{}", data.events[0].quality);
}

#[test]
fn the_data_marks_the_events_that_the_scripts_treat_specially() {
    let data = data(Page::with_max_rows(MAX_ROWS), &[empty(&Event::ALL)]);
    let names = |has: fn(&EventData) -> bool| {
        Vec::from_iter(data.events.iter().filter(|event| has(event)).map(|event| &*event.name))
    };
    assert_eq!(names(|event| event.has_equal_weights), ["cpu"]);
    assert_eq!(names(|event| event.has_all_thread_time), ["wall"]);
    assert_eq!(names(|event| event.is_of_lock_holders), ["lock-holder"]);
}

/// Returns the nanoseconds that the page gives to the slowest request.
fn time_of_slowest(max_rows: usize, batches: &[Batch]) -> u64 {
    let data = data(Page::with_max_rows(max_rows), batches);
    rows(&data.events[0].rows).iter().filter(|row| row.1[2] == 1).map(|row| row.0[2]).sum()
}

#[test]
fn a_request_has_its_unlabelled_samples_even_from_an_earlier_batch() {
    let at = |second: u64| {
        let start = START + second * SECOND;
        Batch { range: start..start + 2 * SECOND, ..shop() }
    };
    let work = ("a", "shop.Shop.price");
    let mut batches = Vec::from_iter((0..60).map(|it| at(2 * it)));
    let label = request(&mut batches[0], 1, 1980);
    run(&mut batches[0], None, work, 1900..1980);
    run(&mut batches[0], label, work, 1980..1990);
    run(&mut batches[0], None, work, 1990..2000);
    let label = request(&mut batches[1], 1, 1980);
    run(&mut batches[1], label, work, 0..300);
    batches[1..].iter_mut().for_each(|it| run(it, None, work, 300..2000));
    assert_eq!([MAX_ROWS, 500].map(|it| time_of_slowest(it, &batches)), [320 * MILLI; 2]);
}

#[test]
fn a_request_that_only_its_response_shows_has_its_samples() {
    let mut batch = shop();
    idle(&mut batch, "a", 0..100);
    run(&mut batch, None, ("a", "shop.Shop.price"), 100..900);
    respond(&mut batch, None, "a", [100, 100, 900]);
    idle(&mut batch, "a", 900..2000);
    assert_eq!(time_of_slowest(MAX_ROWS, &[batch]), 800 * MILLI);
}
