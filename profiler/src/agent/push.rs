//! Sends profiles to a server.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow};
use hyper::body::Bytes;
use reqwest::{
    Client, Response, Url,
    header::{AUTHORIZATION, RETRY_AFTER},
};
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{backlog::Entry, http, metrics::PushResult, queue::Queue};
use crate::cli::{Credentials, Destination, Protocol, Secret};

const REQUEST_TIME: Duration = Duration::from_secs(10);
/// Pyroscope answers only once it has stored a profile, after about half a second. So this many
/// carry some 1,900 profiles in a round of 15 seconds.
const MAX_REQUESTS: usize = 64;

pub struct Pusher {
    client: Client,
    url: Url,
    protocol: Protocol,
    credentials: Option<Credentials>,
}

impl Pusher {
    pub fn new(Destination { protocol, mut url, access }: Destination) -> Result<Self> {
        url.set_path(&protocol.path(url.path()));
        let mut headers = protocol.headers()?;
        if let Some(tenant) = access.tenant {
            headers.entry("x-scope-orgid").or_insert(tenant);
        }
        let credentials = access.credentials.filter(|_| !headers.contains_key(AUTHORIZATION));
        if let Some(Credentials::Basic { password: secret, .. } | Credentials::Bearer(secret)) =
            &credentials
        {
            http::read_secret(secret)?;
        }
        let client = http::client().default_headers(headers).timeout(REQUEST_TIME);
        let client = match &access.ca_file {
            Some(path) => client.tls_certs_only(http::certificates(path)?),
            // So that a system with no certificates will do.
            None if url.scheme() == "http" => client.tls_certs_only([]),
            None => client,
        };
        let client = client
            .build()
            .map_err(|error| anyhow!("cannot set up TLS: {:#}; give --ca-file", anyhow!(error)))?;
        Ok(Self { client, url, protocol, credentials })
    }

    /// Returns once the queue is closed, and has nothing more to send.
    pub async fn send_all(self, queue: Arc<Queue>) {
        let (pusher, places) = (Arc::new(self), Arc::new(Semaphore::new(MAX_REQUESTS)));
        while let Ok(place) = places.clone().acquire_owned().await
            && let Some(entry) = queue.next().await
        {
            let (pusher, queue) = (pusher.clone(), queue.clone());
            tokio::spawn(async move {
                pusher.deliver(entry, &queue).await;
                drop(place);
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
        let demanded = header.and_then(|text| retry_after(text, SystemTime::now()));
        let body = http::start_of_body(response).await;
        let words = match self.protocol.rejection(&body) {
            _ if !status.is_success() => self.protocol.complaint(&body),
            Some(rejection) => rejection.into(),
            None => return queue.conclude(&entry, PushResult::Accepted),
        };
        let mut reason = http::explain(status, &words);
        if let Some(remedy) = self.protocol.remedy(status) {
            reason = format!("{reason}; {remedy}");
        }
        if self.protocol.is_worth_retrying(status) {
            queue.retry(entry, Some(status.as_u16()), &reason, demanded);
        } else {
            let (server, service) = (self.protocol.server(), entry.service());
            log::warn!("{server} refused a profile of {service:?}, which is dropped: {reason}");
            queue.conclude(&entry, PushResult::Refused);
        }
    }

    async fn send(&self, body: Bytes) -> Result<Response> {
        let request = self.client.post(self.url.clone()).body(body);
        let request = match &self.credentials {
            None => request,
            Some(Credentials::Basic { username, password }) => {
                request.basic_auth(username, Some(current_value(password).await?))
            }
            Some(Credentials::Bearer(token)) => {
                request.bearer_auth(bare_token(&current_value(token).await?))
            }
        };
        // The URL can hold a password.
        Ok(request.send().await.map_err(reqwest::Error::without_url)?)
    }
}

/// All servers share one thread, which a secret's file must not hold up if its disk hangs.
async fn current_value(secret: &Secret) -> Result<String> {
    let secret = secret.clone();
    spawn_blocking(move || http::read_secret(&secret)).await?
}

/// People copy the header's value, or the whole header.
fn bare_token(text: &str) -> &str {
    ["authorization:", "bearer "].into_iter().fold(text, |text, lead| {
        let parts = text.split_at_checked(lead.len());
        parts.filter(|it| it.0.eq_ignore_ascii_case(lead)).map_or(text, |it| it.1.trim_start())
    })
}

/// The header has a number of seconds, or a date.
fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_loses_what_the_header_adds() {
        let tokens = ["a", "Bearer a", "BEARER  a", "Authorization: Bearer a", "Bearera"];
        assert_eq!(tokens.map(bare_token), ["a", "a", "a", "a", "Bearera"]);
    }

    #[test]
    fn retry_after_takes_seconds_or_a_date() {
        let delay = |text| retry_after(text, SystemTime::UNIX_EPOCH).map(|it| it.as_secs());
        let texts = ["7", "Thu, 01 Jan 1970 00:01:30 GMT", "-1", "soon"];
        assert_eq!(texts.map(delay), [Some(7), Some(90), None, None]);
    }
}
