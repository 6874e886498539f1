//! Tells which request a thread is working for, from libraries that the application already has.
//!
//! Each library is a [`Source`]. It finds its classes and fields in the JVM, and adds steps to a
//! recipe that leads from a thread's object to the request. The kernel follows the recipe at each
//! sample, and userspace follows it for the threads that it walks itself.

mod jdk;
mod maps;
mod output;
mod recipe;
mod service_name;
mod source;
mod sources;
#[cfg(test)]
mod tests;
mod view;

use std::{sync::Arc, thread::sleep, time::Duration};

use jprof_common::context::{MAX_STEPS_TAKEN, Reader, Recipe};
use jprof_model::request::has_pattern;

use self::{
    jdk::{JDK_CLASSES, string_array_class},
    recipe::Writer,
    service_name::ServiceName,
    source::Source,
    sources::SOURCES,
    view::{Collecting, JvmView},
};
pub use self::{
    output::{Context, Origin},
    source::{Finding, SourceStatus, Subject},
    sources::QUARKUS_ROUTE_KEYS,
};
use crate::hotspot::{Jvm, classes::ClassWatch, in_flight::is_marker_class, objects::Objects};

/// How often the first review tries to write the recipe while collections get in its way.
const FIRST_REVIEW_ATTEMPTS: u32 = 100;
const RETRY_INTERVAL: Duration = Duration::from_millis(2);
/// A library that is not ready is tried again at each of this many reviews.
const EAGER_REVIEWS: u64 = 50;
/// After the eager reviews, a library that is not ready is tried at one review in this many.
const LAZY_REVIEW_PERIOD: u64 = 20;

/// The parts of a request that the user wants to have read.
#[derive(Clone, Default)]
pub struct Wanted {
    /// Whether spans and routes are read.
    pub spans: bool,
    /// Whether each span's `Parent` is read too, and the name of the tracer's service.
    pub parents: bool,
    /// The keys of the logging context whose values are read.
    pub keys: Vec<String>,
}

impl Wanted {
    fn includes(&self, source: &dyn Source) -> bool {
        match source.subject() {
            Subject::Routes | Subject::Spans => self.spans,
            Subject::LoggingContext => !self.keys.is_empty(),
        }
    }

    fn sources(&self) -> impl Iterator<Item = &'static dyn Source> {
        SOURCES.iter().copied().filter(|source| self.includes(*source))
    }
}

/// Keeps the recipe for one JVM up to date, and reads contexts with it.
#[derive(Default)]
pub struct Contexts {
    wanted: Wanted,
    origin: Origin,
    /// The wanted keys, in a form that all requests can share.
    keys: Vec<Arc<str>>,
    classes: ClassWatch,
    /// What each wanted source found when the recipe was last written.
    statuses: Vec<SourceStatus>,
    recipe: Option<Box<Recipe>>,
    service_name: ServiceName,
    has_seen_span: bool,
    has_seen_route: bool,
    has_reviewed: bool,
    /// Whether a collection kept the last review from reading the heap.
    was_interrupted: bool,
    /// The number of reviews since a class that some source needs was loaded or unloaded.
    quiet_reviews: u64,
}

impl Contexts {
    pub fn new(wanted: Wanted, origin: Origin) -> Self {
        Self {
            keys: wanted.keys.iter().map(|key| (**key).into()).collect(),
            service_name: ServiceName::new(wanted.parents),
            wanted,
            origin,
            ..Self::default()
        }
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        self.recipe.as_deref()
    }

    /// Returns the `service.name` of the JVM's spans, once a sample has shown it.
    pub fn service_name(&self) -> Option<&str> {
        self.service_name.get()
    }

    pub fn statuses(&self) -> &[SourceStatus] {
        &self.statuses
    }

    /// Whether a review has found the class that marks a server with requests to poll.
    pub fn has_loaded(&self, marker_class: &str) -> bool {
        self.classes.get(marker_class).is_some()
    }

    /// Returns the best finding among the servers.
    pub fn routes(&self) -> &Finding {
        self.best_finding(Subject::Routes)
    }

    /// Returns the best finding among the sources of spans.
    pub fn spans(&self) -> &Finding {
        self.best_finding(Subject::Spans)
    }

    /// Returns the best finding among the logging libraries.
    pub fn logging(&self) -> &Finding {
        self.best_finding(Subject::LoggingContext)
    }

    fn best_finding(&self, subject: Subject) -> &Finding {
        let statuses = self.statuses.iter().filter(|it| it.subject == subject);
        statuses.map(|it| &it.finding).max().unwrap_or(&Finding::Absent)
    }

    /// Whether a library may become readable even if no further class is loaded.
    pub fn is_pending(&self) -> bool {
        self.was_interrupted || self.statuses.iter().any(|it| it.finding == Finding::NotReady)
    }

    /// Looks for newly loaded classes, and returns whether the recipe has changed or is gone.
    pub fn review(&mut self, jvm: &Jvm) -> bool {
        if self.wanted.sources().next().is_none() || jvm.layout.heap.thread_object == 0 {
            return false;
        }
        let is_first = !std::mem::replace(&mut self.has_reviewed, true);
        if !self.needs_new_recipe(jvm) {
            return false;
        }
        let view = JvmView::new(jvm, &self.classes);
        // A later review does not retry, since samples are waiting and the old recipe still serves.
        let attempts = if is_first { FIRST_REVIEW_ATTEMPTS } else { 1 };
        let written = (0..attempts).find_map(|attempt| {
            sleep(if attempt == 0 { Duration::ZERO } else { RETRY_INTERVAL });
            self.write_sources(&view).ok()
        });
        self.was_interrupted = written.is_none();
        let Some((writer, statuses)) = written else { return false };
        let is_empty = writer.is_empty();
        let new = writer.finish().filter(|_| !is_empty);
        self.statuses = statuses;
        let old = std::mem::replace(&mut self.recipe, new);
        if jvm.remaps_lazily {
            self.fail("its early ZGC moves objects where jprof cannot follow, so a label could be wrong; use another collector, or JDK 17 or later");
        } else if self.recipe.is_none() {
            self.fail("there is too much to read; give fewer or shorter keys to --context");
        }
        old.as_deref().map(bytemuck::bytes_of) != self.recipe().map(bytemuck::bytes_of)
    }

