//! What differs between pushing to Pyroscope and exporting over OTLP.

use std::env;

use anyhow::{Result, anyhow};
use jprof_proto::otlp::{ExportResponse, Status};
use jprof_report::formats::{otlp, pyroscope};
use percent_encoding::percent_decode_str;
use prost::Message;
use reqwest::{
    StatusCode,
    header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};

use super::{Labels, labeller::is_resource_attribute, settings::Protocol};

/// The headers for all signals. Those for one signal replace them, and the two are not merged.
const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";

impl Protocol {
    /// Returns what the log calls the server.
    pub fn server_name(self) -> &'static str {
        match self {
            Self::Pyroscope => "Pyroscope",
            Self::Otlp => "the OTLP receiver",
            Self::Traces => "the receiver of traces",
        }
    }

    /// Returns what the log calls one push, and several.
    pub fn push_names(self) -> [&'static str; 2] {
        match self {
            Self::Pyroscope | Self::Otlp => ["a profile", "profiles"],
            Self::Traces => ["an export of spans", "exports of spans"],
        }
    }

    fn is_otlp(self) -> bool {
        self != Self::Pyroscope
    }

    /// Returns advice for a status that the agent's settings may have caused.
    pub fn remedy(self, status: StatusCode) -> Option<&'static str> {
        Some(match (status.as_u16(), self) {
            (300..=399, _) => "jprof follows no redirect, so give the URL that it leads to",
            (401 | 403, Self::Pyroscope) => "check --tenant, and --username or --bearer-token-file",
            (401 | 403, Self::Otlp) => {
                "check --otlp-tenant, and --otlp-username or --otlp-bearer-token-file"
            }
            (401 | 403, Self::Traces) => {
                "check --traces-tenant, and --traces-username or --traces-bearer-token-file"
            }
            (404 | 405, Self::Traces) => "check --traces-url, and that the receiver takes traces",
            (404 | 405, Self::Pyroscope) => "check --pyroscope-url",
            (404 | 405, Self::Otlp) => "check --otlp-url, and that the receiver takes profiles",
            (407, _) => "check the credentials in HTTP_PROXY",
            _ => return None,
        })
    }

    /// Returns the encoder of profiles.
    pub fn encoder(self) -> pyroscope::EncodePiece {
        if self.is_otlp() { otlp::encode } else { pyroscope::encode }
    }

    /// Returns the labels that the server gets. Only an OTLP receiver gets resource attributes.
    pub fn labels(self, all: &Labels) -> Labels {
        let mut labels = all.clone();
        labels.retain(|name, _| self.is_otlp() || !is_resource_attribute(name));
        labels
    }

    /// Returns the path to post to. The `given` path is kept as a prefix, as is needed behind a
    /// gateway, and may already end in the protocol's own path.
    pub fn path(self, given: &str) -> String {
        let own = match self {
            Self::Pyroscope => "/push.v1.PusherService/Push",
            Self::Otlp => "/v1development/profiles",
            Self::Traces => "/v1/traces",
        };
        let given = given.trim_end_matches('/');
        let has_own_path = given.to_ascii_lowercase().ends_with(&own.to_ascii_lowercase());
        format!("{}{own}", &given[..given.len() - if has_own_path { own.len() } else { 0 }])
    }

    pub fn headers(self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        let text = HeaderValue::from_static;
        if self == Self::Pyroscope {
            headers.insert(CONTENT_TYPE, text("application/proto"));
            headers.insert("connect-protocol-version", text("1"));
            return Ok(headers);
        }
        let list = |name| Some((name, env::var(name).ok().filter(|it| !it.trim().is_empty())?));
        let own = match self {
            Self::Traces => "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
            _ => "OTEL_EXPORTER_OTLP_PROFILES_HEADERS",
        };
        if let Some((name, list)) = [own, HEADERS].into_iter().find_map(list) {
            // The list holds secrets, so the error does not repeat it.
            let invalid = || {
                anyhow!(
                    "{name} is no list of headers; give NAME=VALUE pairs with commas between them, and percent-encode other commas"
                )
            };
            headers = parse_headers(&list).ok_or_else(invalid)?;
        }
        headers.insert(CONTENT_TYPE, text("application/x-protobuf"));
        headers.insert(CONTENT_ENCODING, text("gzip"));
        Ok(headers)
    }

    /// Returns whether a later push of the same profile could succeed.
    pub fn is_worth_retrying(self, status: StatusCode) -> bool {
        match status.as_u16() {
            // These statuses occur while a token is rotated or an ingress is rolled out. OTLP says not
            // to retry them, but the profile has reached no receiver, so it cannot be counted twice.
            300..=399 | 401 | 403..=405 | 407 | 408 => true,
            429 | 502..=504 => true,
            // Over OTLP, Pyroscope answers 500 to a profile that it will never take.
            500.. => self == Self::Pyroscope,
            _ => false,
        }
    }

    /// Returns why the server has refused a profile, if it says so in the body of a successful answer.
    pub fn rejection(self, body: &[u8]) -> Option<String> {
        let partial =
            ExportResponse::decode(body).ok().filter(|_| self.is_otlp())?.partial_success?;
        (partial.rejected_profiles > 0).then_some(partial.error_message)
    }

    /// Returns the message in the body of a failed answer. OTLP wraps it in a `Status`.
    pub fn error_text(self, body: &[u8]) -> Vec<u8> {
        let status =
            Status::decode(body).ok().filter(|it| self.is_otlp() && !it.message.is_empty());
        status.map_or_else(|| body.to_vec(), |it| it.message.into())
    }
}

fn parse_headers(list: &str) -> Option<HeaderMap> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let mut value =
            HeaderValue::from_bytes(&Vec::from_iter(percent_decode_str(value.trim()))).ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse::<HeaderName>().ok()?, value))
    };
    list.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_protocols_path_is_appended_unless_the_url_ends_in_it() {
        for protocol in [Protocol::Pyroscope, Protocol::Otlp, Protocol::Traces] {
            let own = protocol.path("");
            for given in ["/", &own, &format!("{own}/"), &own.to_uppercase()] {
                assert_eq!(protocol.path(given), own);
                assert_eq!(protocol.path(&format!("/base{given}")), format!("/base{own}"));
            }
        }
    }

    #[test]
    fn only_a_fault_of_the_profile_itself_is_not_retried() {
        for protocol in [Protocol::Pyroscope, Protocol::Otlp, Protocol::Traces] {
            let is_retried = |it| protocol.is_worth_retrying(StatusCode::from_u16(it).unwrap());
            assert_eq!([302, 308, 401, 403, 404, 407, 429, 503].map(is_retried), [true; 8]);
            assert_eq!([400, 413, 415, 422].map(is_retried), [false; 4]);
            assert_eq!(is_retried(500), protocol == Protocol::Pyroscope);
        }
    }

    #[test]
    fn headers_are_percent_decoded_and_may_have_spaces() {
        let headers = parse_headers(" Authorization=Basic%20YQ== , x-team = a%2Cb,\n").unwrap();
        assert_eq!(
            (&headers["authorization"], &headers["x-team"]),
            (&"Basic YQ==".parse().unwrap(), &"a,b".parse().unwrap())
        );
        for list in ["token", "a b=c", "a=b%0Ac"] {
            assert!(parse_headers(list).is_none(), "{list}");
        }
    }
}
