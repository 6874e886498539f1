//! Keeps the kernel's recipe for reading one JVM's contexts up to date while the JVM loads its
//! libraries.

use std::time::{Duration, Instant};

use jprof_common::context::MAX_RECIPES;

use super::JvmReader;
use crate::record::kernel::KernelMaps;

const INTERVAL: Duration = Duration::from_millis(500);
/// Reviews come this often while a library is about to be used, and after a sample has met a class
/// that the recipe does not know.
const SHORT_INTERVAL: Duration = Duration::from_millis(20);
/// Either reason for an early review can last for ever, so their number is limited.
const MAX_EARLY_REVIEWS: u32 = 50;

#[derive(Default)]
pub struct RecipeUpdater {
    last_review: Option<Instant>,
    /// How many reviews have come early since the recipe last changed.
    early_reviews: u32,
    /// Whether a sample's context could not be read since the last review.
    pub has_missed: bool,
}

impl RecipeUpdater {
    pub fn update_if_due(&mut self, reader: &mut JvmReader, maps: &mut dyn KernelMaps) {
        let age = self.last_review.map_or(INTERVAL, |last| last.elapsed());
        let is_urgent = (self.has_missed || reader.contexts.is_pending())
            && self.early_reviews < MAX_EARLY_REVIEWS;
        if age < if is_urgent { SHORT_INTERVAL } else { INTERVAL } {
            return;
        }
        self.early_reviews += u32::from(age < INTERVAL);
        self.last_review = Some(Instant::now());
        self.has_missed = false;
        let jvm = &mut reader.code.jvm;
        if !reader.contexts.review(jvm) {
            return;
        }
        self.early_reviews = 0;
        let (pid, layout) = (reader.process.pid(), &mut jvm.layout);
        if let Some(recipe) = reader.contexts.recipe() {
            let is_set = maps.set_recipe(layout.id, recipe);
            let is_first = is_set && std::mem::replace(&mut layout.has_recipe, 1) == 0;
            if is_set && (!is_first || maps.add_jvm(pid, layout).is_ok()) {
                return;
            }
            reader.contexts.fail(&format!(
                "jprof reads those of at most {MAX_RECIPES} JVMs; narrow it with --pid or --cgroup"
            ));
        }
        // The kernel must not go on with an earlier recipe, whose classes may have been unloaded.
        maps.remove_recipe(layout.id);
        if std::mem::take(&mut layout.has_recipe) != 0 {
            // If this fails, the kernel looks for the recipe at each sample, and finds none.
            _ = maps.add_jvm(pid, layout);
        }
    }
}
