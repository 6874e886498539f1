//! The page: one HTML file in which a recording is explored, with no network.
//!
//! `gather` collects the samples, `requests` words the explanations, `data` defines what is embedded, and `write` joins the data with
//! the scripts and styles in `assets/`. `read` takes the totals back out of a stored page.

mod data;
mod difference;
mod gather;
mod owners;
#[cfg(test)]
mod parity;
mod read;
mod read_legacy;
mod requests;
mod rows;
mod tables;
#[cfg(test)]
mod tests;
mod tree;
mod write;

use crate::formats::{Format, Writer};

pub static FORMAT: Format = Format {
    name: "html",
    aliases: &[],
    help: "One page with flame graphs, a timeline and the slowest requests",
    endings: &[".html"],
    holds_several_events: true,
    holds_requests: true,
    is_for_people: true,
    writer: Writer::Gathered(|it| Box::new(gather::Page::new(it, gather::MAX_ROWS))),
    write_difference: Some(difference::write),
    recognises: |head| {
        head.starts_with(b"<!doctype html>")
            && String::from_utf8_lossy(head).contains("<title>jprof")
    },
    start: None,
    read: read::read,
};
