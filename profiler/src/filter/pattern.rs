//! What a name is matched against.

use std::{fmt, str::FromStr};

use regex_lite::Regex;

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // As in `byte[]`, which is no regular expression.
        Regex::new(&text.replace("[]", r"\[\]")).map(Self).map_err(|error| {
            format!("{error}; give a regular expression, with a \\ before each bracket that is meant as text")
        })
    }
}

impl Pattern {
    /// Also as plain text, so that a name with a `$` can be pasted as it is.
    pub fn is_in(&self, name: &str) -> bool {
        name.contains(self.0.as_str()) || self.0.is_match(name)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.0)
    }
}
