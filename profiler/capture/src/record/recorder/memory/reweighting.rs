//! Corrects the weights of allocation samples where a census of TLABs shows that they are biased.
//!
//! A sample is the object that makes a thread take a new TLAB. That is biased when allocations
//! repeat in step with the TLAB's size, so a census also counts every object in some full TLABs.
//! Those objects have no stacks. So objects are grouped into kinds by class and size, the census
//! says how many bytes each kind has, and the samples of a kind say where those were allocated. A
//! census has noise of its own, so only a kind that is off by more than the noise is corrected.

use foldhash::HashMap;

/// A kind is corrected if its share is off by either of these gaps. The second applies where the
/// census is so exact that following it does no harm even if the difference was chance.
const SIGNIFICANT: [Gap; 2] = [
    Gap { share: 0.01, standard_errors: 4.0, max_census_error: 1.0 },
    Gap { share: 0.03, standard_errors: 2.0, max_census_error: 0.025 },
];
/// A kind that is off by this gap makes a larger census worth its cost.
const SUSPICIOUS: [Gap; 1] = [Gap { share: 0.04, standard_errors: 1.5, max_census_error: 1.0 }];
/// Two shares within this many standard errors of each other are taken to be the same.
const ALIKE_ERRORS: f64 = 3.5;
/// With fewer TLABs, even a kind that has no sample may not stand out.
const FEWEST_TLABS: u32 = 32;
/// A census of this many TLABs gives a share to within about two percentage points.
const ENOUGH_TLABS: u32 = 1000;
/// The TLABs that were read are no fair sample if there is more than one unreadable TLAB for this
/// many of them.
const READ_TLABS_PER_UNREADABLE: u32 = 10;

/// A least distance between a kind's share of the samples and its share of the census.
struct Gap {
    share: f64,
    standard_errors: f64,
    /// The gap applies only if the standard error of the census alone is less than this.
    max_census_error: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectKind {
    /// The index of the location that names the class.
    pub class: u32,
    /// The size, rounded down to its three highest bits, so that sizes within a fifth are alike.
    pub bytes: u32,
}

impl ObjectKind {
    pub fn new(class: u32, bytes: u32) -> Self {
        Self { class, bytes: Self::rounded(bytes) }
    }

    pub fn rounded(bytes: u32) -> u32 {
        let dropped = bytes.max(1).ilog2().saturating_sub(2);
        bytes >> dropped << dropped
    }
}

/// The figures for one kind of object, in bytes.
#[derive(Default)]
struct KindTally {
    /// The weight of all samples of the kind.
    all: f64,
    /// The weight of the samples from the times that the census covers.
    covered: f64,
    /// The part of `covered` that was allocated outside any TLAB.
    outside: f64,
    /// The sum over the TLABs of the kind's share, times the TLAB's weight.
    counted: f64,
    /// The sum over the TLABs of the square of the kind's share, times the TLAB's weight.
    counted_squares: f64,
}

/// The sums that tell how many samples of equal weight a set of weighted samples is worth.
#[derive(Default)]
struct Weights {
    sum: f64,
    squares: f64,
}

impl Weights {
    fn add(&mut self, weight: f64) {
        self.sum += weight;
        self.squares += weight * weight;
    }

    fn effective_count(&self) -> f64 {
        self.sum * self.sum / self.squares
    }
}

/// The samples and the census of one group of threads, in one round.
#[derive(Default)]
pub struct Tally {
    kinds: HashMap<ObjectKind, KindTally>,
    all: Weights,
    covered: Weights,
    tlabs: Weights,
    read: u32,
    unreadable: u32,
}

/// The share of one kind, or of all the rest, by the samples and by the census.
struct Share {
    kind: Option<ObjectKind>,
    sampled: f64,
    counted: f64,
    /// The weight of all samples of the kind in the round.
    weight: f64,
}

/// The factors to multiply the weights of samples by. They leave the total as it is.
#[derive(Debug)]
pub struct Correction {
    /// The key `None` stands for every kind that is not listed.
    factors: HashMap<Option<ObjectKind>, f64>,
    /// The kinds that have no sample at all, each with its part of what the others give up.
    pub unsampled: Vec<(Option<ObjectKind>, f64)>,
}

impl Correction {
    pub fn factor(&self, kind: ObjectKind) -> f64 {
        *self.factors.get(&Some(kind)).or_else(|| self.factors.get(&None)).unwrap_or(&1.0)
    }
}

impl Tally {
    pub fn add_sample(&mut self, kind: ObjectKind, weight: f64) {
        self.kinds.entry(kind).or_default().all += weight;
        self.all.add(weight);
    }

