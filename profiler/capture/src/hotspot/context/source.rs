//! The interface between jprof and a library that knows which request a thread is working for.

use super::{recipe::Writer, view::Collecting};

/// A library whose objects tell which request a thread is working for.
///
/// For each JVM, jprof writes a recipe: a short list of reads that the BPF program follows at each
/// sample, from the thread to its request. A source adds the steps that lead to its library's data.
/// It sees the JVM only through [`Writer::jvm`], and keeps no state: the whole recipe is written
/// again whenever a class that some source needs has been loaded.
pub trait Source {
    /// The part of a request that this source supplies.
    fn subject(&self) -> Subject;

    /// The library's name, as users see it.
    fn library(&self) -> &'static str;

    /// What the source tells of a request, in words that `doctor` prints after "which gives".
    fn gives(&self) -> &'static str;

    /// Whether [`Source::write`] looks up this class by name. The name has slashes between its
    /// packages. jprof asks this only about classes that extend `Object` directly. To reach any
    /// other class, name its topmost ancestor here, and search that one's subclasses in `write`.
    fn needs_class(&self, name: &str) -> bool;

    /// Adds this source's steps to the recipe, and reports what it has found in the JVM. Unless the
    /// finding is [`Finding::Readable`], it must add no step. `keys` are the keys of the logging
    /// context that the user has named. It fails if a garbage collection kept it from reading the
    /// heap.
    fn write(&self, writer: &mut Writer<'_>, keys: &[String]) -> Result<Finding, Collecting>;
}

/// A part of a request that the user can turn on, and that `doctor` reports on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The method, route, call number and start that a server has for the request.
    Routes,
    /// The ids, name and times of the request's span.
    Spans,
    /// The values of the named keys in the logging context (MDC).
    LoggingContext,
}

/// One source, and what it has found in a JVM.
pub struct SourceStatus {
    pub subject: Subject,
    pub library: &'static str,
    pub gives: &'static str,
    pub finding: Finding,
}

/// What a source has found in a JVM. The variants are in order of how much they offer.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    /// The JVM has not loaded the library, or the library passes its calls on to another one.
    #[default]
    Absent,
    /// The library is loaded, but has not been used yet.
    NotReady,
    /// The library is in use, but cannot be read. The text gives the reason and the fix.
    Unreadable(String),
    Readable {
        /// The library's name, as users see it.
        source: &'static str,
        /// Why some requests may be missed all the same, and the fix.
        doubt: Option<String>,
    },
}

impl Finding {
    /// The finding for a release of `library` that lacks a class or a field which the source needs.
    pub(super) fn unknown_release(library: &str) -> Self {
        Self::Unreadable(format!(
            "this release of {library} has other fields than jprof knows; report this, with its version"
        ))
    }
}
