//! Parses the value of `--trace`.

use std::{fmt, str::FromStr, sync::Arc};

use jprof_model::{
    request::{MAX_TEXT_CHARACTERS, Request, TraceId},
    text::short_name,
};

use super::{Footprint, ShortId};

/// A request's own id, a trace's id, or any value of the logging context.
#[derive(Clone, Debug)]
pub struct RequestId {
    text: String,
    trace: Option<TraceId>,
    /// The samples of the request that has this as its own id, once that has been looked up.
    pub footprint: Option<Footprint>,
}

impl FromStr for RequestId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = String::from_iter(text.trim().chars().take(MAX_TEXT_CHARACTERS));
        if text.is_empty() {
            return Err(
                "give an id that --slowest has listed, a trace id of 32 hex digits, or a value of the logging context",
            );
        }
        // A traceparent header has the trace id as its second part. Some tools drop its leading
        // zeroes, or write it as a UUID.
        let digits = text
            .split('-')
            .find(|part| part.len() == 32)
            .map_or_else(|| text.replace('-', ""), Into::into);
        let trace = TraceId::parse(&format!("{digits:0>32}")).filter(|id| id.is_known());
        Ok(Self { text, trace, footprint: None })
    }
}

impl RequestId {
    /// Returns the text as a request's own id, if it has that form.
    pub fn short_id(&self) -> Option<ShortId> {
        ShortId::parse(&self.text)
    }

    pub(super) fn may_be_trace(&self) -> bool {
        self.trace.is_some()
    }

    /// Whether the request has this trace, or this value in its logging context.
    pub fn is_of(&self, request: &Request) -> bool {
        let is_it = |value: &str| value == self.text || short_name(value).trim() == self.text;
        // The list of requests prints each value with its key.
        let has_value =
            |(key, value): &(Arc<str>, Arc<str>)| is_it(value) || is_it(&format!("{key}={value}"));
        self.trace == Some(request.trace) || request.context.iter().any(has_value)
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_id_is_accepted_in_each_of_its_usual_spellings() {
        const ID: &str = "0bf92f3577b34da6a3ce929d0e0e4736";
        let context = [("id".into(), "r-17".into())].into();
        let request = Request { trace: TraceId::parse(ID).unwrap(), context, ..Request::default() };
        let is_it = |text: &str| text.parse::<RequestId>().unwrap().is_of(&request);
        let header = format!("00-{ID}-00f067aa0ba902b7-01");
        for text in [
            ID,
            &ID[1..],
            &format!(" {}\n", ID.to_uppercase()),
            &header,
            "0bf92f35-77b3-4da6-a3ce-929d0e0e4736",
            "r-17",
            "id=r-17",
        ] {
            assert!(is_it(text), "{text}");
        }
        assert!(!is_it(&ID[..31]) && !is_it("r-1"));
        assert!(!"0".parse::<RequestId>().unwrap().is_of(&Request::default()));
    }
}
