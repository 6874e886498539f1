//! Keeps the kernel's recipe for one JVM's contexts up to date, as that loads its libraries.

use std::time::{Duration, Instant};

use jprof_common::context::MAX_RECIPES;

use super::profiled::Profiled;
use crate::bpf::Tables;

const INTERVAL: Duration = Duration::from_millis(500);
/// For when a library is about to be used, or has just shown a class that the recipe lacks.
const SHORT_INTERVAL: Duration = Duration::from_millis(20);
/// Either can also go on for ever.
const MAX_EARLY_REVIEWS: u32 = 50;

#[derive(Default)]
pub struct ContextReviews {
    last: Option<Instant>,
    /// Since the recipe last changed.
    early: u32,
    pub has_missed: bool,
}

impl Profiled {
    pub fn review_contexts(&mut self, tables: &mut Tables) {
        let reviews = &mut self.context_reviews;
        let age = reviews.last.map_or(INTERVAL, |last| last.elapsed());
        let is_urgent =
            (reviews.has_missed || self.contexts.is_pending()) && reviews.early < MAX_EARLY_REVIEWS;
        if age < if is_urgent { SHORT_INTERVAL } else { INTERVAL } {
            return;
        }
        reviews.early += u32::from(age < INTERVAL);
        (reviews.last, reviews.has_missed) = (Some(Instant::now()), false);
        let jvm = &mut self.code.jvm;
        let Some(recipe) = self.contexts.review(jvm) else { return };
        reviews.early = 0;
        let is_set = tables.set_recipe(jvm.layout.id, recipe);
        let is_first = is_set && std::mem::replace(&mut jvm.layout.has_recipe, 1) == 0;
        if !is_set || (is_first && tables.add_jvm(self.process.pid(), &jvm.layout).is_err()) {
            self.contexts.fail(&format!(
                "jprof reads those of at most {MAX_RECIPES} JVMs; narrow it with --pid or --cgroup"
            ));
        }
    }
}
