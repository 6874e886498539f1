//! The options that say which samples are wanted, and where they go.

use std::{collections::BTreeSet, path::PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::trimmed::Trimmed;
use crate::{
    context::Wanted,
    events::{self, Event},
    filter::{Criteria, Pattern},
    formats::Format,
    output::{Output, OutputError},
    recorder::Plan,
    request::MAX_CONTEXT_KEYS,
    state::State,
};

const ALL: &str = "all";
const MAX_KEY_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventChoice {
    One(Event),
    All,
}

/// The help on each event is about recording it.
pub fn event_parser(has_help: bool) -> impl TypedValueParser<Value = EventChoice> {
    let in_all = events::listed(Event::ALL.into_iter().filter(|event| event.is_in_all));
    let values = Event::ALL.map(|event| {
        (PossibleValue::new(event.name).aliases(event.aliases), event.help.to_owned())
    });
    let values = values
        .into_iter()
        .chain([(PossibleValue::new(ALL), format!("As many as can be had of {in_all}"))]);
    let names = Trimmed(PossibleValuesParser::new(
        values.map(|(value, help)| if has_help { value.help(help) } else { value }),
    ));
    names.map(|name| Event::named(&name).map_or(EventChoice::All, EventChoice::One))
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
    names.try_map(|name| Format::named(&name).ok_or("give one of the formats that --help lists"))
}

/// What to record.
pub trait EventChoices {
    fn named(&self) -> BTreeSet<Event>;
    fn all(&self) -> BTreeSet<Event>;

    fn plan(&self, frequency: u32, is_stored: bool, context: Wanted) -> Plan {
        Plan {
            optional: &self.all() - &self.named(),
            events: self.all(),
            frequency,
            is_stored,
            context,
        }
    }
}

impl EventChoices for [EventChoice] {
    fn named(&self) -> BTreeSet<Event> {
        Event::ALL.into_iter().filter(|event| self.contains(&EventChoice::One(*event))).collect()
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
pub struct OutputArguments {
    /// Where to write: a .jfr, .html, .pb.gz, .pprof, .collapsed or .folded file, or - for
    /// standard output. Repeatable
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,

    /// The format of outputs whose ending names none [default for -: collapsed]
    #[arg(long, ignore_case = true, requires = "outputs", value_parser = format_parser(&Format::ALL))]
    format: Option<&'static Format>,
}

impl OutputArguments {
    pub fn open(&self) -> Result<Vec<Output>, OutputError> {
        self.outputs.iter().map(|path| Output::new(path.clone(), self.format)).collect()
    }
}

#[derive(Debug, clap::Args)]
pub struct PatternArguments {
    /// Keep only threads whose name has this regular expression in it. Repeatable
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
            ..Criteria::default()
        }
    }
}
