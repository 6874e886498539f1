//! Gathers what a page shows of a recording, batch by batch, in bounded memory.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use jprof_model::{
    Pid,
    application::Application,
    events::{Event, Waits},
    frames::{FRAMES_LEFT_OUT, intern},
    samples::{Batch, Sink, StallCause, TimeRange},
    text::{printable, share},
};

use super::{
    data::{Data, EventData, Listing, LossData, state_number},
    owners::Owners,
    requests::Wording,
    rows::{Key, Row, Rows},
    tables::{Node, Tables},
    write::write_page,
};
use crate::{
    explain::{Ranking, Selection, Slowest, StallReason},
    filter::{Identity, route_or_name, services},
    formats::{Gatherer, Provenance, remarks},
    profile::{Coverage, Notes, Profile, Sum},
    summary::{self, request_words},
};

/// The most rows that a page should have, over all events. The browser passes over the rows for
/// each selection, so more would make the page slow.
pub const MAX_ROWS: usize = 1_000_000;
const SLOWEST_REQUESTS: usize = 1000;
const SLOWEST_OF_A_ROUTE: usize = 10;
const NAMED_PROGRAMS: usize = 3;

pub struct Page {
    pub(super) tables: Tables,
    events: BTreeMap<Event, Gathered>,
    max_rows: usize,
    /// The number of rows past which they are merged next. It is above `max_rows` if the last merge
    /// could not free enough, so that not every batch merges again in vain.
    next_merge: usize,
    /// The number of owners, beside the open requests, past which they are pruned next.
    next_pruning: usize,
    is_timed: bool,
    stalls: Rows,
    stall_titles: IndexSet<String, RandomState>,
    requests: Slowest,
    owners: Owners,
    is_of_one_trace: bool,
    has_route_filter: bool,
    programs: BTreeMap<Pid, String>,
    services: BTreeMap<Pid, String>,
    application: Application,
    notes: Notes,
}

/// What has been gathered of one event.
struct Gathered {
    /// The event's totals, losses and coverage, without any stacks.
    overview: Profile,
    rows: Rows,
    /// The weight of the stacks that lack frames because the tree was full.
    abridged: u64,
}

impl Sink for Page {
    fn add(&mut self, batch: &Batch) {
        self.is_timed &= batch.is_timed;
        self.programs.extend(batch.programs.clone());
        self.services.extend(services(batch).into_iter().map(|(pid, name)| (pid, name.into())));
        self.application.merge(&batch.application);
        self.notes.extend(&batch.notes);
        for (event, sampling) in &batch.events {
            let new = || Profile::empty(*event, sampling.period);
            let mut part = Profile {
                quality: sampling.quality.clone(),
                services: batch.services.clone(),
                application: batch.application.clone(),
                ..new()
            };
            part.losses.extend(batch.losses.iter().filter(|loss| loss.concerns(*event)));
            part.notes.extend(&batch.notes);
            part.coverage.add(batch.range.clone());
            let first = || Gathered { overview: new(), rows: Rows::default(), abridged: 0 };
            self.events.entry(*event).or_insert_with(first).overview.add_overview(&part);
        }
        self.add_samples(batch);
        self.add_stalls(batch);
        let is_full = self.row_count() > self.next_merge;
        // A filter can leave many requests that have no rows, so their numbers need a limit of
        // their own.
        let explainer = self.requests.explainer();
        if is_full || self.owners.len() > explainer.open_count() + self.next_pruning {
            let kept = Vec::from_iter(self.requests.so_far().map(|it| &it.footprint));
            self.owners.prune(all_rows(&mut self.events), &kept, explainer);
            self.next_pruning = self.owners.len() + self.max_rows;
        }
        if is_full {
            self.merge_rows();
        }
    }
}

impl Gatherer for Page {
    fn add_all_requests(&mut self, batch: &Batch, range: Option<TimeRange>) {
        self.requests.set_range(range);
        self.requests.add(batch);
    }

    fn write(self: Box<Self>, provenance: &Provenance, into: &mut dyn Write) -> io::Result<()> {
        write_page(&self.finish(provenance), into)
    }
}

impl Page {
    pub fn new(selection: Selection, max_rows: usize) -> Self {
        Self {
            tables: Tables::default(),
            events: BTreeMap::new(),
            max_rows,
            next_merge: max_rows,
            next_pruning: max_rows,
            is_timed: true,
            stalls: Rows::default(),
            stall_titles: IndexSet::default(),
            is_of_one_trace: selection.request.is_some(),
            has_route_filter: !selection.routes.is_empty(),
            requests: Slowest::with_details(SLOWEST_REQUESTS, SLOWEST_OF_A_ROUTE, selection),
            owners: Owners::default(),
            programs: BTreeMap::new(),
            services: BTreeMap::new(),
            application: Application::default(),
            notes: Notes::default(),
        }
    }

