//! What a recording could not see, gathered from its batches.

use std::collections::BTreeSet;

/// A file can have any number of notes, and nobody would read more than this.
const MAX_NOTES: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Notes(BTreeSet<String>);

impl Notes {
    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }
}

impl<'a> Extend<&'a String> for Notes {
    fn extend<T: IntoIterator<Item = &'a String>>(&mut self, notes: T) {
        for note in notes {
            if self.0.len() < MAX_NOTES && !self.0.contains(note) {
                self.0.insert(note.clone());
            }
        }
    }
}
