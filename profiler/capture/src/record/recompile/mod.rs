//! `--recompile`: gives a warm JVM code that knows its inlining at every instruction.

mod attach;
mod discard;
mod memory_limit;
mod room;
mod survey;

use std::{
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use jprof_model::{events::Event, samples::Labels, text::share};

use self::survey::Survey;
use crate::{
    hotspot::{self, Attached, Inlining, context::Wanted},
    record::recorder::{Plan, Recorder},
    target::process::Process,
    unwind::symbolize::KernelNames,
};

const FREQUENCY: u32 = 499;
const SURVEY_TIME: Duration = Duration::from_secs(1);
/// Compilation has settled once it takes less than this of a survey's time.
const SETTLED: Duration = Duration::from_millis(50);
const SETTLING_LIMIT: Duration = Duration::from_secs(60);
/// With fewer, the JVM may only be waiting for its load.
const ENOUGH_SAMPLES: u64 = 50;

/// The JVM's flag must be set already. Returns what to tell the user, whether or not its code was
/// replaced. It is an error only if the JVM has ended.
pub fn recompile(process: &Arc<Process>, attached: &Attached, stop: &impl AsFd) -> Result<String> {
    let pid = process.pid();
    if attached.jvm.inlining == Inlining::Everywhere {
        return Ok(format!(
            "process {pid} was started with DebugNonSafepoints, so it needs no recompiling"
        ));
    }
    let outcome = replace_code(process, attached, stop);
    ensure!(
        attached.jvm.pulse().is_alive() && !process.has_exited(),
        "process {pid} ended during --recompile, which may be the cause; look for an OutOfMemoryError or a crash in its output, and for a kill in the kernel's log"
    );
    Ok(match outcome {
        Ok(outcome) => format!("process {pid} {outcome}"),
        Err(error) => format!("process {pid} was not recompiled: {error:#}"),
    })
}

fn replace_code(process: &Arc<Process>, attached: &Attached, stop: &impl AsFd) -> Result<String> {
    let mut surveyor = Surveyor::start(process)?;
    let before = surveyor.survey(stop)?;
    if before.samples >= ENOUGH_SAMPLES && !before.has_old_code() {
        return Ok("runs no old code, so it needs no recompiling".into());
    }
    discard::discard(process, attached, &before, stop)?;
    let began = Instant::now();
    let after = match surveyor.survey_when_settled(stop) {
        Ok(after) => after,
        Err(error) => return Ok(format!("was asked to recompile, but {error}")),
    };
    let [was, is] = [&before, &after].map(|it| share(it.approximate, it.samples));
    let (seconds, shares) = (
        began.elapsed().as_secs(),
        format!("{is} of its samples are still in old code, and {was} were before"),
    );
    Ok(if after.samples < ENOUGH_SAMPLES {
        "is too idle to show whether its code was replaced; see the summary for that".into()
    } else if after.has_old_code() {
        format!(
            "has kept some or all of its code: {shares}. {}; restart it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
            discard::limit(attached)
        )
    } else if after.compiling > SETTLED {
        format!("is still compiling after {seconds} s, which the profile will show: {shares}")
    } else {
        format!("has recompiled in {seconds} s: {shares}")
    })
}

/// Samples on its own, since the recording may have other events.
struct Surveyor {
    recorder: Recorder,
    kernel: KernelNames,
}

impl Surveyor {
    fn start(process: &Arc<Process>) -> Result<Self> {
        let mut recorder = Recorder::new(Plan {
            events: [Event::CPU].into(),
            optional: [].into(),
            frequency: FREQUENCY,
            interval: None,
            is_stored: false,
            context: Wanted::default(),
            jvms: Some(1),
        })?;
        recorder.add(process.clone(), hotspot::attach_now(process)?.jvm, Labels::new())?;
        recorder.start()?;
        Ok(Self { recorder, kernel: KernelNames::default() })
    }

    fn survey_when_settled(&mut self, stop: &impl AsFd) -> Result<Survey> {
        let began = Instant::now();
        loop {
            let survey = self.survey(stop)?;
            if survey.compiling <= SETTLED || began.elapsed() >= SETTLING_LIMIT {
                return Ok(survey);
            }
        }
    }

    fn survey(&mut self, stop: &impl AsFd) -> Result<Survey> {
        // What has waited meanwhile is of another time.
        self.recorder.end_round();
        let began = Instant::now();
        while let Some(left) = SURVEY_TIME.checked_sub(began.elapsed()) {
            ensure!(!self.recorder.wait(stop, left), "jprof was asked to stop");
        }
        let batches = self.recorder.end_round().into_batches(&mut self.kernel);
        ensure!(self.recorder.jvm_count() > 0, "it has ended");
        let mut survey = Survey::of(self.recorder.sampled_nmethods());
        batches.iter().for_each(|(_, batch)| survey.add(batch));
        Ok(survey)
    }
}
