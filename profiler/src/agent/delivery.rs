//! Turns each window into profiles, for the folder and for the queue.

use std::{
    cell::OnceCell,
    collections::HashMap,
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant, SystemTime},
};

use super::{Labels, SERVICE_NAME, directory::Directory, metrics::Metrics, queue::Queue};
use crate::{
    output::push_requests,
    profile::{Event, Profile},
    symbolize::{NativeNames, ProfileBuilder},
};

/// Modules come and go, though rarely.
const KERNEL_SYMBOLS_LIFE: Duration = Duration::from_mins(5);

pub struct Window {
    pub start: SystemTime,
    pub duration: Duration,
    pub period: Duration,
    pub builders: HashMap<(Arc<Labels>, Event), ProfileBuilder>,
}

pub struct Delivery {
    pub directory: Option<Directory>,
    pub queue: Option<Arc<Queue>>,
    pub thread_labels: bool,
    pub metrics: Arc<Metrics>,
}

impl Delivery {
    pub fn run(mut self, windows: Receiver<Window>) {
        let (mut kernel, mut renewed) = (OnceCell::new(), Instant::now());
        for window in windows {
            if renewed.elapsed() > KERNEL_SYMBOLS_LIFE {
                (kernel, renewed) = (OnceCell::new(), Instant::now());
            }
            self.queue.iter().for_each(|queue| queue.report_backlog());
            let names = NativeNames::read(window.builders.values(), &kernel);
            for ((labels, event), builder) in window.builders {
                let profile =
                    builder.finish(&names, event, window.start, window.duration, window.period);
                self.deliver(&labels, &profile);
            }
        }
    }

    fn deliver(&mut self, labels: &Arc<Labels>, profile: &Profile) {
        self.metrics.count(&profile.quality);
        if let Some(queue) = &self.queue {
            push_requests(profile, labels, self.thread_labels)
                .into_iter()
                .for_each(|it| queue.add((labels.clone(), profile.event), it));
        }
        if let Some(directory) = &mut self.directory
            && let Err(error) = directory.write(&labels[SERVICE_NAME], profile)
        {
            self.metrics.file_errors.inc();
            log::warn!("{error}");
        }
    }
}
