//! Names the process that had a CPU while one of a JVM's threads was waiting for it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use jprof_common::details::{Details, RIVAL_KERNEL, RIVAL_OTHER_PROCESS, RIVAL_SAME_PROCESS};
use jprof_model::{
    Pid,
    wait_facts::{KERNEL, SAME_JVM, UNNAMED_PROCESS, WaitFacts},
};

/// A pod can opt out at any time, and a process's id can be reused, so answers are kept only this long.
const KEEP_TIME: Duration = Duration::from_secs(4);

/// What may be recorded of a process that is not profiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disclosure {
    Nothing,
    Name,
    /// The text is the pod's `namespace/name`.
    NameAndPod(Arc<str>),
}

pub type DisclosurePolicy = Box<dyn Fn(Pid) -> Disclosure + Send>;

#[derive(Default)]
pub struct Rivals {
    /// Without a policy, each process has its name recorded.
    pub policy: Option<DisclosurePolicy>,
    known: HashMap<Pid, Disclosure>,
    known_since: Option<Instant>,
}

impl Rivals {
    pub fn name(&mut self, details: &Details, into: &mut WaitFacts) {
        let own_name = || {
            let bytes = details.rival_name.split(|it| *it == 0).next().unwrap_or_default();
            Arc::from(String::from_utf8_lossy(bytes))
        };
        into.rival = Some(match details.rival {
            RIVAL_SAME_PROCESS => SAME_JVM.into(),
            RIVAL_KERNEL => KERNEL.into(),
            RIVAL_OTHER_PROCESS => match self.disclosure(Pid(details.rival_id)) {
                // A process can give itself any name, and must not pass for one of the markers.
                Disclosure::Name | Disclosure::NameAndPod(_) if details.rival_name[0] == b'[' => {
                    UNNAMED_PROCESS.into()
                }
                Disclosure::Nothing => UNNAMED_PROCESS.into(),
                Disclosure::Name => own_name(),
                Disclosure::NameAndPod(pod) => {
                    into.rival_pod = Some(pod);
                    own_name()
                }
            },
            _ => return,
        });
    }

    fn disclosure(&mut self, process: Pid) -> Disclosure {
        // A process outside jprof's pid namespace has no id, and is none of its business.
        if process.0 == 0 {
            return Disclosure::Nothing;
        }
        let Some(policy) = &self.policy else { return Disclosure::Name };
        if self.known_since.is_none_or(|it| it.elapsed() > KEEP_TIME) {
            self.known.clear();
            self.known_since = Some(Instant::now());
        }
        self.known.entry(process).or_insert_with(|| policy(process)).clone()
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_process_has_only_what_the_policy_allows() {
        let policy = |process: Pid| match process.0 {
            1 => Disclosure::Name,
            2 => Disclosure::NameAndPod("ops/backup-1".into()),
            _ => Disclosure::Nothing,
        };
        let mut rivals = Rivals { policy: Some(Box::new(policy)), ..Rivals::default() };
        let named = [0, 1, 2, 3].map(|rival_id| {
            let rival_name = *b"gzip\0old name\0\0\0";
            let rival = RIVAL_OTHER_PROCESS;
            let mut facts = WaitFacts::default();
            rivals.name(&Details { rival, rival_id, rival_name, ..Details::zeroed() }, &mut facts);
            format!("{} {}", facts.rival.unwrap(), facts.rival_pod.unwrap_or_default())
        });
        assert_eq!(
            named,
            ["[another process] ", "gzip ", "gzip ops/backup-1", "[another process] "]
        );
    }
}
