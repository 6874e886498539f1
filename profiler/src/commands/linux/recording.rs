//! The recorder and the pipeline of a recording, whether it attaches to JVMs or launches a command.

use std::sync::{
    Arc,
    mpsc::{Receiver, Sender, SyncSender, channel, sync_channel},
};

use anyhow::{Context, Result};
use jprof_capture::{
    hotspot::{Attached, context::Wanted},
    record::recorder::{Plan, Recorder, Round},
    target::process::{Process, spawn_helper},
};
use jprof_model::{Pid, application::Application, samples::Services};
use jprof_report::{explain::Selection, filter::Filter};

use super::{priority::WriterPriority, results::Results, say};
use crate::{
    agent::{Service, main_class_of_jar},
    cli::{DEFAULT_FREQUENCY, EventChoices, RecordArguments, plan, unused_rates},
    output::Stream,
    pipeline::{EndedRound, Ending, Pipeline},
};

/// Opens and checks the outputs. Call this early, so that a bad path is refused before any JVM is touched.
pub fn pipeline(arguments: &RecordArguments) -> Result<Pipeline<Results>> {
    let outputs = arguments.outputs.open()?;
    let events = Vec::from_iter(arguments.events.all());
    outputs.iter().try_for_each(|output| output.check_events(&events))?;
    let criteria = arguments.patterns.criteria();
    // The user should learn of a mistyped pattern before the recording, and not after it.
    criteria.syntax_errors().iter().for_each(|error| say(format_args!("jprof: {error}")));
    let selection = Selection { routes: criteria.routes.clone(), ..Selection::default() };
    let results = Results::new(&criteria, &selection, outputs, Stream::live)?;
    Ok(Pipeline::new(Some(Filter::new(criteria)), results))
}

/// The service and the application of one JVM. They can be read only while its process runs.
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

/// A recording in progress. Its pipeline runs on another thread, so that no sample waits for a disk.
pub struct Recording {
    pub recorder: Recorder,
    /// The identity of each JVM must be sent here before that JVM's first round ends.
    pub identities: Sender<Identity>,
    rounds: SyncSender<EndedRound>,
    finished: Receiver<Pipeline<Results>>,
    priority: Arc<WriterPriority>,
}

impl Recording {
    pub fn new(arguments: &RecordArguments, mut pipeline: Pipeline<Results>) -> Result<Self> {
        let frequency = arguments.frequency.unwrap_or(DEFAULT_FREQUENCY);
        let context = Wanted { spans: true, parents: false, keys: arguments.context.keys() };
        let is_stored = pipeline.destination.stores_batches();
        let plan = plan(&arguments.events, frequency, arguments.alloc_interval, is_stored, context);
        // A launched command gives no pids, and can start any number of JVMs.
        let jvms = Some(arguments.pids.len() as u32).filter(|count| *count != 0);
        let mut recorder = Recorder::new(Plan { jvms, ..plan })?;
        recorder.notices.add_once(unused_rates(
            arguments.frequency,
            arguments.alloc_interval,
            &arguments.events,
        ));
        let (rounds, ended_rounds) = sync_channel(1);
        let (done, finished) = sync_channel(1);
        let (identities, new_identities) = channel::<Identity>();
        let priority = Arc::new(WriterPriority::default());
        let own_priority = priority.clone();
        spawn_helper("writer", move || {
            let mut services = Services::default();
            let mut application = Application::default();
            pipeline.run(ended_rounds, |_, batch| {
                // The round's symbols have been read by now. Those reads have deadlines, and must not be slowed.
                own_priority.lower();
                for identity in new_identities.try_iter() {
                    services.insert(identity.process, &identity.service);
                    application.merge(&identity.application);
                }
                batch.services = services.clone();
                batch.application = application.clone();
            });
            let _ = done.send(pipeline);
        })?;
        Ok(Self { recorder, identities, rounds, finished, priority })
    }

    pub fn pass_on_if_due(&mut self) {
        self.priority.restore_if_due();
        if self.recorder.is_round_due() {
            send(&self.rounds, self.recorder.end_round());
        }
    }

    pub fn stop(self) -> Result<Pipeline<Results>> {
        let Self { mut recorder, rounds, finished, priority, .. } = self;
        priority.end();
        let last = recorder.stop();
        recorder.notices.take().iter().for_each(|notice| say(format_args!("jprof: {notice}")));
        log::info!("{} samples were walked again in userspace", recorder.counts().walked_again);
        // The recorder's caches are freed before the last round loads symbol tables, to lower the peak of memory.
        drop(recorder);
        send(&rounds, last);
        drop(rounds);
        finished.recv().context("the samples could not be written; report this")
    }
}

/// Sending fails only if the pipeline's thread has panicked, which [`Recording::stop`] reports.
fn send(rounds: &SyncSender<EndedRound>, round: Round) {
    let _ = rounds.send(EndedRound { round: round.never_empty(), ending: Ending::Round });
}
