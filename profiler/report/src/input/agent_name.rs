//! Reads the service from the name of a file that the agent wrote. That spares opening the files of
//! other services, and earlier releases stored the service nowhere else.

use std::path::Path;

use jprof_model::{Pid, samples::Batch};
use percent_encoding::percent_decode_str;

use crate::formats::Format;

/// The part of a name that comes before the service, with a zero for each digit.
const START: &str = "jprof-00000000T000000.000Z-";
/// The agent cuts a long service's name short in a file's name, but leaves at least this much.
const MIN_SHORTENED_BYTES: usize = 100;

/// If the batch names no service, gives it the service from a file name such as
/// `jprof-20261225T101500.000Z-checkout~2.wall.pb.gz`.
pub fn add_service(path: &Path, batch: &mut Batch) {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let Some(service) = service(name, batch).filter(|_| batch.services.iter().next().is_none())
    else {
        return;
    };
    let sampled = batch.table.threads.iter().map(|thread| thread.process);
    let mut processes = Vec::from_iter(sampled.chain(batch.programs.keys().copied()));
    processes.extend(processes.is_empty().then_some(Pid(0)));
    processes.into_iter().for_each(|process| batch.services.insert(process, service));
}

/// Returns the part of an agent's file name that lies between the time and the format's ending.
pub fn stem(name: &str) -> Option<&str> {
    let (start, rest) = name.split_at_checked(START.len())?;
    if start.replace(|it: char| it.is_ascii_digit(), "0") != START {
        return None;
    }
    let mut endings = Format::FOR_AGENT.iter().map(|format| format.endings[0]);
    endings.find_map(|ending| rest.strip_suffix(ending))
}

/// Whether a file with this [`stem`] can be of `service`. Releases have written a service's
/// punctuation in different ways, so only letters and digits are compared.
pub fn may_be_of(stem: &str, service: &str) -> bool {
    let plain = |text: &str| text.replace(|it: char| !it.is_ascii_alphanumeric(), "");
    let without_event = stem.rsplit_once('.').map_or(stem, |it| it.0);
    let is_same = |stem: &str| {
        let name = stem.split('~').next().unwrap_or_default();
        let name = plain(&percent_decode_str(name).decode_utf8_lossy());
        name == plain(service)
    };
    stem.len() >= MIN_SHORTENED_BYTES || is_same(stem) || is_same(without_event)
}

fn service<'a>(name: &'a str, batch: &Batch) -> Option<&'a str> {
    let stem = stem(name)?;
    let without_event =
        batch.events.keys().find_map(|event| stem.strip_suffix(event.name)?.strip_suffix('.'));
    without_event.unwrap_or(stem).split('~').next()
}

#[cfg(test)]
mod tests {
    use jprof_model::{events::Event, examples::empty};

    use super::*;

    #[test]
    fn a_service_is_read_only_from_a_name_that_the_agent_gave() {
        let found = |name| service(name, &empty(&[Event::WALL]));
        assert_eq!(found("jprof-20261225T101500.000Z-a.Main~2.wall.pb.gz"), Some("a.Main"));
        assert_eq!(found("jprof-20261225T101500.000Z-shop-eu.jfr"), Some("shop-eu"));
        assert_eq!(found("jprof-before-the-change-of-the-pool.jfr"), None);
    }
}
