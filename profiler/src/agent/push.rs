//! Sends profiles or spans to a server.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow};
use hyper::body::Bytes;
use reqwest::{
    Client, RequestBuilder, Response, StatusCode, Url,
    header::{AUTHORIZATION, HeaderMap, RETRY_AFTER},
};
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{
    backlog::Entry,
    http,
    metrics::PushResult,
    queue::Queue,
    settings::{Protocol, ServerSettings},
};
use crate::access::{Access, Credentials, Secret};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The most pushes at once. Pyroscope answers only when it has stored a profile, after about half a
/// second, so this many carry some 1,900 profiles in an interval of 15 seconds.
const MAX_REQUESTS: usize = 64;

pub struct Pusher {
    client: Client,
    url: Url,
    protocol: Protocol,
    credentials: Option<Credentials>,
}

impl Pusher {
    pub fn new(ServerSettings { protocol, url, access, .. }: &ServerSettings) -> Result<Self> {
        let mut url = url.clone();
        url.set_path(&protocol.path(url.path()));
        let mut headers = protocol.headers()?;
        let credentials = apply_access(&mut headers, access);
        // A secret that cannot be read is refused at the start, and not at the first push.
        if let Some(Credentials::Basic { password: secret, .. } | Credentials::Bearer(secret)) =
            &credentials
        {
            http::read_secret(secret)?;
        }
        let client = http::client().default_headers(headers).timeout(REQUEST_TIMEOUT);
        let client = match &access.ca_file {
            Some(path) => client.tls_certs_only(http::certificates(path)?),
            // Plain HTTP needs no certificates, and must work on a system that has none.
            None if url.scheme() == "http" => client.tls_certs_only([]),
            None => client,
        };
        let client = client
            .build()
            .map_err(|error| anyhow!("cannot set up TLS: {:#}; give --ca-file", anyhow!(error)))?;
        Ok(Self { client, url, protocol: *protocol, credentials })
    }

    /// Returns once the queue is closed, and has nothing more to send.
    pub async fn send_all(self, queue: Arc<Queue>) {
        let pusher = Arc::new(self);
        let permits = Arc::new(Semaphore::new(MAX_REQUESTS));
        while let Ok(permit) = permits.clone().acquire_owned().await
            && let Some(entry) = queue.next().await
        {
            let pusher = pusher.clone();
            let queue = queue.clone();
            tokio::spawn(async move {
                pusher.deliver(entry, &queue).await;
                drop(permit);
            });
        }
    }

    async fn deliver(&self, entry: Entry, queue: &Queue) {
        let response = match self.send(entry.body.clone()).await {
            Ok(response) => response,
            Err(error) => return queue.retry(entry, None, &format!("{error:#}"), None),
        };
        let status = response.status();
        let header = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok());
        let retry_after = header.and_then(|text| parse_retry_after(text, SystemTime::now()));
        let body = http::start_of_body(response).await;
        handle_answer(self.protocol, entry, &Answer { status, retry_after, body }, queue);
    }

    async fn send(&self, body: Bytes) -> Result<Response> {
        let request = self.request(body).await?;
        // The error leaves the URL out, because a URL can hold a password.
        Ok(request.send().await.map_err(reqwest::Error::without_url)?)
    }

    async fn request(&self, body: Bytes) -> Result<RequestBuilder> {
        let request = self.client.post(self.url.clone()).body(body);
        Ok(match &self.credentials {
            None => request,
            Some(Credentials::Basic { username, password }) => {
                request.basic_auth(username, Some(current_value(password).await?))
            }
            Some(Credentials::Bearer(token)) => {
                request.bearer_auth(bare_token(&current_value(token).await?))
            }
        })
    }
}