    /// Catches up with the JVM's classes, and returns whether the recipe should be written again.
    fn needs_new_recipe(&mut self, jvm: &Jvm) -> bool {
        let is_needed = |class: &str| {
            JDK_CLASSES.contains(&class)
                || (self.wanted.spans && is_marker_class(class))
                || self.wanted.sources().any(|it| it.needs_class(class))
        };
        let have_classes_changed = self.classes.catch_up(&Objects::new(jvm), is_needed);
        self.quiet_reviews =
            if have_classes_changed || self.was_interrupted { 0 } else { self.quiet_reviews + 1 };
        let is_retry_due = self.quiet_reviews < EAGER_REVIEWS
            || self.quiet_reviews.is_multiple_of(LAZY_REVIEW_PERIOD);
        let has_service_name = self.service_name.take_end_of_search();
        have_classes_changed || has_service_name || (self.is_pending() && is_retry_due)
    }

    fn write_sources<'a>(
        &self,
        view: &'a JvmView<'a>,
    ) -> Result<(Writer<'a>, Vec<SourceStatus>), Collecting> {
        let string_array = string_array_class(view);
        let mut writer = Writer::new(view, *string_array.as_ref().unwrap_or(&0));
        writer.wants_parent = self.wanted.parents;
        writer.wants_service_name = self.service_name.is_sought();
        let mut statuses = Vec::new();
        for (source, number) in self.wanted.sources().zip(0..) {
            writer.source = number;
            statuses.push(SourceStatus {
                subject: source.subject(),
                library: source.library(),
                gives: source.gives(),
                finding: source.write(&mut writer, &self.wanted.keys)?,
            });
        }
        // A JVM with nothing to read need not wait for the end of a collection.
        if !writer.is_empty() {
            string_array?;
        }
        Ok((writer, statuses))
    }

    /// Drops the recipe, and marks each readable source as unreadable for this reason.
    pub fn fail(&mut self, reason: &str) {
        for SourceStatus { finding, .. } in &mut self.statuses {
            if matches!(finding, Finding::Readable { .. }) {
                *finding = Finding::Unreadable(reason.into());
            }
        }
        self.recipe = None;
    }

    /// Follows the recipe in userspace, for a thread that the kernel has not sampled. `thread`
    /// returns the thread's `java.lang.Thread`.
    pub fn read(&mut self, jvm: &Jvm, thread: impl Fn(&Objects<'_>) -> Option<u64>) -> Context {
        let Some(recipe) = &self.recipe else { return Context::default() };
        let mut reader: Box<Reader> = bytemuck::zeroed_box();
        let follow = |objects: &Objects<'_>| match thread(objects) {
            Some(object) => {
                reader.begin(object);
                _ = (0..MAX_STEPS_TAKEN).any(|_| reader.step(&objects.memory, &jvm.layout, recipe));
            }
            None => reader.clear(),
        };
        if Objects::between_collections(jvm, follow).is_none() {
            reader.give_up();
        }
        self.decode(reader.output(), reader.has_missed())
    }

    /// Follows the recipe for `thread`, a `java.lang.Thread`, in a view that other reads share. The
    /// caller must discard the result if a collection has begun since it made the view.
    pub fn read_from(&mut self, objects: &Objects<'_>, thread: u64) -> Context {
        let Some(recipe) = &self.recipe else { return Context::default() };
        let mut reader: Box<Reader> = bytemuck::zeroed_box();
        reader.begin(thread);
        _ = (0..MAX_STEPS_TAKEN).any(|_| reader.step(&objects.memory, &objects.jvm.layout, recipe));
        self.decode(reader.output(), reader.has_missed())
    }

    /// Decodes the output of the recipe, whether the kernel or userspace has followed it.
    pub fn decode(&mut self, output: &[u8], is_missed: bool) -> Context {
        let context = Context::decode(output, &self.keys, self.origin, is_missed);
        self.service_name.look_in(output, &context);
        self.has_seen_span |= context.request.as_ref().is_some_and(|it| it.trace.is_known());
        self.has_seen_route |= context.request.as_ref().is_some_and(|it| has_pattern(&it.route));
        context
    }

    /// Returns the name of each wanted subject that cannot be read, with the reason.
    pub fn limitations(&self) -> Vec<(&'static str, String)> {
        let spans = match self.spans() {
            Finding::Unreadable(reason) => Some(reason),
            Finding::Readable { doubt, .. } if !self.has_seen_span => doubt.as_ref(),
            _ => None,
        };
        let logging = match self.logging() {
            _ if self.keys.is_empty() => None,
            Finding::Readable { .. } => None,
            Finding::Unreadable(reason) => Some(&**reason),
            _ => Some("it has not used that of Logback or Log4j 2"),
        };
        let routes = match self.routes() {
            // A tracer can give the routes that no server does.
            _ if self.has_seen_route => None,
            Finding::Unreadable(reason) => Some(&**reason),
            Finding::Readable { doubt, .. } => doubt.as_deref(),
            _ => None,
        };
        let reasons =
            [("routes", routes), ("spans", spans.map(|it| &**it)), ("logging context", logging)];
        reasons.into_iter().filter_map(|(what, reason)| Some((what, reason?.to_owned()))).collect()
    }
}
