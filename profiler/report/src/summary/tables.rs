//! Writes the tables of one event: its threads, routes and methods.

use std::{cmp::Reverse, fmt::Write};

use jprof_model::{
    events::Unit,
    text::{number, share, short_name},
};

use super::{functions::Times, pools::state_table, tally::Tally};
use crate::profile::Scale;

// Together with the bursts, tables of these lengths fill about one screen.
const APPLICATION_ROWS: usize = 7;
const SELF_ROWS: usize = 6;
const TOTAL_ROWS: usize = 6;
const THREAD_ROWS: usize = 5;
const ROUTE_ROWS: usize = 5;

pub fn write(tally: &Tally) -> String {
    let overview = &tally.overview;
    let (application, by_total) = match overview.event.unit {
        Unit::Bytes => ("with what libraries allocate for them", "bytes"),
        Unit::Count => ("with what happens in libraries and the kernel under them", "count"),
        Unit::CpuTime | Unit::ThreadTime => ("with the library and kernel time under them", "time"),
    };
    let mut tables = Tables {
        text: String::new(),
        scale: Scale::usual(overview),
        all: overview.total.weight.saturating_sub(tally.idle),
    };
    let by_state = tally.pools.by_state();
    tables.text.extend(by_state.clone());
    for (title, rows) in tally.routes.tables() {
        if by_state.is_some() {
            tables.text.extend(state_table(&title, rows, None));
        } else {
            let rows = rows.into_iter().map(|(name, sums)| (name, sums.weight));
            tables.shares(&short_name(&title), rows.collect(), ROUTE_ROWS);
        }
    }
    if tally.idle != 0 {
        let _ =
            writeln!(tables.text, "\nIdle time is left out from here on; --state idle shows it.");
    }
    tables.shares(
        &format!("Top application methods, {application}"),
        tally.application_methods(),
        APPLICATION_ROWS,
    );
    tables.functions(tally, &format!("Top Java methods by total {by_total}"));
    if by_state.is_none() {
        tables.shares("Threads", tally.pools.rows(), THREAD_ROWS);
    }
    tables.text
}

struct Tables {
    text: String,
    scale: Scale,
    /// The weight that is 100% in the tables.
    all: u64,
}

impl Tables {
    fn shares(&mut self, title: &str, mut rows: Vec<(String, u64)>, limit: usize) {
        rows.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        self.write(
            ["share"],
            title,
            rows.iter().take(limit).map(|(name, weight)| (*weight, [*weight], &**name)),
        );
    }

    fn functions(&mut self, tally: &Tally, total_title: &str) {
        let mut rows = Vec::from_iter(tally.functions.iter().map(|(name, times)| (&**name, times)));
        rows.sort_by_key(|(name, times)| (Reverse(times.own.weight), *name));
        let shares = |times: &Times| [times.own.weight, times.total.weight];
        let by_self = rows.iter().filter(|(_, times)| times.own.weight > 0).take(SELF_ROWS);
        let by_self = by_self.map(|(name, times)| (times.own.weight, shares(times), *name));
        self.write(["self", "total"], tally.overview.event.words.leaves, by_self);

        // Only the application's methods are listed, since the frames that start every thread would
        // otherwise lead.
        let application = &tally.overview.application;
        let has_own_code = rows.iter().any(|(name, times)| times.is_java && application.owns(name));
        rows.retain(|(name, times)| times.is_java && (!has_own_code || application.owns(name)));
        let passing = tally.pass_through_methods();
        rows.sort_by_key(|(name, times)| (passing.contains(name), Reverse(times.total.weight)));
        rows.truncate(TOTAL_ROWS);
        rows.sort_by_key(|(_, times)| Reverse(times.total.weight));
        let by_total = rows.iter().map(|(name, times)| (times.total.weight, shares(times), *name));
        self.write(["self", "total"], total_title, by_total);
    }

    /// Writes one table, unless it has no rows. Each row has the weight to show as an amount, the
    /// weights to show as shares, and a name.
    fn write<'a, const SHARES: usize>(
        &mut self,
        columns: [&str; SHARES],
        title: &str,
        rows: impl Iterator<Item = (u64, [u64; SHARES], &'a str)>,
    ) {
        let cells = |cells: [&str; SHARES]| cells.map(|cell| format!("{cell:>8}")).concat();
        for (index, (weight, shares, name)) in rows.enumerate() {
            if index == 0 {
                let _ = writeln!(self.text, "\n{:>8}{}  {title}", self.scale.unit, cells(columns));
            }
            let shares = shares.map(|part| share(part, self.all));
            let shares = cells(shares.each_ref().map(String::as_str));
            let amount = number(self.scale.of(weight as f64));
            let _ = writeln!(self.text, "{amount:>8}{shares}  {}", short_name(name));
        }
    }
}
