//! Lists the CPUs that are online, so that one which has been offline meanwhile counts as new.

use std::{fs, os::unix::fs::MetadataExt};

use aya::util::online_cpus;

use super::SamplerError;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OnlineCpu {
    pub number: u32,
    /// This changes whenever the CPU goes offline, however briefly, which ends its perf events for
    /// good. The kernel then makes the CPU's `topology` folder anew, with another inode.
    incarnation: u64,
}

impl OnlineCpu {
    pub fn all() -> Result<Vec<Self>, SamplerError> {
        let numbers = online_cpus().map_err(|(_, error)| SamplerError::from_aya(error))?;
        Ok(numbers.into_iter().map(Self::new).collect())
    }

    fn new(number: u32) -> Self {
        let folder = fs::metadata(format!("/sys/devices/system/cpu/cpu{number}/topology"));
        Self { number, incarnation: folder.map_or(0, |it| it.ino()) }
    }
}