    /// Notes that a sample, which has been added, is from a time that the census covers.
    pub fn cover_sample(&mut self, kind: ObjectKind, weight: f64, outside: f64) {
        let tally = self.kinds.entry(kind).or_default();
        tally.covered += weight;
        tally.outside += outside;
        self.covered.add(weight);
    }

    /// Adds a TLAB to the census. `contents` has the bytes of each kind, or is `None` if the TLAB
    /// could not be read.
    pub fn add_tlab(&mut self, weight: f64, contents: Option<&HashMap<ObjectKind, u64>>) {
        let Some(contents) = contents else { return self.unreadable += 1 };
        let total = contents.values().sum::<u64>() as f64;
        for (kind, bytes) in contents {
            let tally = self.kinds.entry(*kind).or_default();
            let share = *bytes as f64 / total;
            tally.counted += weight * share;
            tally.counted_squares += weight * share * share;
        }
        self.tlabs.add(weight);
        self.read += 1;
    }

    /// Returns whether the census is too small to tell anything yet.
    pub fn has_barely_begun(&self) -> bool {
        self.read + self.unreadable < FEWEST_TLABS
    }

    /// Returns whether a larger census could still change the weights much.
    pub fn needs_more(&self) -> bool {
        self.read < ENOUGH_TLABS && !self.shares_off_by(&SUSPICIOUS).is_empty()
    }

    fn shares_off_by(&self, gaps: &[Gap]) -> Vec<Share> {
        let is_usable = self.read > 0 && self.unreadable * READ_TLABS_PER_UNREADABLE <= self.read;
        if !is_usable || self.covered.sum == 0.0 {
            return Vec::new();
        }
        let outside: f64 = self.kinds.values().map(|it| it.outside).sum();
        let inside = (self.covered.sum - outside).max(0.0);
        let tlabs = self.tlabs.effective_count();
        let share = |(kind, tally): (&ObjectKind, &KindTally)| {
            let (sampled, samples) = self.sampled_share(tally);
            let in_tlabs = tally.counted / self.tlabs.sum;
            let counted = (tally.outside + inside * in_tlabs) / (outside + inside);
            let mean = sampled.midpoint(counted);
            let distance = (sampled - counted).abs();
            // A few TLABs can be alike by chance, so the spread includes one imagined TLAB that
            // differs as much as possible.
            let spread = tally.counted_squares / self.tlabs.sum - in_tlabs.powi(2) + 0.25 / tlabs;
            // If the samples are right, the true share is theirs, so the variance of the TLABs is
            // measured around the samples' share and not around their own mean.
            let variance = mean * (1.0 - mean) / samples + (spread + distance.powi(2)) / tlabs;
            let is_off = gaps.iter().any(|gap| {
                distance > gap.share.max(gap.standard_errors * variance.sqrt())
                    && (spread / tlabs).sqrt() < gap.max_census_error
            });
            is_off.then_some(Share { kind: Some(*kind), sampled, counted, weight: tally.all })
        };
        self.kinds.iter().filter_map(share).collect()
    }

    /// Returns a kind's share of the samples that the census applies to, and the effective number
    /// of those samples. The census applies to the whole round, unless the times that it covers
    /// were unlike the others.
    fn sampled_share(&self, tally: &KindTally) -> (f64, f64) {
        let (of_all, of_covered) = (tally.all / self.all.sum, tally.covered / self.covered.sum);
        let error = (of_all * (1.0 - of_all) / self.covered.effective_count()).sqrt();
        match (of_all - of_covered).abs() <= ALIKE_ERRORS * error {
            true => (of_all, self.all.effective_count()),
            false => (of_covered, self.covered.effective_count()),
        }
    }

