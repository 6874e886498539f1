//! Turns the output of a recipe into a request.

use std::sync::Arc;

use jprof_common::context::{Item, items};
use jprof_model::request::{MAX_TEXT_CHARACTERS, Request, SpanId, TraceId};

use crate::hotspot::strings::decode_string;

/// Each item of a recipe's output has a slot number, which says what the item means.
pub mod slot {
    pub const TRACE_ID: u8 = 0;
    pub const SPAN_ID: u8 = 1;
    pub const START: u8 = 2;
    pub const NAME: u8 = 3;
    /// The HTTP method. It is put in front of the name, and so must be output before the name.
    pub const METHOD: u8 = 4;
    pub const END: u8 = 5;
    /// The value of the first logging key. The other keys have the following slots, in order.
    pub const FIRST_KEY: u8 = 6;
}

/// What is known of one thread's context.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub request: Option<Request>,
    /// Whether the thread may have more context than `request` shows.
    pub is_missed: bool,
}

impl Context {
    /// Decodes the output of a recipe that was written for these logging `keys`.
    pub(super) fn decode(output: &[u8], keys: &[Arc<str>], mut is_missed: bool) -> Self {
        if output.is_empty() {
            return Self { request: None, is_missed };
        }
        let mut request = Request::default();
        let mut values = Vec::new();
        let mut method = String::new();
        // The trace id is `Some(None)` if it was output, but is malformed.
        let mut trace = None;
        let mut span = None;
        for item in items(output) {
            match item.slot {
                slot::TRACE_ID => trace = Some(TraceId::parse(&text(&item))),
                slot::SPAN_ID => span = SpanId::parse(&text(&item)),
                slot::START => request.start = time(&item),
                slot::END => request.end = time(&item),
                slot::METHOD => method = text(&item) + " ",
                slot::NAME => request.name = (std::mem::take(&mut method) + &text(&item)).into(),
                key_slot => {
                    if let Some(key) = keys.get(usize::from(key_slot - slot::FIRST_KEY))
                        && values.iter().all(|(known, _)| known != key)
                        && !item.bytes.is_empty()
                    {
                        values.push((key.clone(), text(&item).into()));
                    }
                }
            }
        }
        match (trace, span) {
            (Some(Some(trace)), Some(span)) if trace.is_known() && span.is_known() => {
                request.trace = trace;
                request.span = span;
            }
            // Outside any trace the ids are zeroes, and nothing has been missed.
            _ => {
                is_missed |= trace.is_some_and(|trace| trace.and(span).is_none());
                request = Request::default();
            }
        }
        request.context = values.into();
        Self { request: Some(request).filter(|it| *it != Request::default()), is_missed }
    }
}

fn text(item: &Item<'_>) -> String {
    decode_string(item.bytes, item.is_utf16).chars().take(MAX_TEXT_CHARACTERS).collect()
}

/// Returns nanoseconds since 1970, or zero for a time before that.
fn time(item: &Item<'_>) -> u64 {
    item.bytes.try_into().map_or(0, i64::from_le_bytes).max(0) as u64
}
