//! What recording a running JVM and launching one share.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};

use anyhow::{Context, Result};
use jprof_capture::{
    hotspot::{Attached, context::Wanted},
    record::recorder::{Plan, Recorder, Round},
    target::process::{Process, spawn_helper},
    unwind::symbolize::KernelNames,
};
use jprof_model::{
    Pid,
    application::Application,
    samples::{Batch, Services},
};

use super::{pipeline::Pipeline, say};
use crate::{
    agent::{Service, main_class_of_jar},
    cli::{DEFAULT_FREQUENCY, EventChoices, RecordArguments, unused_rates},
    output::Stream,
};

/// Checks the outputs, which is best done before anything else.
pub fn pipeline(arguments: &RecordArguments) -> Result<Pipeline> {
    let (outputs, events) = (arguments.outputs.open()?, Vec::from_iter(arguments.events.all()));
    outputs.iter().try_for_each(|output| output.check_events(&events))?;
    let criteria = arguments.patterns.criteria();
    // A mistyped pattern should not show only once the recording is over.
    criteria.syntax_errors().iter().for_each(|error| say(format_args!("jprof: {error}")));
    Ok(Pipeline::new(criteria, outputs, Stream::live)?)
}

/// What the outputs say of one JVM, which only its live process can tell.
pub struct Identity {
    process: Pid,
    service: String,
    application: Application,
}

impl Identity {
    pub fn of(process: &Process, attached: &Attached) -> Self {
        let main_class = main_class_of_jar(process).unwrap_or_default();
        Self {
            process: process.pid(),
            service: Service::of(process, attached).name,
            application: Application::of_program(&main_class),
        }
    }
}

/// Rounds are finished and written on another thread, so that no sample waits for that.
pub struct Recording {
    pub recorder: Recorder,
    /// Takes that of each JVM, before its first round ends.
    pub identities: Sender<Identity>,
    rounds: SyncSender<Round>,
    finished: Receiver<Pipeline>,
}

impl Recording {
    pub fn new(arguments: &RecordArguments, mut pipeline: Pipeline) -> Result<Self> {
        let frequency = arguments.frequency.unwrap_or(DEFAULT_FREQUENCY);
        let context = Wanted { spans: true, keys: arguments.context.keys() };
        let (interval, is_stored) = (arguments.alloc_interval, pipeline.stores_batches());
        let plan = arguments.events.plan(frequency, interval, is_stored, context);
        // A command can start any number.
        let jvms = Some(arguments.pids.len() as u32).filter(|count| *count != 0);
        let mut recorder = Recorder::new(Plan { jvms, ..plan })?;
        recorder.notices.add_once(unused_rates(
            arguments.frequency,
            arguments.alloc_interval,
            &arguments.events,
        ));
        let ((rounds, waiting), (done, finished)) = (sync_channel::<Round>(1), sync_channel(1));
        let (identities, identified) = channel::<Identity>();
        spawn_helper("writer", move || {
            let mut kernel = KernelNames::default();
            let (mut services, mut application) = (Services::default(), Application::default());
            for round in waiting {
                for identity in identified.try_iter() {
                    services.insert(identity.process, &identity.service);
                    application.merge(&identity.application);
                }
                for (_, batch) in round.never_empty().into_batches(&mut kernel) {
                    let (services, application) = (services.clone(), application.clone());
                    pipeline.add(Batch { services, application, ..batch });
                }
            }
            let _ = done.send(pipeline);
        })?;
        Ok(Self { recorder, identities, rounds, finished })
    }

    pub fn pass_on_if_due(&mut self) {
        if self.recorder.is_round_due() {
            // If the other thread has failed, `stop` says so.
            let _ = self.rounds.send(self.recorder.end_round());
        }
    }

    pub fn stop(self) -> Result<Pipeline> {
        let Self { mut recorder, rounds, finished, .. } = self;
        let last = recorder.stop();
        recorder.notices.take().iter().for_each(|notice| say(format_args!("jprof: {notice}")));
        log::info!("{} samples were walked again in userspace", recorder.counts().walked_again);
        // Its caches go before the symbol tables come.
        drop(recorder);
        let _ = rounds.send(last);
        drop(rounds);
        finished.recv().context("the samples could not be written; report this")
    }
}
