//! Hand-made profiles for unit tests.

use jprof_model::samples::{Batch, Sink};

use crate::profile::{Profile, Totals};

pub fn profiles(batches: &[Batch]) -> Vec<Profile> {
    let mut totals = Totals::with_requests();
    batches.iter().for_each(|batch| totals.add(batch));
    totals.finish()
}
