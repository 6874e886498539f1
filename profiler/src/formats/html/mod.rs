//! An interactive flame graph in one offline file.

mod read;
mod write;

use serde::{Deserialize, Serialize};

use super::{Format, Writer};

pub static FORMAT: Format = Format {
    name: "html",
    aliases: &[],
    help: "An interactive flame graph in one file",
    endings: &[".html"],
    holds_several_events: true,
    holds_requests: false,
    is_for_people: true,
    writer: Writer::Profiles(write::profiles),
    write_difference: Some(write::difference),
    recognises: |head| {
        head.starts_with(b"<!doctype html>")
            && String::from_utf8_lossy(head).contains("<title>jprof")
    },
    start: None,
    read: read::read,
};

/// What `profile.js` reads, for one event. It is gzipped and then in base64, in which no name can
/// be taken for markup. The page has a line of that for each event, after its name and a colon.
#[derive(Serialize, Deserialize)]
struct Data {
    heading: String,
    quality: String,
    unit: String,
    names: Vec<String>,
    files: Vec<String>,
    threads: Vec<String>,
    /// The index of a name, that of a file, a line and a kind.
    frames: Vec<(usize, usize, u32, String)>,
    /// For each stack: its thread, its amount in the unit, how many frames from the root it shares
    /// with the one before, how many more it has, and those.
    stacks: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    difference: Option<Difference>,
}

/// The amounts in `stacks` are zero then.
#[derive(Serialize, Deserialize)]
struct Difference {
    /// For each stack: its amounts before and after, and the variance of their difference.
    stacks: Vec<[f32; 3]>,
    /// The standard errors within which a change is noise.
    noise: f64,
}