    fn add_samples(&mut self, batch: &Batch) {
        let table = &batch.table;
        let frames = self.tables.frames(&table.locations);
        self.owners.begin_batch(batch);
        // The batch's table still has the entries of samples that a filter dropped. Entries are
        // therefore copied only when a sample refers to them.
        let mut threads = HashMap::default();
        let mut labels = HashMap::default();
        let mut labels_with_attributes = HashMap::default();
        let mut nodes = HashMap::<_, Node>::default();
        let mut locate = |tables: &mut Tables, thread: u32, stack: u32| {
            let thread = *threads
                .entry(thread)
                .or_insert_with(|| tables.thread(&table.threads[thread as usize]));
            let new = || tables.stack(&table.stacks[stack as usize], &frames, thread);
            (thread, *nodes.entry((thread, stack)).or_insert_with(new))
        };
        for sample in &batch.samples {
            let Some(Gathered { overview, rows, abridged }) = self.events.get_mut(&sample.event)
            else {
                continue;
            };
            let (thread, node) = locate(&mut self.tables, sample.thread, sample.stack);
            overview.total += Sum { count: sample.count, weight: sample.weight, variance: 0.0 };
            overview.samples =
                overview.samples.saturating_add(sample.samples_taken(batch.is_timed));
            *abridged = abridged.saturating_add(if node.is_abridged { sample.weight } else { 0 });
            let label = table.request(sample.request).map(|request| {
                let new = || self.tables.label(route_or_name(request), &request.context);
                *labels.entry(sample.request).or_insert_with(new)
            });
            let mut label = label.unwrap_or(0);
            if let Some(attributes) = table.attributes.get(sample.attributes) {
                let known = labels_with_attributes.entry((label, sample.attributes));
                label = *known.or_insert_with(|| self.tables.add_attributes(label, attributes));
            }
            let mut key = Key {
                state: state_number(sample.state_or_implied()),
                thread,
                stack: node.number,
                label,
                request: self.owners.number_of_sample(batch, sample),
                ..Key::default()
            };
            if let Some(counterpart) =
                sample.counterpart.filter(|_| sample.event.waits == Waits::LockHolders)
            {
                let (thread, node) =
                    locate(&mut self.tables, counterpart.thread, counterpart.stack);
                (key.waiter_thread, key.waiter_stack) = (thread, node.number);
                let process = table.threads[counterpart.thread as usize].process;
                let holder = table.request(counterpart.request);
                let holder = holder.and_then(|it| Identity::of(process, it));
                key.holder_request = holder.map_or(0, |it| self.owners.number_of(it));
            }
            let range = sample.time..sample.time.saturating_add(sample.duration);
            rows.add(key, range, sample.count, sample.weight);
        }
    }

    fn add_stalls(&mut self, batch: &Batch) {
        for stall in &batch.stalls {
            let reason = StallReason::of(&stall.cause);
            let key = Key {
                state: state_number(Some(reason.state())),
                thread: stall.process.0,
                stack: intern(&mut self.stall_titles, &summary::stall_title(&reason)),
                ..Key::default()
            };
            let count = if let StallCause::Pause(pause) = &stall.cause { pause.count } else { 1 };
            let weight = stall.range.end - stall.range.start;
            self.stalls.add(key, stall.range.clone(), count, weight);
        }
    }

    fn row_count(&self) -> usize {
        self.events.values().map(|it| it.rows.all.len()).sum::<usize>() + self.stalls.all.len()
    }

    fn coverage(&self) -> Coverage {
        let mut all = Coverage::default();
        self.events.values().for_each(|it| all.include(&it.overview.coverage));
        all
    }

    /// Merges rows until about three quarters of `max_rows` are left. Each event gets an equal
    /// share of that, and leaves to the others what it does not need.
    fn merge_rows(&mut self) {
        let length = self.coverage().duration().as_nanos() as u64;
        let mut rows_left = self.max_rows * 3 / 4;
        let mut all = Vec::from_iter(
            self.events.values_mut().map(|it| &mut it.rows).chain([&mut self.stalls]),
        );
        all.sort_by_key(|rows| rows.all.len());
        for (sharing, rows) in (1..=all.len()).rev().zip(all) {
            let part = rows_left / sharing;
            if self.is_timed {
                rows.coarsen(part, length)
            } else {
                rows.drop_times()
            }
            rows_left -= part.min(rows.all.len());
        }
        self.next_merge = self.max_rows.max(self.row_count() * 4 / 3);
    }

