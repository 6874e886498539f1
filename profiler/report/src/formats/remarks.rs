//! What a profile knows beside its stacks, as lines of text: its losses, notes, application and
//! services. pprof and collapsed stacks keep the lines as comments, and the page in its data.
//!
//! ```text
//! jprof lost=samples count=1960 event=wall start_ns=1772000000000000000 duration_ns=250000000
//! jprof kept=whole count=40 event=wall
//! jprof note="the JDK recorded a wait for a lock only if it took 10ms or more"
//! jprof application=com.shop basis=found
//! jprof service=checkout pid=42
//! ```

use std::{borrow::Cow, collections::BTreeMap};

use jprof_common::record::Outcome;
use jprof_model::{
    Pid,
    application::{Application, Basis},
    events::Event,
    loss::{Loss, LossKind, Losses},
    samples::{Batch, Services},
};
use percent_encoding::{
    AsciiSet, CONTROLS, PercentEncode, percent_decode_str, utf8_percent_encode,
};

use crate::profile::{Notes, Profile};

const PREFIX: &str = "jprof ";
const MAX_LINE_BYTES: usize = 8 << 10;
/// A space separates fields, and a semicolon would separate frames in collapsed stacks.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b';');
/// A note keeps its spaces, so that a person can read it, and has quotes around it instead.
const ESCAPED_IN_NOTES: &AsciiSet = &CONTROLS.add(b'"').add(b'%').add(b';');

/// Returns the remarks for the profiles of one recording, each of which has a different event.
pub fn lines<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Vec<String> {
    let mut lines = Vec::new();
    let mut application = Application::default();
    let mut services = Services::default();
    let mut notes = Notes::default();
    for (number, profile) in profiles.into_iter().enumerate() {
        // Every profile has the losses whose event is unknown, so only the first writes them.
        for loss in profile.losses.iter().filter(|loss| loss.event.is_some() || number == 0) {
            let Loss { range, event, samples, kind } = loss;
            let event = event.map(|it| format!(" event={}", it.name)).unwrap_or_default();
            lines.push(format!(
                "{PREFIX}lost={} count={samples}{event} start_ns={} duration_ns={}",
                kind.name(),
                range.start,
                range.end.saturating_sub(range.start)
            ));
        }
        // A reader needs the number of samples that were kept to judge a loss. It cannot count them
        // itself, since a filter may have removed some.
        for (outcome, count) in
            profile.quality.outcomes.iter().filter(|_| !profile.losses.is_empty())
        {
            let (outcome, event) = (escaped(outcome.name()), profile.event.name);
            lines.push(format!("{PREFIX}kept={outcome} count={count} event={event}"));
        }
        notes.extend(profile.notes.iter());
        application.merge(&profile.application);
        services.extend(&profile.services);
    }
    for note in notes.iter() {
        lines.push(format!("{PREFIX}note=\"{}\"", utf8_percent_encode(note, ESCAPED_IN_NOTES)));
    }
    for package in application.stored_packages() {
        let basis = application.basis().name();
        lines.push(format!("{PREFIX}application={} basis={basis}", escaped(package)));
    }
    for (pid, name) in services.iter() {
        lines.push(format!("{PREFIX}service={} pid={pid}", escaped(name)));
    }
    lines
}

fn escaped(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, ESCAPED)
}

/// The remarks that have been read from a file.
#[derive(Default)]
pub struct Remarks {
    losses: Losses,
    kept: BTreeMap<(Event, Outcome), u64>,
    notes: Notes,
    application: Application,
    services: Services,
}

impl Remarks {
    /// Reads one line. It is ignored if it is not a remark, or if only a later release knows its
    /// kind.
    pub fn read(&mut self, line: &str) {
        let fields = line.strip_prefix(PREFIX).filter(|_| line.len() <= MAX_LINE_BYTES);
        fields.and_then(|fields| self.read_fields(fields));
    }

    fn read_fields(&mut self, fields: &str) -> Option<()> {
        let field = |key: &str| -> Option<Cow<'_, str>> {
            let value = fields.split(' ').find_map(|it| it.strip_prefix(key)?.strip_prefix('='));
            Some(percent_decode_str(value?).decode_utf8_lossy())
        };
        let number = |key| field(key)?.parse::<u64>().ok();
        let key = fields.split('=').next()?;
        let value = field(key)?;
        match key {
            "lost" => {
                let start = number("start_ns")?;
                let event = match field("event") {
                    Some(name) => Some(Event::stored(&name)?),
                    None => None,
                };
                self.losses.extend([&Loss {
                    range: start..start.saturating_add(number("duration_ns")?),
                    event,
                    samples: number("count")?,
                    kind: LossKind::named(&value)?,
                }]);
            }
            "kept" => {
                let outcome = Outcome::ALL.into_iter().find(|it| it.name() == value)?;
                self.kept.insert((Event::stored(&field("event")?)?, outcome), number("count")?);
            }
            "note" => {
                let text = percent_decode_str(fields.split('"').nth(1)?).decode_utf8_lossy();
                self.notes.extend([&text.into_owned()]);
            }
            "application" => {
                let basis = Basis::named(&field("basis")?)?;
                self.application.merge(&Application::new(basis, [&*value]));
            }
            "service" => self.services.insert(Pid(number("pid")?.try_into().ok()?), &value),
            _ => {}
        }
        Some(())
    }

    /// Copies into a batch the remarks that concern its events.
    pub fn apply(&self, batch: &mut Batch) {
        let is_concerned = |loss: &&Loss| batch.events.keys().any(|event| loss.concerns(*event));
        batch.losses.extend(self.losses.iter().filter(is_concerned).cloned());
        for ((event, outcome), count) in &self.kept {
            if let Some(sampling) = batch.events.get_mut(event) {
                sampling.quality.outcomes.insert(*outcome, *count);
            }
        }
        batch.notes.extend(self.notes.iter().cloned());
        batch.application.merge(&self.application);
        batch.services.extend(&self.services);
    }

    /// Forgets the counts of lost and kept samples. If a file is delivered in several batches, only
    /// the first may have them, or they would be counted more than once.
    pub fn forget_counts(&mut self) {
        (self.losses, self.kept) = (Losses::default(), BTreeMap::new());
    }
}