/// Adds the tenant to `headers`, and returns the credentials to send with each push. Headers that
/// are there already, such as those of `OTEL_EXPORTER_OTLP_HEADERS`, win over both.
fn apply_access(headers: &mut HeaderMap, access: &Access) -> Option<Credentials> {
    if let Some(tenant) = &access.tenant {
        headers.entry("x-scope-orgid").or_insert(tenant.clone());
    }
    access.credentials.clone().filter(|_| !headers.contains_key(AUTHORIZATION))
}

/// What a server has answered to a push.
struct Answer {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: Bytes,
}

/// Tells the queue whether the profile was accepted, must be retried, or was refused for good.
fn handle_answer(protocol: Protocol, entry: Entry, answer: &Answer, queue: &Queue) {
    let status = answer.status;
    let message = match protocol.rejection(&answer.body) {
        _ if !status.is_success() => protocol.error_text(&answer.body),
        Some(rejection) => rejection.into(),
        None => return queue.conclude(&entry, PushResult::Accepted),
    };
    let mut reason = http::explain(status, &message);
    if let Some(remedy) = protocol.remedy(status) {
        reason = format!("{reason}; {remedy}");
    }
    if protocol.is_worth_retrying(status) {
        queue.retry(entry, Some(status.as_u16()), &reason, answer.retry_after);
    } else {
        let server = protocol.server_name();
        let service = entry.service();
        let [push, _] = protocol.push_names();
        log::warn!("{server} refused {push} of {service:?}, which is dropped: {reason}");
        queue.conclude(&entry, PushResult::Refused);
    }
}

/// Reads a secret on a thread of its own. The pushes to all servers share one thread, which a
/// hanging disk must not hold up.
async fn current_value(secret: &Secret) -> Result<String> {
    let secret = secret.clone();
    spawn_blocking(move || http::read_secret(&secret)).await?
}

/// Strips `Authorization:` and `Bearer` from a token, since people often paste the whole header.
fn bare_token(text: &str) -> &str {
    ["authorization:", "bearer "].into_iter().fold(text, |text, prefix| {
        let parts = text.split_at_checked(prefix.len());
        parts.filter(|it| it.0.eq_ignore_ascii_case(prefix)).map_or(text, |it| it.1.trim_start())
    })
}

/// Parses a `Retry-After` header, which holds a number of seconds or a date.
fn parse_retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}

#[cfg(test)]
mod tests {
    use std::{fs, time::Instant};

    use jprof_model::events::Event;
    use jprof_proto::otlp::{ExportResponse, PartialSuccess};
    use prost::Message;

    use super::*;
    use crate::agent::{
        examples::{block_on, labels, metric},
        metrics::Metrics,
    };

    /// Answers the push of one profile. Returns the one result that was counted, and how many
    /// profiles are still in the queue.
    fn outcome(protocol: Protocol, status: u16, body: Vec<u8>) -> (&'static str, u64) {
        let metrics = Arc::new(Metrics::new());
        let queue = Queue::new(protocol, u64::MAX, metrics.clone());
        queue.add((labels("shop"), Event::CPU), vec![0; 100]);
        let status = StatusCode::from_u16(status).unwrap();
        let answer = Answer { status, retry_after: None, body: body.into() };
        handle_answer(protocol, block_on(queue.next()).unwrap(), &answer, &queue);

        let results = ["accepted", "retried", "refused", "dropped"];
        let counts =
            results.map(|it| metric(&metrics, &format!("jprof_pushes_total{{result=\"{it}\"}}")));
        assert_eq!(counts.iter().sum::<u64>(), 1);
        let counted = counts.iter().position(|count| *count == 1).unwrap();
        (results[counted], metric(&metrics, "jprof_queue_profiles"))
    }

    #[test]
    fn a_push_is_kept_for_a_retry_unless_the_server_has_accepted_or_refused_the_profile() {
        for protocol in [Protocol::Pyroscope, Protocol::Otlp] {
            let outcome = |status| outcome(protocol, status, Vec::new());
            assert_eq!(outcome(200), ("accepted", 0));
            assert_eq!([302, 401, 429, 503].map(outcome), [("retried", 1); 4]);
            assert_eq!([400, 413].map(outcome), [("refused", 0); 2]);
        }
    }

