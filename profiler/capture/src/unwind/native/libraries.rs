//! The libraries that some JVM still maps, and which of them are the same.
//!
//! A file of a container image has another device number in each container, so only its bytes can
//! show that two are the same.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    library::Unwinding,
    stored::{FileId, StoredFile},
};
use crate::target::process::Deadline;

struct Entry {
    file: Weak<StoredFile>,
    unwinding: Weak<Unwinding>,
    /// The deadline for reading the files of the JVM that first mapped this one.
    deadline: Deadline,
}

/// The open libraries of all JVMs. It also hands out the ids of JVMs and libraries, which come from
/// one sequence.
#[derive(Default)]
pub struct Libraries {
    last_id: u32,
    open: HashMap<FileId, Entry>,
    has_grown: Arc<AtomicBool>,
}

impl Libraries {
    pub fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// Returns the unwind tables of the open libraries, with each shared one only once.
    pub(crate) fn tables(&self) -> Vec<Arc<Unwinding>> {
        let tables = self.open.values().filter_map(|entry| entry.unwinding.upgrade());
        BTreeMap::from_iter(tables.map(|it| (it.id, it))).into_values().collect()
    }

    /// Returns whether an unwind table has been read since the last call.
    pub fn has_grown(&self) -> bool {
        self.has_grown.swap(false, Relaxed)
    }

    pub(super) fn unshared(&mut self) -> Arc<Unwinding> {
        Unwinding::new(self.next_id(), self.has_grown.clone())
    }

    /// Registers a file, and returns the unwind table that it shares with identical files.
    /// Comparing it takes its size from `budget`, and a file that does not fit in that is not
    /// shared.
    pub(super) fn share(
        &mut self,
        file: StoredFile,
        deadline: &Deadline,
        budget: &mut u64,
    ) -> (Arc<StoredFile>, Arc<Unwinding>) {
        let known = self.open.get(&file.id);
        if let Some(shared) = known.and_then(|it| it.file.upgrade().zip(it.unwinding.upgrade())) {
            return shared;
        }
        self.open.retain(|_, entry| entry.file.strong_count() > 0);
        let file = Arc::new(file);
        let unwinding = self.of_twin(&file, deadline, budget).unwrap_or_else(|| self.unshared());
        let entry = Entry {
            file: Arc::downgrade(&file),
            unwinding: Arc::downgrade(&unwinding),
            deadline: deadline.clone(),
        };
        self.open.insert(file.id, entry);
        (file, unwinding)
    }

    /// Returns the unwind table of an open file with the same bytes. A file is hashed only once
    /// another has its size and build id.
    fn of_twin(
        &self,
        file: &Arc<StoredFile>,
        deadline: &Deadline,
        budget: &mut u64,
    ) -> Option<Arc<Unwinding>> {
        let same_size = self.open.iter().filter(|(id, _)| id.size == file.id.size);
        let mut alike = same_size
            .filter_map(|(_, entry)| Some((entry.file.upgrade()?, entry)))
            .filter(|(other, _)| other.headers.build_id == file.headers.build_id)
            .peekable();
        alike.peek()?;
        *budget = budget.checked_sub(file.id.size)?;
        let digest = file.digest(deadline)?;
        let (_, twin) =
            alike.find(|(other, entry)| other.digest(&entry.deadline).as_ref() == Some(&digest))?;
        twin.unwinding.upgrade()
    }
}
