//! A folder of pprof files, from which the oldest are deleted.

use std::{collections::VecDeque, fs, path::PathBuf};

use crate::{
    output::{Output, OutputError},
    profile::{Event, Profile},
};

const PREFIX: &str = "jprof-";
const SUFFIX: &str = ".pb.gz";
/// As in `20261225T101500.000Z`.
const TIME_CHARACTERS: usize = 20;
const MAX_NAME_CHARACTERS: usize = 100;

pub struct Directory {
    path: PathBuf,
    limit: u64,
    /// jprof's own files and their sizes, oldest first. No other is ever deleted.
    files: VecDeque<(PathBuf, u64)>,
}

impl Directory {
    pub fn open(path: PathBuf, limit: u64) -> Result<Self, OutputError> {
        let listing = fs::create_dir_all(&path).and_then(|()| fs::read_dir(&path));
        let entries =
            listing.map_err(|error| OutputError::Unwritable(path.clone(), error))?.flatten();
        let own = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_own));
        let mut files: Vec<_> =
            own.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.len()))).collect();
        files.sort_unstable();
        Output::new(path.join(format!("{PREFIX}{SUFFIX}")), None)?.check()?;
        Ok(Self { path, limit, files: files.into() })
    }

    pub fn write(&mut self, service: &str, profile: &Profile) -> Result<(), OutputError> {
        let time =
            humantime::format_rfc3339_millis(profile.start).to_string().replace(['-', ':'], "");
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        let service: String = service
            .chars()
            .take(MAX_NAME_CHARACTERS)
            .map(|it| if is_plain(it) { it } else { '_' })
            .collect();
        let event = match profile.event {
            Event::Cpu => "",
            Event::Wall => ".wall",
            Event::OffCpu => ".off-cpu",
            Event::Alloc => ".alloc",
        };
        // Two services can have names that differ only in what was replaced.
        let mut path = self.path.join(format!("{PREFIX}{time}-{service}{event}{SUFFIX}"));
        for copy in 2.. {
            if !path.exists() {
                break;
            }
            path.set_file_name(format!("{PREFIX}{time}-{service}~{copy}{event}{SUFFIX}"));
        }
        Output::new(path.clone(), None)?.write(profile)?;
        let size = path.metadata().map_or(0, |file| file.len());
        self.files.push_back((path, size));

        let mut total: u64 = self.files.iter().map(|(_, size)| size).sum();
        while total > self.limit && self.files.len() > 1 {
            let Some((oldest, size)) = self.files.pop_front() else { break };
            // Someone may have collected it already.
            let _ = fs::remove_file(oldest);
            total -= size;
        }
        Ok(())
    }
}

fn is_own(name: &str) -> bool {
    let time = name
        .strip_prefix(PREFIX)
        .and_then(|rest| rest.strip_suffix(SUFFIX)?.get(..TIME_CHARACTERS));
    time.is_some_and(|time| {
        time.replace(|it: char| it.is_ascii_digit(), "0") == "00000000T000000.000Z"
    })
}
