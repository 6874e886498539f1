//! Learns the `service.name` of a JVM's spans. Only a span leads to that name, and the search takes
//! the kernel a hundred steps. So the recipe has those steps only until they have found it.

use super::{Context, output::service_name};

/// The search is given up after this many samples that have a recorded span, but no name.
const MAX_ATTEMPTS: u32 = 100;

#[derive(Default)]
pub(super) struct ServiceName {
    name: Option<String>,
    attempts_left: u32,
    /// Whether the search has ended since the recipe was last reviewed.
    has_just_ended: bool,
}

impl ServiceName {
    pub fn new(is_wanted: bool) -> Self {
        Self { attempts_left: if is_wanted { MAX_ATTEMPTS } else { 0 }, ..Self::default() }
    }

    pub fn get(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn is_sought(&self) -> bool {
        self.attempts_left != 0
    }

    /// Takes the `output` of a recipe, and the context that it has been decoded to.
    pub fn look_in(&mut self, output: &[u8], context: &Context) {
        // Only a recorded span has a clock.
        let is_recorded = context.request.as_ref().is_some_and(|it| it.parent.clock_origin != 0);
        if self.is_sought() && is_recorded {
            self.name = service_name(output).filter(|it| !it.is_empty());
            self.attempts_left = if self.name.is_some() { 0 } else { self.attempts_left - 1 };
            self.has_just_ended = !self.is_sought();
        }
    }

    /// Returns whether the recipe can now do without the search, once.
    pub fn take_end_of_search(&mut self) -> bool {
        std::mem::take(&mut self.has_just_ended)
    }
}
