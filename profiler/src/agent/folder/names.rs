//! The names of the agent's files, such as `jprof-20261225T101500.000Z-checkout.wall.pb.gz`.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use jiff::Timestamp;
use jprof_report::formats::Format;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA256, digest};

pub const PREFIX: &str = "jprof-";
/// The length of a time such as `20261225T101500.000Z`.
const TIME_CHARACTERS: usize = 20;
/// A service's name of this length, with the time and the longest ending, fits in the 255 bytes of a file's name.
const MAX_SERVICE_BYTES: usize = 120;
const HASH_BYTES: usize = 8;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');

/// Returns a path that no file has yet. The replicas of one service have files with the same start,
/// so all but the first get a number, as in `checkout~2`.
pub fn unused(folder: &Path, service: &str, start: SystemTime, ending: &str) -> PathBuf {
    let time = Timestamp::try_from(start).unwrap_or_default().strftime("%Y%m%dT%H%M%S%.3fZ");
    let service = escaped(service);
    let mut path = folder.join(format!("{PREFIX}{time}-{service}{ending}"));
    for copy in 2.. {
        if path.symlink_metadata().is_err() {
            break;
        }
        path.set_file_name(format!("{PREFIX}{time}-{service}~{copy}{ending}"));
    }
    path
}

/// Returns a form of the service's name that is safe in a path, and that no other service has. A long
/// name is cut short, and ends in a hash of the whole.
fn escaped(service: &str) -> String {
    let escaped = utf8_percent_encode(service, ESCAPED).to_string();
    if escaped.len() <= MAX_SERVICE_BYTES {
        return escaped;
    }
    let hash = hex::encode(&digest(&SHA256, service.as_bytes()).as_ref()[..HASH_BYTES]);
    format!("{}+{hash}", &escaped[..MAX_SERVICE_BYTES - hash.len() - 1])
}

/// Returns whether this is the name of a file that an agent has written.
pub fn is_own(name: &str) -> bool {
    let has_ending = Format::FOR_AGENT.iter().any(|format| name.ends_with(format.endings[0]));
    let time =
        name.strip_prefix(PREFIX).filter(|_| has_ending).and_then(|it| it.get(..TIME_CHARACTERS));
    time.is_some_and(|time| {
        time.replace(|it: char| it.is_ascii_digit(), "0") == "00000000T000000.000Z"
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_time_in_a_name_is_in_utc_and_rounded_down_to_milliseconds() {
        let folder = tempfile::tempdir().unwrap();
        let start = SystemTime::UNIX_EPOCH + Duration::new(1_798_761_599, 999_999_999);
        let name = "jprof-20261231T235959.999Z-shop.jfr";
        assert_eq!(unused(folder.path(), "shop", start, ".jfr"), folder.path().join(name));
    }

    #[test]
    fn only_a_name_with_the_prefix_a_time_and_an_ending_of_the_agent_is_its_own() {
        assert!(is_own("jprof-20261231T235959.999Z-shop~2.wall.pb.gz"));
        for name in [
            "jprof-20261231T235959.999Z-shop.html",
            "copy-jprof-20261231T235959.999Z-shop.jfr",
            "jprof-before-the-change-of-the-pool.jfr",
        ] {
            assert!(!is_own(name), "{name}");
        }
    }

    #[test]
    fn different_services_get_different_names() {
        let names = ["com.shop.Main", "a_b", "a/b", "a%2Fb", "a~2", "größe"].map(escaped);
        assert_eq!(names, ["com.shop.Main", "a_b", "a%2Fb", "a%252Fb", "a%7E2", "gr%C3%B6%C3%9Fe"]);
        let [first, second] = ["1", "2"].map(|end| escaped(&("€".repeat(600) + end)));
        assert_ne!(first, second);
        assert_eq!(first.len(), MAX_SERVICE_BYTES);
    }
}
