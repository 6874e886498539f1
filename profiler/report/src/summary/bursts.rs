//! Finds the times at which an event had far more weight than usual.

use std::fmt::Write;

use jprof_model::{samples::TimeRange, text::number};

use super::timeline::{Timeline, Timelines};
use crate::profile::{Profile, Scale, usual_weight};

const SHOWN: usize = 3;
/// With fewer bins than this, there is no telling what is usual.
const MIN_BINS: usize = 8;
/// A bin is wide enough for this many samples of one running thread.
const SAMPLES_PER_BIN: u64 = 4;
/// A burst has at least this many samples more than usual.
const MIN_SAMPLES: f64 = 8.0;
/// A burst lies at least this many standard deviations above the usual weight.
const MIN_DEVIATIONS: f64 = 6.0;
/// Unless its samples are waits, a burst also has at least this many times the usual weight.
const MIN_FACTOR: f64 = 1.5;
/// This factor turns the median absolute deviation of a normal distribution into its standard
/// deviation.
const NORMAL_SPREAD: f64 = 1.4826;

struct Burst {
    range: TimeRange,
    weight: f64,
    /// The weight that a range of this length usually has.
    usual: f64,
}

/// Lists the largest bursts, each with the options that select it. Times are offsets from `origin`.
pub fn describe(profile: &Profile, timelines: &Timelines, origin: u64) -> String {
    let Some(mut timeline) = timelines.0.get(&profile.event).cloned() else { return String::new() };
    let bursts = find(profile, &mut timeline);
    let mut text = String::new();
    for (index, Burst { range, weight, usual }) in bursts.into_iter().take(SHOWN).enumerate() {
        let scale = Scale::over(profile.event.unit, (range.end - range.start) as f64 / 1e9);
        if index == 0 {
            let is_running = profile.event.has_waits() && profile.event.instants.is_some();
            let what = if is_running { "Bursts of running" } else { "Bursts" };
            let _ = writeln!(
                text,
                "\n{:>8}{:>8}  {what}, for `jprof report` on a .jfr file",
                scale.unit, "usual"
            );
        }
        // A burst's first and last samples can lie in bins that look usual, so one more bin is
        // included at each end.
        let [from, to] =
            [range.start.saturating_sub(timeline.width), range.end.saturating_add(timeline.width)]
                .map(|time| time.saturating_sub(origin) as f64 / 1e9);
        let [weight, usual] = [weight, usual].map(|it| number(scale.of(it)));
        let _ = writeln!(text, "{weight:>8}{usual:>8}  --from {from:.2}s --to {to:.2}s");
    }
    text
}

/// Returns the bursts, the largest first. It widens the bins as far as the sampling period needs.
fn find(profile: &Profile, timeline: &mut Timeline) -> Vec<Burst> {
    while profile.event.is_periodic()
        && u128::from(timeline.width / SAMPLES_PER_BIN) < profile.period.as_nanos()
        && timeline.width < u64::MAX / 2
    {
        timeline.widen();
    }
    let bins = timeline.weights(&profile.coverage);
    if bins.len() < MIN_BINS {
        return Vec::new();
    }
    let instant = timeline.mean_instant();
    let sample = instant.unwrap_or(usual_weight(profile.event.unit, profile.period) as f64);
    let mut usual = median(bins.iter().map(|it| it.1)).max(0.0);
    let mut spread = NORMAL_SPREAD * median(bins.iter().map(|it| (it.1 - usual).abs()));
    // Where most bins are nearly empty, medians say nothing. The samples are then taken to arrive at
    // random, as in a Poisson process.
    if usual < 2.0 * sample {
        usual = usual.max(bins.iter().map(|it| it.1).sum::<f64>() / bins.len() as f64);
        spread = spread.max((usual * sample).sqrt());
    }
    let factor = if instant.is_some() { MIN_FACTOR } else { 1.0 };
    let threshold = (usual + (2.0 * spread).max(1.5 * sample)).max(factor * usual);
    let high = Vec::from_iter(bins.iter().filter(|it| it.1 > threshold));
    // One bin that looks usual does not end a burst.
    let runs = high.chunk_by(|earlier, later| later.0 - earlier.0 <= 2).filter_map(|run| {
        let first = run.first()?.0;
        let end = run.last()?.0 + 1;
        let [from, to] = [first, end].map(|bin| bins.partition_point(|it| it.0 < bin));
        let weight = bins[from..to].iter().map(|it| it.1).sum::<f64>();
        let length = (to - from) as f64;
        let least = (MIN_SAMPLES * sample).max(MIN_DEVIATIONS * spread * length.sqrt());
        let range = first * timeline.width..end * timeline.width;
        let usual = usual * length;
        (weight - usual >= least && weight >= factor * usual).then_some(Burst {
            range,
            weight,
            usual,
        })
    });
    let mut bursts = Vec::from_iter(runs);
    bursts.sort_by(|a, b| (b.weight - b.usual).total_cmp(&(a.weight - a.usual)));
    bursts
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}
