//! Writes each source's recipe for a fake JVM, and follows it with the interpreter that the kernel
//! runs. Each source has a file here, which also builds that library's classes and objects.

mod brave;
mod combining;
mod damage;
mod datadog;
mod jetty;
mod limits;
mod logging;
mod memo;
mod micrometer;
mod opentelemetry;
mod servlet;
mod spring;
mod thread_locals;
mod tomcat;
mod undertow;
mod vertx;

use jprof_common::context::{MAX_STEPS_TAKEN, Reader, action};
use jprof_model::request::Request;

use super::{Context, Contexts, Finding, Origin, Wanted};
use crate::hotspot::{Jvm, fake::FakeJvm};

/// The context of a thread that is known to work for no request.
const NO_CONTEXT: Context =
    Context { request: None, monotonic_start: 0, client_span: None, is_missed: false };
const MISSED: Context = Context::MISSED;

/// Stands in for the recorder and the kernel together.
struct Sampler {
    jvm: Jvm,
    contexts: Contexts,
    /// Like the kernel's reader, this one keeps its memos from one sample to the next.
    reader: Box<Reader>,
    /// Whether the last sample was answered from memos alone.
    used_memo: bool,
}

impl Sampler {
    /// Attaches to a JVM, and writes the recipe for its spans and these logging keys.
    fn new(jvm: &FakeJvm, keys: &[&str]) -> Self {
        let keys = keys.iter().map(|key| key.to_string()).collect();
        Self::wanting(jvm.attach(), Wanted { spans: true, parents: false, keys })
    }

    /// Also reads what the agent needs to send spans of its own.
    fn with_parents(jvm: &FakeJvm) -> Self {
        Self::wanting(jvm.attach(), Wanted { spans: true, parents: true, keys: Vec::new() })
    }

    fn wanting(jvm: Jvm, wanted: Wanted) -> Self {
        let contexts = Contexts::new(wanted, Origin::default());
        let mut sampler = Self { jvm, contexts, reader: bytemuck::zeroed_box(), used_memo: false };
        sampler.review();
        sampler
    }

    /// Returns whether the recipe has changed.
    fn review(&mut self) -> bool {
        self.contexts.review(&self.jvm)
    }

    fn has_recipe(&self) -> bool {
        self.contexts.recipe.is_some()
    }

    /// Reads a thread's context as the kernel does. Userspace, which has no memos, must agree.
    #[track_caller]
    fn sample(&mut self, thread: u64) -> Context {
        let recipe = self.contexts.recipe.as_ref().expect("there is a recipe");
        self.reader.begin(thread);
        let last_step = (0..MAX_STEPS_TAKEN)
            .find(|_| self.reader.step(&self.jvm.memory, &self.jvm.layout, recipe));
        // With no logging keys, a recipe whose memos hold takes one step for each of them.
        let memos = recipe.0.iter().filter(|it| it.action == action::IS_MEMO_STALE).count();
        self.used_memo = last_step == Some(memos as u32) && !self.reader.has_missed();
        let context = self.contexts.decode(self.reader.output(), self.reader.has_missed());
        assert_eq!(self.read(thread), context, "userspace and the kernel disagree");
        context
    }

    /// Reads a thread's context as userspace does.
    fn read(&mut self, thread: u64) -> Context {
        self.contexts.read(&self.jvm, |_| Some(thread))
    }
}

/// The context of a thread whose request was read in full.
fn labelled(request: Request) -> Context {
    Context { request: Some(request), ..NO_CONTEXT }
}

/// A request of which only these values of the logging context are known.
fn logged(values: &[(&str, &str)]) -> Request {
    let context = values.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    Request { context, ..Request::default() }
}

fn readable(source: &'static str) -> Finding {
    Finding::Readable { source, doubt: None }
}

#[track_caller]
fn assert_unreadable(finding: &Finding, fragment: &str) {
    let is_expected = matches!(finding, Finding::Unreadable(reason) if reason.contains(fragment));
    assert!(is_expected, "{finding:?} is not unreadable for a reason with {fragment:?}");
}
