//! A parser that trims a value before passing it on, since values from files and lists often have
//! spaces or line ends around them.

use std::ffi::OsStr;

use clap::{
    Arg, Command, Error,
    builder::{PossibleValue, TypedValueParser},
};

#[derive(Clone)]
pub struct Trimmed<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for Trimmed<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &Command,
        argument: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, Error> {
        let bytes = value.as_encoded_bytes().trim_ascii();
        // SAFETY: the bytes come from an `OsStr`, which may be split next to any ASCII character.
        let trimmed = unsafe { OsStr::from_encoded_bytes_unchecked(bytes) };
        self.0.parse_ref(command, argument, trimmed)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}
