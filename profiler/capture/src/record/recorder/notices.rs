//! What a user should know of a recording, beside its samples.

use std::collections::HashSet;

#[derive(Default)]
pub struct Notices {
    unread: Vec<String>,
    lasting: HashSet<String>,
}

impl Notices {
    pub fn add(&mut self, text: String) {
        self.unread.push(text);
    }

    /// For a state that is found again at every look.
    pub fn add_once(&mut self, text: Option<String>) {
        self.unread.extend(text.filter(|text| self.lasting.insert(text.clone())));
    }

    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unread)
    }
}