    #[test]
    fn an_otlp_success_that_rejects_the_profile_counts_as_a_refusal() {
        let body = |rejected_profiles| {
            let partial = PartialSuccess { rejected_profiles, error_message: "too old".into() };
            ExportResponse { partial_success: Some(partial) }.encode_to_vec()
        };
        assert_eq!(outcome(Protocol::Otlp, 200, body(1)), ("refused", 0));
        assert_eq!(outcome(Protocol::Otlp, 200, body(0)), ("accepted", 0));
        assert_eq!(outcome(Protocol::Pyroscope, 200, body(1)), ("accepted", 0));
    }

    #[test]
    fn shutdown_does_not_wait_for_a_retry_that_the_server_has_put_off_past_the_deadline() {
        let queue = Queue::new(Protocol::Pyroscope, u64::MAX, Arc::new(Metrics::new()));
        queue.add((labels("shop"), Event::CPU), vec![0; 100]);
        let answer = Answer {
            status: StatusCode::TOO_MANY_REQUESTS,
            retry_after: Some(Duration::from_secs(60)),
            body: Bytes::new(),
        };
        handle_answer(Protocol::Pyroscope, block_on(queue.next()).unwrap(), &answer, &queue);
        queue.close(Instant::now() + Duration::from_secs(20));
        assert!(block_on(queue.next()).is_none());
    }

    #[test]
    fn each_push_has_the_secret_that_its_file_holds_at_that_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let secret = Secret::File(file.path().into());
        let basic = Credentials::Basic { username: "user".into(), password: secret.clone() };
        for (credentials, expected) in
            [(Credentials::Bearer(secret), "Bearer new"), (basic, "Basic dXNlcjpuZXc=")]
        {
            let settings = ServerSettings {
                protocol: Protocol::Pyroscope,
                url: "http://server.invalid".parse().unwrap(),
                access: Access { credentials: Some(credentials), ..Access::default() },
                gets_trace_ids: false,
            };
            fs::write(&file, "").unwrap();
            assert!(Pusher::new(&settings).is_err());
            fs::write(&file, "old\n").unwrap();
            let pusher = Pusher::new(&settings).unwrap();
            fs::write(&file, "new\n").unwrap();
            let request = block_on(pusher.request(Bytes::new())).unwrap().build().unwrap();
            assert_eq!(request.headers()[AUTHORIZATION], expected);
        }
    }

    #[test]
    fn headers_from_the_environment_win_over_the_tenant_and_the_credentials() {
        let access = Access {
            tenant: Some("option".parse().unwrap()),
            credentials: Some(Credentials::Bearer(Secret::Variable("TOKEN"))),
            ca_file: None,
        };
        let mut headers = HeaderMap::new();
        assert_eq!(apply_access(&mut headers, &access), access.credentials);
        assert_eq!(headers["x-scope-orgid"], "option");

        headers.insert("x-scope-orgid", "environment".parse().unwrap());
        headers.insert(AUTHORIZATION, "Bearer environment".parse().unwrap());
        assert_eq!(apply_access(&mut headers, &access), None);
        assert_eq!(headers["x-scope-orgid"], "environment");
    }

    #[test]
    fn a_token_that_was_pasted_with_its_header_is_stripped_of_it() {
        let tokens = ["a", "Bearer a", "BEARER  a", "Authorization: Bearer a", "Bearera"];
        assert_eq!(tokens.map(bare_token), ["a", "a", "a", "a", "Bearera"]);
    }

    #[test]
    fn retry_after_takes_seconds_or_a_date() {
        let delay = |text| parse_retry_after(text, SystemTime::UNIX_EPOCH).map(|it| it.as_secs());
        let texts = ["7", "Thu, 01 Jan 1970 00:01:30 GMT", "-1", "soon"];
        assert_eq!(texts.map(delay), [Some(7), Some(90), None, None]);
    }
}
