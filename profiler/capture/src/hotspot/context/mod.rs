//! Which request a thread is working for, from the libraries that the application already has.
//!
//! This finds their classes and writes a recipe. The kernel follows it at each sample.

mod logging;
mod recipe;
mod tracing;

use std::{sync::Arc, thread::sleep, time::Duration};

use jprof_common::context::{MAX_STEPS_TAKEN, Reader, Recipe, items};
use jprof_model::request::{MAX_TEXT_CHARACTERS, Request, SpanId, TraceId};

use self::recipe::{JDK_CLASSES, Writer, slot};
use crate::{
    hotspot::{ClassWatch, Jvm, Objects},
    unwind::symbolize::decode,
};

/// The first review waits so many times for a collection to end.
const FIRST_ATTEMPTS: u32 = 100;
/// A library that is not ready is tried at so many reviews, and then at one in so many.
const EAGER_REVIEWS: u64 = 50;
const LAZY_REVIEWS: u64 = 20;

/// What is to be read.
#[derive(Clone, Default)]
pub struct Wanted {
    pub spans: bool,
    /// Of the logging context.
    pub keys: Vec<String>,
}

/// What a JVM has of one library. Each text says why some or all is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    #[default]
    Absent,
    /// It is loaded, and has not been used yet.
    NotReady,
    Unreadable(String),
    Readable {
        source: &'static str,
        doubt: Option<String>,
    },
}

/// What is known of one thread's context.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub request: Option<Request>,
    /// Whether there may be more than that.
    pub is_missed: bool,
}

/// For one JVM.
#[derive(Default)]
pub struct Contexts {
    pub spans: Finding,
    logging: [Finding; 2],
    wanted: Wanted,
    keys: Vec<Arc<str>>,
    classes: ClassWatch,
    recipe: Option<Box<Recipe>>,
    has_seen_span: bool,
    has_reviewed: bool,
    /// Whether a collection kept the last review from reading the heap.
    was_interrupted: bool,
    /// Since a wanted class last came.
    quiet_reviews: u64,
}

impl Contexts {
    pub fn new(wanted: Wanted) -> Self {
        Self {
            keys: wanted.keys.iter().map(|key| (**key).into()).collect(),
            wanted,
            ..Self::default()
        }
    }

    /// That of the library which has the most to give.
    pub fn logging(&self) -> &Finding {
        (&self.logging[0]).max(&self.logging[1])
    }

    /// Whether a library may become readable without loading a class.
    pub fn is_pending(&self) -> bool {
        self.was_interrupted
            || self.spans == Finding::NotReady
            || self.logging.contains(&Finding::NotReady)
    }

    /// Looks for new classes. Returns the recipe if it has changed.
    pub fn review(&mut self, jvm: &Jvm) -> Option<&Recipe> {
        let Wanted { spans, keys } = &self.wanted;
        if (!spans && keys.is_empty()) || jvm.layout.heap.thread_object == 0 {
            return None;
        }
        let is_wanted = |class: &str| {
            JDK_CLASSES.contains(&class)
                || (*spans && tracing::is_wanted(class))
                || (!keys.is_empty() && logging::is_wanted(class))
        };
        let is_first = !std::mem::replace(&mut self.has_reviewed, true);
        let has_news = self.classes.catch_up(&Objects::new(jvm), is_wanted);
        self.quiet_reviews =
            if has_news || self.was_interrupted { 0 } else { self.quiet_reviews + 1 };
        let is_due =
            self.quiet_reviews < EAGER_REVIEWS || self.quiet_reviews.is_multiple_of(LAZY_REVIEWS);
        if !(has_news || (self.is_pending() && is_due)) {
            return None;
        }
        let objects = Objects::new(jvm);
        let write = |attempt| {
            sleep(if attempt == 0 { Duration::ZERO } else { Duration::from_millis(2) });
            let mut writer = Writer::new(&objects, &self.classes);
            Some((tracing::write(&mut writer)?, logging::write(&mut writer, keys)?, writer))
        };
        // Later, samples are waiting, and the old recipe still serves.
        let written = (0..if is_first { FIRST_ATTEMPTS } else { 1 }).find_map(write);
        self.was_interrupted = written.is_none();
        let writer;
        (self.spans, self.logging, writer) = written?;
        if writer.is_empty() {
            return None;
        }
        let recipe = writer.finish();
        if jvm.remaps_lazily {
            self.fail("its early ZGC moves objects where jprof cannot follow, so a label could be wrong; use another collector, or JDK 17 or later");
            return None;
        }
        let Some(recipe) = recipe else {
            self.fail("there is too much to read; give fewer or shorter keys to --context");
            return None;
        };
        let is_same = |old: &Recipe| bytemuck::bytes_of(old) == bytemuck::bytes_of(&*recipe);
        (!self.recipe.as_deref().is_some_and(is_same)).then(|| &**self.recipe.insert(recipe))
    }

    /// Gives up all that would have been readable.
    pub fn fail(&mut self, reason: &str) {
        let all = self.logging.iter_mut().chain([&mut self.spans]);
        all.filter(|it| matches!(it, Finding::Readable { .. }))
            .for_each(|it| *it = Finding::Unreadable(reason.into()));
        self.recipe = None;
    }

    /// For a thread that the kernel has not sampled. `thread` gives its `java.lang.Thread`.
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

    /// Takes the output of a reader.
    pub fn decode(&mut self, output: &[u8], mut is_missed: bool) -> Context {
        if output.is_empty() {
            return Context { request: None, is_missed };
        }
        let (mut request, mut values) = (Request::default(), Vec::new());
        let (mut method, mut ids) = (String::new(), (None, None));
        for item in items(output) {
            let text = || {
                String::from_iter(
                    decode(item.bytes, item.is_utf16).chars().take(MAX_TEXT_CHARACTERS),
                )
            };
            let time = || item.bytes.try_into().map_or(0, i64::from_le_bytes).max(0) as u64;
            match item.slot {
                slot::TRACE_ID => ids.0 = Some(TraceId::parse(&text())),
                slot::SPAN_ID => ids.1 = SpanId::parse(&text()),
                slot::START => request.start = time(),
                slot::END => request.end = time(),
                slot::METHOD => method = text() + " ",
                slot::NAME => request.name = (std::mem::take(&mut method) + &text()).into(),
                key => {
                    let key = self.keys.get(usize::from(key - slot::FIRST_KEY));
                    let is_new = |key: &&Arc<str>| values.iter().all(|(known, _)| known != *key);
                    values.extend(
                        key.filter(is_new)
                            .filter(|_| !item.bytes.is_empty())
                            .map(|key| (key.clone(), text().into())),
                    );
                }
            }
        }
        match ids {
            (Some(Some(trace)), Some(span)) if trace.is_known() && span.is_known() => {
                (request.trace, request.span, self.has_seen_span) = (trace, span, true);
            }
            // Outside any trace, the ids are zeroes.
            (trace, span) => {
                is_missed |= trace.is_some_and(|trace| trace.and(span).is_none());
                request = Request::default();
            }
        }
        request.context = values.into();
        Context { request: Some(request).filter(|it| *it != Request::default()), is_missed }
    }

    /// What cannot be read, and why.
    pub fn lacks(&self) -> Vec<(&'static str, String)> {
        let spans = match &self.spans {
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
        let lacks = [("spans", spans.map(|it| &**it)), ("logging context", logging)];
        lacks.into_iter().filter_map(|(what, reason)| Some((what, reason?.to_owned()))).collect()
    }
}
