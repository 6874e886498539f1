//! Tells a change from what chance or lost samples can explain. `page/assets/recording.js`
//! applies the same figures in the same way.
//!
//! Each sample counts as one random event, so the variance of a sum is the sum of the squares of
//! its samples' weights. A sum of a few long waits is therefore as uncertain as it is large,
//! however exactly each wait was timed, and it takes about a dozen samples to show any change.

use std::time::Duration;

use foldhash::HashMap;
use jprof_model::{
    events::Unit,
    frames::names,
    loss::{LossKind, STACK_LOST},
    state::State,
};
use serde::{Deserialize, Serialize};

use super::Comparison;
use crate::profile::{Profile, Sum, usual_weight};

/// A change of up to this many standard errors is noise. Chance goes beyond it for one unchanged
/// function in 2,000, and a profile has about that many functions.
const NOISE: f64 = 3.5;
/// A thread is in a wait throughout a recording if it misses no more than this part of it.
const STEADY_TOLERANCE: f64 = 0.01;
/// Past this share of lost samples, the rest do not tell how much is missing: waits differ too much
/// in length, and the count for a range of time is itself an estimate.
const MAX_ESTIMATED_LOSS: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Changed,
    Noise,
    /// The change is beyond noise, but samples that were lost can account for it.
    MaybeLost,
}

/// What is needed to judge the changes of one comparison. Amounts are in the unit that the
/// comparison shows, such as cores or threads.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Uncertainty {
    /// The number of standard errors within which a change is noise.
    noise: f64,
    /// Estimates of one ratio: the amount that a single sample adds in the profile after, divided
    /// by the amount that it adds in the profile before.
    ratios: Vec<f64>,
    /// The largest fall that lost samples can explain.
    lost_fall: f64,
    /// The largest rise that lost samples can explain.
    lost_rise: f64,
}

impl Uncertainty {
    pub fn new(Comparison { before, after, scales, .. }: &Comparison) -> Self {
        let by_duration = scales[1].of(1.0) / scales[0].of(1.0);
        let mut ratios = vec![1.0];
        match after.event.unit {
            Unit::ThreadTime => {
                // A wait weighs the same at any sampling rate, and a running thread's sample does not.
                let by_rate = after.period.div_duration_f64(before.period);
                ratios.push(by_duration);
                ratios.extend(after.event.is_periodic().then_some(by_duration * by_rate));
            }
            Unit::CpuTime | Unit::Bytes | Unit::Count => {
                ratios.push(by_duration * mean_weight(after) / mean_weight(before));
            }
        }
        let lost = |kind| {
            [(0, before), (1, after)].map(|(side, it)| scales[side].of(lost_weight(it, kind)))
        };
        let [lost_before, lost_after] = lost(LossKind::Samples);
        // The weight of a sample whose stack was lost is missing from its function, and turns up
        // under `[stack lost]`, so it can explain a change in either direction.
        let moved: f64 = lost(LossKind::Stacks).iter().sum();
        // JSON has no infinity.
        let [lost_fall, lost_rise] = [lost_after, lost_before].map(|it| (it + moved).min(f64::MAX));
        Self { noise: NOISE, ratios, lost_fall, lost_rise }
    }

    /// Returns how far two amounts with these variances can differ by chance.
    ///
    /// If nothing has changed, the samples of one side could as well have been on the other, where
    /// they would have weighed more or less. That matters when a short profile has missed a rare
    /// function, and so shows no variance of its own. The ratio that gives the widest margin is
    /// used.
    pub fn margin(&self, [before, after]: [f64; 2]) -> f64 {
        let variances = self.ratios.iter().map(|ratio| before * ratio + after / ratio);
        self.noise * variances.fold(0.0, f64::max).sqrt()
    }

    pub fn verdict(&self, change: f64, margin: f64) -> Verdict {
        let lost = if change < 0.0 { self.lost_fall } else { self.lost_rise };
        match change.abs() - margin {
            ..=0.0 => Verdict::Noise,
            excess if excess <= lost => Verdict::MaybeLost,
            _ => Verdict::Changed,
        }
    }
}

fn mean_weight(profile: &Profile) -> f64 {
    let mean = profile.total.weight.checked_div(profile.samples);
    mean.unwrap_or_else(|| usual_weight(profile.event.unit, profile.period)).max(1) as f64
}

/// Estimates the weight that a profile has lost in this way.
fn lost_weight(profile: &Profile, kind: LossKind) -> f64 {
    let lost = profile.losses.count(kind) as f64;
    if lost == 0.0 {
        return 0.0;
    }
    let has_marker = |stack: &&_| profile.lines(stack).any(|it| it.function.name == STACK_LOST);
    let marked = profile.stacks.iter().filter(has_marker).map(|it| it.sum.weight as f64);
    let marked = if kind == LossKind::Stacks { marked.sum() } else { 0.0 };
    if marked > 0.0 {
        marked
    } else if lost > MAX_ESTIMATED_LOSS * profile.taken() as f64 {
        f64::INFINITY
    } else {
        lost * mean_weight(profile)
    }
}

/// Lowers the variance of each wait that lasts throughout both recordings, as that of `main` often
/// does. Such a wait is no random event, and its variance would hide the changes of all other
/// threads that wait in the same method.
pub fn cap_variance_of_steady_waits(mut profiles: [&mut Profile; 2]) {
    let [before, after] = profiles.each_ref().map(|profile| steady_waits(profile));
    let mut pairs = Vec::new();
    for (key, stacks) in &before {
        pairs
            .extend(stacks.iter().zip(after.get(key).into_iter().flatten()).map(|(a, b)| [*a, *b]));
    }
    for pair in pairs {
        for (profile, stack) in profiles.iter_mut().zip(pair) {
            let Sum { weight, variance, .. } = &mut profile.stacks[stack].sum;
            *variance = variance.min((STEADY_TOLERANCE * *weight as f64).powi(2));
        }
    }
}

/// Returns the indices of the stacks that wait throughout the recording, by the thread's pool and
/// the Java methods.
fn steady_waits(profile: &Profile) -> HashMap<(String, Vec<&str>), Vec<usize>> {
    let length = profile.coverage.duration();
    let mut steady = HashMap::<_, Vec<_>>::default();
    if !profile.event.has_waits() || length.is_zero() {
        return steady;
    }
    for (index, stack) in profile.stacks.iter().enumerate() {
        let part = Duration::from_nanos(stack.sum.weight).div_duration_f64(length);
        if (part - 1.0).abs() <= STEADY_TOLERANCE && stack.state != Some(State::Running) {
            let pool = names::pool(&profile.threads[stack.thread as usize].name);
            let methods = profile.lines(stack).filter(|line| line.kind.is_java());
            let methods = methods.map(|line| &*line.function.name).collect();
            steady.entry((pool, methods)).or_default().push(index);
        }
    }
    steady
}
