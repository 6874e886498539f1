//! Turns the output of a recipe into a request, and combines what several sources know of it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jprof_common::context::{Item, items};
use jprof_model::{
    Pid,
    request::{
        ContextValues, Id, MAX_TEXT_CHARACTERS, Parent, Request, SpanId, TraceId, has_pattern,
        precision, route_of,
    },
};

use crate::{
    hotspot::strings::decode_string,
    target::process::{Process, monotonic_shift},
};

/// Each item of a recipe's output has a slot number, which says what the item means. A source can
/// output its items in any order.
pub mod slot {
    /// The trace's id, as a string of hexadecimal digits.
    pub const TRACE_ID: u8 = 0;
    /// The span's id, as a string of hexadecimal digits. A trace can come without one.
    pub const SPAN_ID: u8 = 1;
    /// The upper half of the trace's id, as a number. It is zero unless it is output.
    pub const TRACE_ID_HIGH: u8 = 2;
    /// The lower half of the trace's id, as a number.
    pub const TRACE_ID_LOW: u8 = 3;
    /// The span's id, as a number.
    pub const SPAN_ID_NUMBER: u8 = 4;
    /// The span's name. A span that has none is named after the route that its source outputs.
    pub const NAME: u8 = 5;
    /// When the request began, in nanoseconds since 1970.
    pub const START: u8 = 6;
    /// When the request began, by `System.currentTimeMillis`.
    pub const START_MILLIS: u8 = 7;
    /// When the request began, by `System.nanoTime`.
    pub const START_NANO_TIME: u8 = 8;
    /// When the span ended, in nanoseconds since 1970.
    pub const END: u8 = 9;
    /// The HTTP method.
    pub const METHOD: u8 = 10;
    /// The pattern that the request's path has matched. It must never be the path itself.
    pub const ROUTE: u8 = 11;
    /// A number or a string. All of a source's items in this slot together tell one call from all
    /// others into the JVM.
    pub const CALL: u8 = 12;
    /// How long the span lasted from [`START`], in nanoseconds, or zero until it has ended.
    pub const DURATION: u8 = 13;
    /// The name of the current span, if that is one for an outgoing call.
    pub const CLIENT_SPAN: u8 = 14;
    /// The id of the current span, as a string of hexadecimal digits or as a number.
    pub const CURRENT_SPAN: u8 = 15;
    /// A number whose lowest bit is set if the trace is sampled, as in W3C's trace flags.
    pub const TRACE_FLAGS: u8 = 16;
    /// One moment by the tracer's clock, in nanoseconds since 1970.
    pub const CLOCK_TIME: u8 = 17;
    /// The same moment by `System.nanoTime`.
    pub const CLOCK_NANO_TIME: u8 = 18;
    /// The `service.name` with which the span is exported.
    pub const SERVICE_NAME: u8 = 19;
    /// The value of the first logging key. The other keys have the following slots, in order.
    pub const FIRST_KEY: u8 = 20;
}

/// Makes one JVM's call numbers and times comparable with those of other JVMs.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub pid: u32,
    /// How far a time namespace puts the JVM's monotonic clock ahead of the host's, in nanoseconds.
    pub clock_shift: i64,
}

impl Origin {
    pub fn of(process: &Process) -> Self {
        let Pid(pid) = process.pid();
        Self { pid, clock_shift: monotonic_shift(pid) }
    }

    /// Returns the number of the call that `identity` stands for in this JVM. The JVMs of a service
    /// share a batch, and each counts its calls from zero, so the number depends on the process too.
    /// It is positive even in a format that has only signed numbers.
    pub fn call(self, identity: &[u8]) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.pid, identity).hash(&mut hasher);
        (hasher.finish() >> 1).max(1)
    }

    /// Converts a value of `System.nanoTime` to the host's monotonic clock. Servers use zero or -1
    /// for a time that they have not taken, and the result is then zero.
    pub fn host_time(self, nano_time: i64) -> u64 {
        if nano_time > 0 { nano_time.saturating_sub(self.clock_shift).max(0) as u64 } else { 0 }
    }
}

/// What is known of one thread's context.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub request: Option<Request>,
    /// When the request began on the host's monotonic clock, or zero if no source has told that. It
    /// becomes the request's `start` when the batch's times are moved to the wall clock.
    pub monotonic_start: u64,
    /// The name of the span for the outgoing call that the thread is making.
    pub client_span: Option<Arc<str>>,
    /// Whether the thread may have more context than `request` shows.
    pub is_missed: bool,
}

impl Context {
    /// The context of a thread whose request, if it has one, could not be read.
    pub const MISSED: Self =
        Self { request: None, monotonic_start: 0, client_span: None, is_missed: true };

