//! The options that say which samples are wanted, and where they go.

use std::{collections::BTreeSet, ffi::OsStr, path::PathBuf};

use bytesize::ByteSize;
use clap::{
    Arg, Command,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use jprof_model::{
    application::{Application, Basis, parse_prefix},
    events::{self, Event, PERF_HELP},
    request::MAX_CONTEXT_KEYS,
    state::State,
};
use jprof_report::{
    filter::{Criteria, Pattern},
    formats::Format,
    registry,
};

use super::trimmed::Trimmed;
use crate::output::{Output, OutputError};

const ALL: &str = "all";
const MAX_KEY_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventChoice {
    One(Event),
    All,
}

/// `has_help` adds a line of help for each event. Those lines describe recording, so the commands that
/// read files leave them out.
pub fn event_parser(has_help: bool) -> impl TypedValueParser<Value = EventChoice> {
    let in_all = events::listed(Event::ALL.into_iter().filter(|event| event.is_in_all));
    let values = Event::ALL.map(|event| {
        (PossibleValue::new(event.name).aliases(event.aliases), event.help.to_owned())
    });
    let values = values.into_iter().chain([
        (PossibleValue::new("perf:NAME"), PERF_HELP.into()),
        (PossibleValue::new(ALL), format!("Each of {in_all} that is available")),
    ]);
    Trimmed(EventParser(PossibleValuesParser::new(
        values.map(|(value, help)| if has_help { value.help(help) } else { value }),
    )))
}

/// Accepts any perf event besides the listed values, since perf events are too many to list.
#[derive(Clone)]
struct EventParser(PossibleValuesParser);

impl TypedValueParser for EventParser {
    type Value = EventChoice;

    fn parse_ref(
        &self,
        command: &Command,
        argument: Option<&Arg>,
        value: &OsStr,
    ) -> Result<EventChoice, clap::Error> {
        match value.to_str().and_then(Event::named) {
            Some(event) => Ok(EventChoice::One(event)),
            None => self.0.parse_ref(command, argument, value).map(|_| EventChoice::All),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

fn state_parser() -> impl TypedValueParser<Value = State> {
    let values = State::ALL.map(|state| PossibleValue::new(state.name()).help(state.help()));
    let names = Trimmed(PossibleValuesParser::new(values));
    names.try_map(|name| State::named(&name).ok_or("give one of the states that --help lists"))
}

pub fn format_parser(
    formats: &[&'static Format],
) -> impl TypedValueParser<Value = &'static Format> + use<> {
    let value = |format: &&Format| {
        PossibleValue::new(format.name).aliases(format.aliases).help(format.help)
    };
    let names = Trimmed(PossibleValuesParser::new(formats.iter().map(value)));
    names
        .try_map(|name| registry::by_name(&name).ok_or("give one of the formats that --help lists"))
}

/// Parses a size. Units are binary even without an `i`, as in the JVM's flags, so `64k` is 65,536.
pub fn alloc_interval(text: &str) -> Result<u32, &'static str> {
    let text = text.trim().to_lowercase();
    let amount = text.trim_end_matches('b').trim_end_matches('i');
    let size =
        if amount.ends_with(char::is_alphabetic) { format!("{amount}ib") } else { amount.into() };
    let bytes =
        size.parse().ok().filter(|size| (ByteSize::kib(1)..=ByteSize::gib(1)).contains(size));
    bytes.map(|it| it.0 as u32).ok_or("give a size from 1k to 1g, such as 64k or 2m")
}

/// The events that the values of `--event` stand for.
pub trait EventChoices {
    /// Returns the events that were given by name.
    fn named(&self) -> BTreeSet<Event>;
    /// Returns the named events, and those that `all` stands for if it was given.
    fn all(&self) -> BTreeSet<Event>;
}

impl EventChoices for [EventChoice] {
    fn named(&self) -> BTreeSet<Event> {
        self.iter()
            .filter_map(|it| if let EventChoice::One(event) = it { Some(*event) } else { None })
            .collect()
    }

    fn all(&self) -> BTreeSet<Event> {
        let is_implied = |event: &Event| event.is_in_all && self.contains(&EventChoice::All);
        Event::ALL.into_iter().filter(is_implied).chain(self.named()).collect()
    }
}

#[derive(Debug, clap::Args)]
pub struct ContextArguments {
    /// Label samples with this key of Logback's or Log4j 2's logging context (MDC). No other key's
    /// value is read. Repeatable, up to four
    #[arg(long = "context", value_name = "KEY", value_delimiter = ',', value_parser = context_key)]
    keys: Vec<String>,
}

impl ContextArguments {
    pub fn keys(&self) -> Vec<String> {
        IndexSet::<_, RandomState>::from_iter(self.keys.iter().cloned()).into_iter().collect()
    }

    pub fn check(&self) -> Result<(), String> {
        match self.keys().len() {
            ..=MAX_CONTEXT_KEYS => Ok(()),
            _ => Err(format!(
                "there are too many keys for --context; give at most {MAX_CONTEXT_KEYS}"
            )),
        }
    }
}

fn context_key(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    let is_plain = key.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'=');
    let fits = (1..=MAX_KEY_BYTES).contains(&key.len());
    (is_plain && fits)
        .then(|| key.into())
        .ok_or("give just the key, as in MDC.put, of up to 64 ASCII characters, such as tenant")
}

#[derive(Debug, clap::Args)]
pub struct AppArguments {
    /// A package of the application's own code, such as com.shop. Repeatable [default: worked out
    /// from the main class and the stacks]
    #[arg(long = "app", value_name = "PREFIX", value_delimiter = ',', value_parser = parse_prefix)]
    prefixes: Vec<String>,
}

impl AppArguments {
    /// Returns an application with no packages if `--app` was not given.
    pub fn application(&self) -> Application {
        Application::new(Basis::Given, self.prefixes.iter().map(String::as_str))
    }
}

#[derive(Debug, clap::Args)]
pub struct OutputArguments {
    /// Where to write: a .jfr, .html, .pb.gz, .pprof, .collapsed or .folded file, or - for
    /// standard output. Repeatable
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,

    /// The format of any output whose name has none of those endings [default for -: collapsed]
    #[arg(long, ignore_case = true, requires = "outputs", value_parser = format_parser(&registry::ALL))]
    format: Option<&'static Format>,
}

impl OutputArguments {
    pub fn open(&self) -> Result<Vec<Output>, OutputError> {
        self.outputs.iter().map(|path| Output::new(path.clone(), self.format)).collect()
    }
}

#[derive(Debug, clap::Args)]
pub struct PatternArguments {
    /// Keep only threads whose name contains a match of this regular expression. Repeatable
    #[arg(long = "thread", value_name = "RE")]
    threads: Vec<Pattern>,

    /// Keep only stacks with a frame that matches. Repeatable
    #[arg(long, value_name = "RE")]
    include: Vec<Pattern>,

    /// Leave out stacks with a frame that matches. Repeatable
    #[arg(long, value_name = "RE")]
    exclude: Vec<Pattern>,

    /// Keep only the time that threads spent in this state. Repeatable
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', ignore_case = true, value_parser = state_parser())]
    states: Vec<State>,

    #[command(flatten)]
    app: AppArguments,
}

impl PatternArguments {
    pub fn criteria(&self) -> Criteria {
        let [threads, include, exclude] =
            [&self.threads, &self.include, &self.exclude].map(Clone::clone);
        Criteria {
            threads,
            include,
            exclude,
            states: self.states.iter().copied().collect(),
            application: self.app.application(),
            ..Criteria::default()
        }
    }
}
