use std::collections::BTreeMap;

use jprof_model::{
    events::Event,
    examples::{PERIOD, SECOND, START, add, empty},
    frames::{FRAMES_LEFT_OUT, Kind},
    request::{Id, Request},
    samples::{Batch, Counterpart, Sink},
    state::State,
};

use super::{
    data::{Columns, Data, EventData, Listing},
    gather::{MAX_ROWS, Page},
    tree::Tree,
};
use crate::{
    explain::{
        Selection,
        examples::{call, idle, labels, request, respond, run, shop, three_requests, wait},
    },
    formats::{Gatherer, Provenance},
};

const MILLI: u64 = SECOND / 1000;

fn data(mut page: Page, batches: &[Batch]) -> Data {
    for batch in batches {
        page.add_all_requests(batch, None);
        page.add(batch);
    }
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
        let mut add_wait = |event, thread: &str, frames, offset, duration, trace: u64| {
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
            add_wait(
                Event::WALL,
                &format!("exec-{}", turn % 4),
                frames,
                turn * 5 * MILLI,
                MILLI + turn,
                2 + number * 400 + turn,
            );
        }
        if number == 3 {
            add_wait(Event::WALL, "slow", "a.M.slow", 7, 900 * MILLI, 1);
            add_wait(Event::WALL, "slow", "a.M.slow", 950 * MILLI, 5, 1);
            add_wait(Event::WALL, "stuck", "a.M.stuck", 11, 300 * MILLI, 0);
            add_wait(Event::LOCK, "stuck", "a.M.stuck", 11, 13, 0);
        }
        batch
    };
    (0..100).map(batch).collect()
}

#[test]
fn past_the_row_limit_times_are_rounded_and_totals_stay_exact() {
    let batches = busy();
    let [exact, coarse] =
        [MAX_ROWS, 4000].map(|max_rows| data(Page::new(Selection::default(), max_rows), &batches));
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
    let data = data(Page::new(Selection::default(), 4000), &busy());
    let wall = rows(&data.events[0].rows);
    let start = 6 * SECOND;
    let slowest = Vec::from_iter(wall.iter().filter(|row| row.1[2] == 1).map(|row| row.0));
    assert_eq!(slowest, [[start + 7, 900 * MILLI, 900 * MILLI + 1], [start + 950 * MILLI, 5, 6]]);
    assert!(wall.iter().any(|row| row.0[..2] == [start + 11, 300 * MILLI]));
    assert_eq!(rows(&data.events[1].rows)[0].0, [start + 11, 13, 14]);
    assert_eq!(
        (data.listing.requests.len(), data.listing.requests[0].start),
        (1000, start as i64 + 7)
    );
    assert!(data.listing.note.contains("the 1000 slowest"), "{}", data.listing.note);
}

#[test]
fn a_quick_route_is_listed_beside_slower_ones() {
    let mut batches = busy();
    batches[0].table.requests[0].name = "GET /quick".into();
    let data = data(Page::new(Selection::default(), MAX_ROWS), &batches);
    assert_eq!(
        (data.listing.requests.len(), &*data.listing.requests[1000].label.route),
        (1001, "GET /quick")
    );
}

#[test]
fn past_the_node_limit_a_new_stack_loses_its_middle_and_the_page_says_so() {
    let mut batch = empty(&[Event::CPU]);
    let whole = "a.M.f1 a.M.f2 a.M.f3 a.M.f4 a.M.f5";
    for frames in [whole, "a.M.f1 a.M.new a.M.last vfs_read schedule", whole, "a.M.other a.M.f2"] {
        add(&mut batch, Event::CPU, "main", frames, 0);
    }
    let mut page = Page::new(Selection::default(), MAX_ROWS);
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
    let data = data(Page::new(Selection::default(), MAX_ROWS), &[empty(&Event::ALL)]);
    let names = |has: fn(&EventData) -> bool| {
        Vec::from_iter(data.events.iter().filter(|event| has(event)).map(|event| &*event.name))
    };
    assert_eq!(names(|event| event.has_equal_weights), ["cpu"]);
    assert_eq!(names(|event| event.has_all_thread_time), ["wall"]);
    assert_eq!(names(|event| event.is_of_lock_holders), ["lock-holder"]);
}