    /// Returns `None` if the census shows no bias in the samples.
    pub fn correction(&self) -> Option<Correction> {
        let mut shares = Some(self.shares_off_by(&SIGNIFICANT)).filter(|it| !it.is_empty())?;
        let is_rest = |kind: &ObjectKind| shares.iter().all(|it| it.kind != Some(*kind));
        shares.push(Share {
            kind: None,
            sampled: 1.0 - shares.iter().map(|it| it.sampled).sum::<f64>(),
            counted: 1.0 - shares.iter().map(|it| it.counted).sum::<f64>(),
            weight: self.kinds.iter().filter(|it| is_rest(it.0)).map(|it| it.1.all).sum(),
        });
        // The ratio is well known for a kind that has too many samples. The weight that such kinds
        // give up goes to the others, whose own samples can be too few for a ratio.
        let (over, under): (Vec<_>, Vec<_>) = shares.iter().partition(|it| it.sampled > it.counted);
        let ratio = |share: &Share| (share.counted / share.sampled).clamp(0.0, 1.0);
        let freed: f64 = over.iter().map(|it| it.weight * (1.0 - ratio(it))).sum();
        let lacking: f64 = under.iter().map(|it| it.counted - it.sampled).sum();
        let mut factors = HashMap::from_iter(over.iter().map(|it| (it.kind, ratio(it))));
        let mut unsampled = Vec::new();
        for share in under {
            let part = (share.counted - share.sampled) / lacking;
            if share.weight > 0.0 {
                factors.insert(share.kind, 1.0 + freed * part / share.weight);
            } else {
                unsampled.push((share.kind, part));
            }
        }
        Some(Correction { factors, unsampled })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: ObjectKind = ObjectKind { class: 0, bytes: 1024 };
    const LARGE: ObjectKind = ObjectKind { class: 0, bytes: 262_144 };

    /// Returns a tally of a thousand samples, of which `large` are large objects. Each TLAB holds
    /// only large objects with this `chance`, and otherwise only small ones.
    fn tally(large: usize, chance: f64, tlabs: usize, random: &mut fastrand::Rng) -> Tally {
        let mut tally = Tally::default();
        for index in 0..1000 {
            let kind = if index < large { LARGE } else { SMALL };
            tally.add_sample(kind, 1.0);
            tally.cover_sample(kind, 1.0, 0.0);
        }
        for _ in 0..tlabs {
            let kind = if random.f64() < chance { LARGE } else { SMALL };
            tally.add_tlab(1.0, Some(&HashMap::from_iter([(kind, 1)])));
        }
        tally
    }

    #[test]
    fn an_undersampled_kind_gets_its_true_share_and_the_total_stays() {
        let correction =
            tally(40, 0.5, 2000, &mut fastrand::Rng::with_seed(1)).correction().unwrap();
        let weights = [40.0 * correction.factor(LARGE), 960.0 * correction.factor(SMALL)];
        assert!((weights[0] - 500.0).abs() < 30.0, "{weights:?}");
        assert!((weights[0] + weights[1] - 1000.0).abs() < 1e-6, "{weights:?}");
    }

    #[test]
    fn a_kind_with_no_samples_gets_the_weight_that_the_others_give_up() {
        let correction = tally(0, 0.5, 400, &mut fastrand::Rng::with_seed(1)).correction().unwrap();
        assert!((correction.factor(SMALL) - 0.5).abs() < 0.05, "{correction:?}");
        let large = correction.unsampled.iter().find(|it| it.0 == Some(LARGE)).unwrap();
        assert!((large.1 - 1.0).abs() < 1e-6, "{correction:?}");
    }

    #[test]
    fn fair_samples_are_left_alone_however_few_tlabs_are_counted() {
        let mut random = fastrand::Rng::with_seed(1);
        for tlabs in [1, 2, 3, 5, 30, 100].repeat(50) {
            assert!(tally(300, 0.3, tlabs, &mut random).correction().is_none(), "{tlabs}");
        }
    }

    #[test]
    fn a_large_census_corrects_a_bias_of_a_few_points() {
        let correction = tally(570, 0.5, 1000, &mut fastrand::Rng::with_seed(1)).correction();
        assert!((570.0 * correction.unwrap().factor(LARGE) - 500.0).abs() < 35.0);
    }

    #[test]
    fn a_census_of_one_phase_of_a_program_does_not_correct_another() {
        let mut tally = tally(0, 0.0, 500, &mut fastrand::Rng::with_seed(1));
        (0..1000).for_each(|_| tally.add_sample(LARGE, 1.0));
        assert!(tally.correction().is_none());
    }

    #[test]
    fn a_census_that_could_read_only_some_tlabs_corrects_nothing() {
        let mut tally = tally(40, 0.5, 200, &mut fastrand::Rng::with_seed(1));
        (0..30).for_each(|_| tally.add_tlab(1.0, None));
        assert!(tally.correction().is_none());
    }

    #[test]
    fn sizes_within_a_fifth_are_one_kind() {
        assert_eq!([0, 24, 1024, 1279, 1280].map(ObjectKind::rounded), [0, 24, 1024, 1024, 1280]);
    }
}
