//! The libraries that some JVM still maps, and which of them are the same.
//!
//! One file of an image has another device in each container, so only its bytes can tell.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    library::Unwinding,
    stored::{Place, StoredFile},
};
use crate::target::process::Deadline;

struct Entry {
    file: Weak<StoredFile>,
    unwinding: Weak<Unwinding>,
    /// That of the JVM which brought it.
    deadline: Deadline,
}

/// Also hands out ids, which JVMs and libraries share.
#[derive(Default)]
pub struct Libraries {
    last_id: u32,
    open: HashMap<Place, Entry>,
    has_grown: Arc<AtomicBool>,
}

impl Libraries {
    pub fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// Each once.
    pub(crate) fn tables(&self) -> Vec<Arc<Unwinding>> {
        let tables = self.open.values().filter_map(|entry| entry.unwinding.upgrade());
        BTreeMap::from_iter(tables.map(|it| (it.id, it))).into_values().collect()
    }

    /// Whether a table has been read since the last call.
    pub fn has_grown(&self) -> bool {
        self.has_grown.swap(false, Relaxed)
    }

    pub(super) fn unshared(&mut self) -> Arc<Unwinding> {
        Unwinding::new(self.next_id(), self.has_grown.clone())
    }

    /// Comparing takes the file's size from `budget`. One that does not fit is not shared.
    pub(super) fn share(
        &mut self,
        file: StoredFile,
        deadline: &Deadline,
        budget: &mut u64,
    ) -> (Arc<StoredFile>, Arc<Unwinding>) {
        let known = self.open.get(&file.place);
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
        self.open.insert(file.place, entry);
        (file, unwinding)
    }

    /// A file is hashed only once another has its size and build id.
    fn of_twin(
        &self,
        file: &Arc<StoredFile>,
        deadline: &Deadline,
        budget: &mut u64,
    ) -> Option<Arc<Unwinding>> {
        let same_size = self.open.iter().filter(|(place, _)| place.size == file.place.size);
        let mut alike = same_size
            .filter_map(|(_, entry)| Some((entry.file.upgrade()?, entry)))
            .filter(|(other, _)| other.headers.build_id == file.headers.build_id)
            .peekable();
        alike.peek()?;
        *budget = budget.checked_sub(file.place.size)?;
        let digest = file.digest(deadline)?;
        let (_, twin) =
            alike.find(|(other, entry)| other.digest(&entry.deadline).as_ref() == Some(&digest))?;
        twin.unwinding.upgrade()
    }
}