/// Returns the nanoseconds that the page gives to the slowest request.
fn time_of_slowest(max_rows: usize, batches: &[Batch]) -> u64 {
    let data = data(Page::new(Selection::default(), max_rows), batches);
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

#[test]
fn a_wait_for_a_lock_has_its_holders_request_beneath_it() {
    let Listing { requests, groups, .. } =
        data(Page::new(Selection::default(), MAX_ROWS), &[three_requests()]).listing;
    let group = groups.iter().find(|it| it.title == "lock: shop.Till").unwrap();
    let [step] = &requests[group.example as usize - 1].steps[..] else { panic!() };
    assert_eq!(group.times, [(step.start, step.end)]);
    assert_eq!(step.text, "shop.Shop.pay, for a lock (shop.Till)");
    let [holder] = &step.culprits[..] else { panic!() };
    assert!(holder.text.ends_with("in shop.Shop.price, which was running"), "{}", holder.text);
    assert_eq!(requests[holder.request as usize - 1].trace, "01".repeat(16));
}

#[test]
fn the_worst_request_of_a_small_group_is_listed_beside_a_thousand_slower_ones() {
    let mut batch = shop();
    for number in 1..=1100 {
        let (method, end) =
            if number > 3 { ("shop.Shop.nap", 900) } else { ("shop.Shop.rest", 300) };
        let (request, thread) =
            (labels(&mut batch, call(number, "GET /", 0)), format!("t-{number}"));
        wait(
            &mut batch,
            Event::WALL,
            request,
            (&thread, method),
            0..end + number % 7,
            State::Waiting,
        );
    }
    let Listing { requests, groups, .. } =
        data(Page::new(Selection::default(), MAX_ROWS), &[batch]).listing;
    assert_eq!(Vec::from_iter(groups.iter().map(|it| it.count)), [1097, 3]);
    let worst = &requests[groups[1].example as usize - 1];
    assert_eq!((worst.end - worst.start, worst.group), (303 * MILLI as i64, 2));
    assert!(requests.len() < 1005);
}

#[test]
fn a_request_with_no_span_is_filtered_by_its_route() {
    let mut batch = shop();
    let request = labels(&mut batch, call(1, "GET /pay", 0));
    run(&mut batch, request, ("a", "shop.Shop.pay java.util.HashMap.get"), 0..100);
    let data = data(Page::new(Selection::default(), MAX_ROWS), &[batch]);
    assert_eq!(data.labels[data.events[0].rows.labels[0] as usize].route, "GET /pay");
    let own = data.application_names.iter().map(|it| &*data.names[*it as usize]);
    assert_eq!(Vec::from_iter(own), ["shop.Shop.pay"]);
}

#[test]
fn each_holder_of_a_convoy_has_only_the_time_in_which_it_held_the_lock() {
    let mut batch = empty(&[Event::WALL, Event::LOCK_HOLDER]);
    let waiting = request(&mut batch, 1, 0);
    let waiter =
        wait(&mut batch, Event::WALL, waiting, ("c", "shop.Shop.pay"), 0..1000, State::Lock);
    let waiter = Counterpart { thread: waiter.thread, stack: waiter.stack, request: None };
    for (thread, millis) in [("a", 0..900), ("b", 900..1000)] {
        let holder = (thread, "shop.Shop.count shop.Till");
        wait(&mut batch, Event::LOCK_HOLDER, waiting, holder, millis, State::Lock).counterpart =
            Some(waiter);
    }
    batch.table.locations.last_mut().unwrap().lines[0].kind = Kind::Class;
    let Listing { requests, .. } =
        data(Page::new(Selection::default(), MAX_ROWS), &[batch]).listing;
    let holders = requests[0].steps[0].culprits.iter();
    let times = holders.map(|it| (&*it.thread, it.start as u64 / MILLI, it.end as u64 / MILLI));
    assert_eq!(Vec::from_iter(times), [("a", 0, 900), ("b", 900, 1000)]);
}
