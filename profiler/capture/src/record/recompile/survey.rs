//! Takes a short profile of a JVM, before and after its code is discarded.

use std::{
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use jprof_model::{
    events::Event,
    frames::{Kind, Line},
    samples::{Batch, Labels},
};

use crate::{
    bpf::Effort,
    hotspot::{self, context::Wanted, recompile::HotCode},
    record::recorder::{Plan, Recorder},
    target::process::Process,
    unwind::symbolize::SymbolCache,
};

const FREQUENCY: u32 = 499;
const SURVEY_TIME: Duration = Duration::from_secs(1);
/// Compilation has settled once it takes no more than this much CPU time in one survey.
const SETTLED: Duration = Duration::from_millis(50);
const SETTLING_LIMIT: Duration = Duration::from_secs(60);
/// Code with nothing between its safepoints looks the same with and without the flag, so up to this
/// much of the samples can seem to be in old code when none are.
const MAX_OLD_PERCENT: u64 = 2;

#[derive(Default)]
pub struct Survey {
    pub samples: u64,
    /// The number of samples in code that was compiled without `DebugNonSafepoints`.
    pub approximate: u64,
    /// The CPU time of the compiler's threads.
    compiling: Duration,
    pub hot_code: HotCode,
}

impl Survey {
    fn add(&mut self, batch: &Batch) {
        self.samples += batch.samples.len() as u64;
        self.approximate += batch.events.values().map(|it| it.quality.approximate).sum::<u64>();
        let table = &batch.table;
        for sample in &batch.samples {
            let thread = &table.threads[sample.thread as usize].name;
            if thread.contains("CompilerThre") {
                self.compiling += Duration::from_nanos(sample.weight);
            }
            let locations = table.stacks[sample.stack as usize].iter();
            let mut frames = locations.map(|it| &table.locations[*it as usize].lines);
            let top = frames.find(|lines| lines.iter().any(|line| line.kind.is_java()));
            let is_compiled = |line: &Line| matches!(line.kind, Kind::C1 | Kind::C2);
            if let Some(lines) = top.filter(|lines| lines.iter().any(is_compiled)) {
                let methods = lines.iter().rev().map(|line| line.function.name.clone());
                *self.hot_code.tops.entry(methods.collect()).or_default() += 1;
            }
        }
    }

    /// Returns whether much of the running code was compiled without `DebugNonSafepoints`.
    pub fn has_old_code(&self) -> bool {
        self.approximate * 100 > self.samples * MAX_OLD_PERCENT
    }

    pub fn has_settled(&self) -> bool {
        self.compiling <= SETTLED
    }
}

/// Takes surveys with a recorder of its own, since the user's recording may have other events.
pub struct Surveyor {
    recorder: Recorder,
    symbols: SymbolCache,
}

impl Surveyor {
    pub fn start(process: &Arc<Process>) -> Result<Self> {
        let mut recorder = Recorder::new(Plan {
            events: [Event::CPU].into(),
            optional: [].into(),
            effort: Effort::DETAILED,
            frequency: FREQUENCY,
            interval: None,
            is_stored: false,
            is_explained: false,
            ends_early_after: None,
            context: Wanted::default(),
            jvms: Some(1),
        })?;
        recorder.add(process.clone(), hotspot::attach_now(process)?.jvm, Labels::new())?;
        recorder.start()?;
        Ok(Self { recorder, symbols: SymbolCache::default() })
    }

    pub fn survey_when_settled(&mut self, stop: &impl AsFd) -> Result<Survey> {
        let began = Instant::now();
        loop {
            let survey = self.survey(stop)?;
            if survey.has_settled() || began.elapsed() >= SETTLING_LIMIT {
                return Ok(survey);
            }
        }
    }

    pub fn survey(&mut self, stop: &impl AsFd) -> Result<Survey> {
        // The samples that have gathered since the last survey are from before this one, and are
        // dropped.
        self.recorder.end_round();
        let began = Instant::now();
        while let Some(left) = SURVEY_TIME.checked_sub(began.elapsed()) {
            ensure!(!self.recorder.wait(stop, left), "jprof was asked to stop");
        }
        let batches = self.recorder.end_round().into_batches(&mut self.symbols);
        ensure!(self.recorder.jvm_count() > 0, "it has ended");
        let mut survey = Survey::default();
        survey.hot_code.nmethods = self.recorder.sampled_nmethods();
        batches.iter().for_each(|(_, batch)| survey.add(batch));
        Ok(survey)
    }
}
