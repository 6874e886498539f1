//! Messages for the user about a recording that is under way.

use std::collections::HashSet;

#[derive(Default)]
pub struct Notices {
    unread: Vec<String>,
    given_once: HashSet<String>,
}

impl Notices {
    pub fn add(&mut self, text: String) {
        self.unread.push(text);
    }

    /// Adds a notice unless this method has been given the same text before. This suits a condition
    /// that every check finds again.
    pub fn add_once(&mut self, text: Option<String>) {
        self.unread.extend(text.filter(|text| self.given_once.insert(text.clone())));
    }

    /// Returns the notices that were added since the last call.
    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unread)
    }
}
