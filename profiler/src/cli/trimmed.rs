//! Values from files and lists come with spaces and line ends around them.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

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
        self.0.parse_ref(command, argument, OsStr::from_bytes(value.as_bytes().trim_ascii()))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}
