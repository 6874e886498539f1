//! Sends profiles to Pyroscope, one request at a time.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use backon::{ExponentialBuilder, Retryable};
use hyper::body::Bytes;
use reqwest::{
    Client, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};

use super::{
    http::{self, Secret},
    metrics::{Metrics, PushResult},
    queue::Queue,
};
use crate::cli::PushArguments;

const PUSH_PATH: [&str; 2] = ["push.v1.PusherService", "Push"];
const REQUEST_TIME: Duration = Duration::from_secs(10);
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// Jitter can double it. Even so, the tries are no more than a healthy agent's pushes.
const MAX_DELAY: Duration = Duration::from_millis(2400);

enum Credentials {
    None,
    Basic(String, Secret),
    Bearer(Secret),
}

impl Credentials {
    fn new(arguments: &PushArguments) -> Result<Self> {
        let password = Secret::file_or_variable(
            arguments.password_file.clone(),
            PushArguments::PASSWORD_VARIABLE,
        )?;
        let token = Secret::file_or_variable(
            arguments.bearer_token_file.clone(),
            PushArguments::TOKEN_VARIABLE,
        )?;
        Ok(match (&arguments.username, password, token) {
            (Some(user), Some(password), _) => Self::Basic(user.trim().to_owned(), password),
            (_, _, Some(token)) => Self::Bearer(token),
            _ => Self::None,
        })
    }
}

enum Failure {
    Temporary(String),
    Permanent(String),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Temporary(format!("{:#}", error.into()))
    }
}

pub struct Pusher {
    client: Client,
    url: Url,
    credentials: Credentials,
    metrics: Arc<Metrics>,
}

impl Pusher {
    pub fn new(mut url: Url, arguments: &PushArguments, metrics: Arc<Metrics>) -> Result<Self> {
        if !url.path().ends_with(&PUSH_PATH.join("/"))
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop_if_empty().extend(PUSH_PATH);
        }
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/proto"));
        headers.insert("connect-protocol-version", HeaderValue::from_static("1"));
        if let Some(tenant) = &arguments.tenant {
            headers.insert("x-scope-orgid", tenant.clone());
        }
        let client = http::client().default_headers(headers).timeout(REQUEST_TIME);
        let client = match &arguments.ca_file {
            Some(path) => client.tls_certs_only(http::certificates(path)?),
            // So that a system with no certificates will do.
            None if url.scheme() == "http" => client.tls_certs_only([]),
            None => client,
        };
        let client = client
            .build()
            .map_err(|error| anyhow!("cannot set up TLS: {:#}; give --ca-file", anyhow!(error)))?;
        Ok(Self { client, url, credentials: Credentials::new(arguments)?, metrics })
    }

    /// Returns once the queue is closed and empty.
    pub async fn send_all(self, queue: Arc<Queue>) {
        let delays =
            ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_delay(MAX_DELAY);
        let delays = delays.with_jitter().without_max_times();
        while queue.oldest().await.is_some() {
            let mut has_failed = false;
            let sending = (|| self.send_oldest(&queue)).retry(delays).notify(|reason, _| {
                self.metrics.note_push(PushResult::Retried);
                if !std::mem::replace(&mut has_failed, true) {
                    log::warn!("cannot push, and will keep trying: {reason}");
                }
            });
            if sending.await.is_ok() && has_failed {
                log::info!("the server answers again");
            }
        }
    }

    /// Fails only where another try could help. By then another request may be the oldest.
    async fn send_oldest(&self, queue: &Queue) -> Result<(), String> {
        let Some(entry) = queue.oldest().await else { return Ok(()) };
        let result = match self.send(entry.body.clone()).await {
            Ok(()) => PushResult::Accepted,
            Err(Failure::Temporary(reason)) => return Err(reason),
            Err(Failure::Permanent(reason)) => {
                log::warn!("the server refused a profile, which is dropped: {reason}");
                PushResult::Refused
            }
        };
        queue.settle(&entry);
        self.metrics.note_push(result);
        Ok(())
    }

    async fn send(&self, body: Bytes) -> Result<(), Failure> {
        let request = self.client.post(self.url.clone()).body(body);
        let request = match &self.credentials {
            Credentials::None => request,
            Credentials::Basic(user, password) => request.basic_auth(user, Some(password.read()?)),
            Credentials::Bearer(token) => request.bearer_auth(token.read()?),
        };
        // The URL can hold a password.
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let failure = match response.status() {
            status if status.is_success() => return Ok(()),
            status if status.is_server_error() => Failure::Temporary,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Failure::Temporary,
            _ => Failure::Permanent,
        };
        Err(failure(http::reason(response).await))
    }
}