    /// Decodes the output of a recipe that was written for these logging `keys`.
    pub(super) fn decode(
        output: &[u8],
        keys: &[Arc<str>],
        origin: Origin,
        is_missed: bool,
    ) -> Self {
        let mut context = Self { is_missed, ..Self::default() };
        if output.is_empty() {
            return context;
        }
        let items = Vec::from_iter(items(output));
        let mut request = Request { context: logged_values(&items, keys), ..Request::default() };
        for part in items.chunk_by(|a, b| a.source == b.source).map(Part) {
            let has_trace = match part.ids() {
                Ids::None => false,
                Ids::Known(trace, span) if !request.trace.is_known() => {
                    (request.trace, request.span) = (trace, span);
                    true
                }
                // The rest of this part describes a span that is not the request's.
                ids => {
                    context.is_missed |= ids == Ids::Malformed;
                    continue;
                }
            };
            let route = part.route();
            if has_trace {
                let name = part.text(slot::NAME);
                let name = name.as_deref().or(Some(&*route).filter(|it| has_pattern(it)));
                request.name = name.unwrap_or_default().into();
                request.end = part.end();
                request.parent = part.parent(origin);
                context.client_span = part.text(slot::CLIENT_SPAN).map(Arc::from);
            }
            if precision(&route) > precision(&request.route) {
                request.route = route.into();
            }
            if request.call == 0 {
                request.call = part.call(origin);
            }
            request.start_by(part.time(slot::START));
            request.start_by(part.time(slot::START_MILLIS).saturating_mul(1_000_000));
            if context.monotonic_start == 0 {
                context.monotonic_start = origin.host_time(part.time(slot::START_NANO_TIME) as i64);
            }
        }
        context.request = Some(request).filter(|it| *it != Request::default());
        context
    }
}

/// Returns the name of the tracer's service, if the output of a recipe has it.
pub(super) fn service_name(output: &[u8]) -> Option<String> {
    items(output).find(|it| it.slot == slot::SERVICE_NAME).map(|it| text(&it))
}

fn logged_values(items: &[Item<'_>], keys: &[Arc<str>]) -> ContextValues {
    let mut values = Vec::new();
    for item in items.iter().filter(|it| it.slot >= slot::FIRST_KEY && !it.bytes.is_empty()) {
        if let Some(key) = keys.get(usize::from(item.slot - slot::FIRST_KEY))
            && values.iter().all(|(known, _)| known != key)
        {
            values.push((key.clone(), text(item).into()));
        }
    }
    values.into()
}

#[derive(PartialEq)]
enum Ids {
    /// The source has output no trace id.
    None,
    /// Outside any trace the ids are zeroes, and nothing has been missed.
    Zeroes,
    Malformed,
    Known(TraceId, SpanId),
}

/// The items that one source has output.
struct Part<'a>(&'a [Item<'a>]);

impl Part<'_> {
    fn text(&self, slot: u8) -> Option<String> {
        self.0.iter().find(|it| it.slot == slot).map(text)
    }

    fn number(&self, slot: u8) -> Option<u64> {
        self.0.iter().find(|it| it.slot == slot)?.bytes.try_into().ok().map(u64::from_le_bytes)
    }

    /// Returns zero for a time that is absent or negative.
    fn time(&self, slot: u8) -> u64 {
        (self.number(slot).unwrap_or(0) as i64).max(0) as u64
    }

    fn end(&self) -> u64 {
        match self.time(slot::DURATION) {
            0 => self.time(slot::END),
            duration => self.time(slot::START) + duration,
        }
    }

    fn ids(&self) -> Ids {
        let trace = match (self.text(slot::TRACE_ID), self.number(slot::TRACE_ID_LOW)) {
            (Some(text), _) => TraceId::parse(&text),
            (None, Some(low)) => {
                let high = self.number(slot::TRACE_ID_HIGH).unwrap_or(0);
                Some(Id((u128::from(high) << 64 | u128::from(low)).to_be_bytes()))
            }
            (None, None) => return Ids::None,
        };
        let span = match self.text(slot::SPAN_ID) {
            Some(text) => SpanId::parse(&text),
            None => self.number(slot::SPAN_ID_NUMBER).map(|it| Id(it.to_be_bytes())),
        };
        let has_span = [slot::SPAN_ID, slot::SPAN_ID_NUMBER]
            .iter()
            .any(|slot| self.0.iter().any(|it| it.slot == *slot));
        if let Some(trace) = trace.filter(|it| it.is_known() && !has_span) {
            return Ids::Known(trace, SpanId::default());
        }
        match trace.zip(span) {
            Some((trace, span)) if trace.is_known() && span.is_known() => Ids::Known(trace, span),
            Some(_) => Ids::Zeroes,
            None => Ids::Malformed,
        }
    }

    fn parent(&self, origin: Origin) -> Parent {
        let as_number = self.number(slot::CURRENT_SPAN).map(|it| Id(it.to_be_bytes()));
        let span = as_number.or_else(|| SpanId::parse(&self.text(slot::CURRENT_SPAN)?));
        let clock_origin = match origin.host_time(self.time(slot::CLOCK_NANO_TIME) as i64) {
            0 => 0,
            monotonic => self.time(slot::CLOCK_TIME).saturating_sub(monotonic),
        };
        Parent {
            span: span.unwrap_or_default(),
            is_unsampled: self.number(slot::TRACE_FLAGS).is_some_and(|flags| flags & 1 == 0),
            clock_origin,
        }
    }

    fn route(&self) -> String {
        let [method, pattern] = [slot::METHOD, slot::ROUTE].map(|it| self.text(it));
        route_of(&method.unwrap_or_default(), &pattern.unwrap_or_default())
    }

    fn call(&self, origin: Origin) -> u64 {
        let mut identity = Vec::new();
        for item in self.0.iter().filter(|it| it.slot == slot::CALL) {
            match item.is_utf16 {
                true => identity.extend(text(item).bytes()),
                false => identity.extend(item.bytes),
            }
        }
        if identity.is_empty() { 0 } else { origin.call(&identity) }
    }
}

fn text(item: &Item<'_>) -> String {
    decode_string(item.bytes, item.is_utf16).chars().take(MAX_TEXT_CHARACTERS).collect()
}