    pub(super) fn finish(mut self, provenance: &Provenance) -> Data {
        let recorded = Vec::from_iter(self.coverage().ranges());
        let origin = if self.is_timed {
            provenance.origin
        } else {
            recorded.first().map_or(0, |it| it.start)
        };
        let ranking = self.is_timed.then(|| self.requests.finish());
        let listing = ranking.as_ref().map(|it| self.listing(it, provenance)).unwrap_or_default();
        let listed =
            Vec::from_iter(ranking.iter().flat_map(|it| &it.requests).map(|it| &it.footprint));
        std::mem::take(&mut self.owners).finish(all_rows(&mut self.events), &listed);
        if !self.is_timed || self.events.values().any(|it| it.rows.resolution != 0) {
            self.merge_rows();
        }

        let (mut data, places) = std::mem::take(&mut self.tables).finish(&self.application);
        for Row { key, .. } in all_rows(&mut self.events) {
            (key.stack, key.waiter_stack) =
                (places[key.stack as usize], places[key.waiter_stack as usize]);
        }
        let columns = |rows: Rows| rows.columns(if self.is_timed { origin } else { 0 }, &recorded);
        let event = |Gathered { overview, rows, abridged }| EventData {
            quality: quality(&overview, abridged, provenance.is_filtered),
            losses: overview.losses.iter().map(|loss| LossData::new(loss, origin)).collect(),
            loss_notes: overview.losses.describe(overview.taken()).collect(),
            rows: columns(rows),
            ..EventData::without_rows(&overview, origin)
        };
        data.notes.extend(self.notes.iter().map(|note| format!("Note: {}.", printable(note))));
        data.notes.extend(provenance.is_filtered.then(|| "This page has only the samples that passed the filters of the command that wrote it.".into()));
        Data {
            title: title(&self.programs, &provenance.sources),
            programs: printable_names(&self.programs),
            services: printable_names(&self.services),
            origin,
            is_timed: self.is_timed,
            remarks: Some(remarks::lines(self.events.values().map(|it| &it.overview))),
            events: self.events.into_values().map(event).collect(),
            stalls: columns(self.stalls),
            stall_titles: self.stall_titles.into_iter().collect(),
            listing,
            ..data
        }
    }

    fn listing(&self, ranking: &Ranking, provenance: &Provenance) -> Listing {
        let recorded = self.requests.explainer().recorded();
        let limit = ranking.is_partial().then(|| {
            format!(
                "This page lists the {SLOWEST_REQUESTS} slowest requests, the {SLOWEST_OF_A_ROUTE} slowest of each route, and the worst of each cause with its culprit."
            )
        });
        let caveats = request_words::caveats(&ranking.requests, &recorded);
        let notes =
            limit.into_iter().chain(caveats).chain(request_words::unlisted(&ranking.unlisted));
        let wording = Wording::new(ranking, provenance.origin);
        let mut listing = Listing {
            requests: wording.requests(),
            groups: wording.groups(),
            slower_than: self.requests.slow_nanos(),
            is_of_one_trace: self.is_of_one_trace,
            lacks_other_requests: self.is_of_one_trace || self.has_route_filter,
            note: Vec::from_iter(notes).join(" "),
            recordings: printable(&provenance.recordings).into(),
        };
        // Without all of a thread's time, most causes are unknown, and the summary has no groups either.
        if !recorded.has_all_time {
            listing.groups.clear();
            listing.requests.iter_mut().for_each(|it| it.group = 0);
        }
        listing
    }
}

fn printable_names(names: &BTreeMap<Pid, String>) -> Vec<(u32, String)> {
    names.iter().map(|(pid, name)| (pid.0, printable(name).into())).collect()
}

fn all_rows(events: &mut BTreeMap<Event, Gathered>) -> impl Iterator<Item = &mut Row> {
    events.values_mut().flat_map(|it| &mut it.rows.all)
}

fn quality(overview: &Profile, abridged: u64, is_filtered: bool) -> String {
    let lines = summary::quality(overview, is_filtered);
    let mut text = lines.replace(" lost\n", " lost.\n").trim().replace('\n', " ");
    if abridged != 0 {
        let share = share(abridged, overview.total.weight);
        text += &format!(" {share} of it has {FRAMES_LEFT_OUT}.");
    }
    text
}

/// Returns the page's title, which names the programs, or else the files that were read.
fn title(programs: &BTreeMap<Pid, String>, sources: &[String]) -> String {
    let mut names =
        Vec::from_iter(programs.iter().map(|(pid, name)| format!("{name} (pid {pid})")));
    if names.is_empty() {
        names = sources.to_vec();
    }
    let more = names.split_off(names.len().min(NAMED_PROGRAMS)).len();
    let more = if more == 0 { String::new() } else { format!(" and {more} more") };
    printable(&(names.join(", ") + &more)).into()
}
