//! `jprof list`: the JVMs on this host.

use anyhow::Result;
use jprof_capture::{
    hotspot::{attach_now, has_libjvm},
    target::{
        privileges::how_to_gain,
        process::{
            Process, ProcessError,
            cgroup::Cgroups,
            listing::{all_pids, could_be_jvm, status_number},
            program,
        },
    },
};
use jprof_model::{Pid, text::table};
use nix::unistd::{Uid, User};

use super::{print, say};

/// Container ids are shortened to the length that `docker ps` and `crictl ps` show.
const SHORT_ID_DIGITS: usize = 12;

pub fn run() -> Result<()> {
    let mut rows = vec![["PID", "USER", "JDK", "CONTAINER", "PROGRAM"].map(String::from)];
    let mut denied = Vec::new();
    for pid in all_pids().into_iter().filter(|pid| could_be_jvm(*pid)) {
        match Process::open(pid).and_then(|process| Ok(has_libjvm(&process)?.then_some(process))) {
            Ok(jvm) => rows.extend(jvm.as_ref().map(row)),
            Err(error) => denied.extend(matches!(error, ProcessError::Denied(_)).then_some(pid)),
        }
    }
    print(table(&rows))?;
    if let [first, others @ ..] = &denied[..] {
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let fix = how_to_gain("CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH");
        say(format_args!(
            "jprof: the list may lack a JVM, since jprof is not allowed to read process {first}{more}; {fix}"
        ));
    }
    Ok(())
}

fn row(process: &Process) -> [String; 5] {
    let pid = process.pid();
    let container = Cgroups::of(pid)
        .and_then(|cgroups| Some(cgroups.container_ids().last()?[..SHORT_ID_DIGITS].to_owned()));
    let jdk = attach_now(process).ok().map(|attached| attached.release());
    let jdk = jdk.and_then(|release| Some(release.split(['+', '-']).next()?.to_owned()));
    let program = program(&process.arguments()).map(String::from);
    [Some(pid.to_string()), user(pid), jdk, container, program].map(|it| it.unwrap_or("-".into()))
}

fn user(pid: Pid) -> Option<String> {
    let id = status_number(pid, "Uid")?;
    Some(User::from_uid(Uid::from_raw(id)).ok().flatten().map_or(id.to_string(), |user| user.name))
}
