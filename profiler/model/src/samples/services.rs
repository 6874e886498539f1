//! The services that samples belong to.

use std::collections::{BTreeMap, BTreeSet};

use crate::Pid;

/// The labels with which the agent tells one service's profiles from another's. A single recording
/// has none.
pub type Labels = BTreeMap<String, String>;
/// The name of the label that every service has.
pub const SERVICE_NAME: &str = "service_name";

/// The service of each process, where that is known. Processes come and go without end, so only a
/// bounded number is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Services(BTreeMap<Pid, String>);

impl Services {
    const MAX_PROCESSES: usize = 4096;
    const MAX_NAME_BYTES: usize = 2048;

    pub fn insert(&mut self, process: Pid, name: &str) {
        if self.0.len() < Self::MAX_PROCESSES && name.len() <= Self::MAX_NAME_BYTES {
            self.0.insert(process, name.into());
        }
    }

    pub fn extend(&mut self, more: &Self) {
        more.iter().for_each(|(process, name)| self.insert(process, name));
    }

    pub fn retain(&mut self, keeps: impl Fn(Pid) -> bool) {
        self.0.retain(|process, _| keeps(*process));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Pid, &str)> {
        self.0.iter().map(|(process, name)| (*process, &**name))
    }

    /// Returns the distinct names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        BTreeSet::from_iter(self.0.values().map(String::as_str)).into_iter()
    }
}
