//! Keeps the list of this node's pods current, under the service account of jprof's own pod.

use std::{env, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use backon::{ExponentialBuilder, Retryable};
use reqwest::{Client, Response, Url};
use serde::Deserialize;

use super::{
    Pods, SERVICE_ACCOUNT,
    pod::{Metadata, Pod, list},
};
use crate::{
    access::Secret,
    agent::{http, metrics::Metrics},
};

/// The API server is asked to end each watch after this long.
const WATCH_SECONDS: u64 = 60;
/// A connection that is silent for longer than a whole watch is dead.
const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS + 15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The wait after a watch has ended, before the next request.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(8);
/// This limit is several times the most that etcd stores for one object.
const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Deserialize)]
struct List {
    metadata: Metadata,
    #[serde(deserialize_with = "list")]
    items: Vec<Pod>,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Event {
    Added(Pod),
    Modified(Pod),
    Deleted(Pod),
    Bookmark(Pod),
    Error { message: String },
}

pub struct Watch {
    client: Client,
    url: Url,
    token: Secret,
    pods: Pods,
    metrics: Arc<Metrics>,
}

impl Watch {
    pub fn new(node: &str, pods: Pods, metrics: Arc<Metrics>) -> Result<Self> {
        let variable = |name| {
            env::var(name).map_err(|_| {
                anyhow!("{name} is not set, so this is not a pod; leave out --kubernetes-node")
            })
        };
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let port = variable("KUBERNETES_SERVICE_PORT")?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let selector = [("fieldSelector", format!("spec.nodeName={node}"))];
        let url = Url::parse_with_params(&format!("https://{host}:{port}/api/v1/pods"), selector)?;
        let unmounted = |error| anyhow!("{error} (a pod needs automountServiceAccountToken)");
        let token = Secret::File(Path::new(SERVICE_ACCOUNT).join("token"));
        http::read_secret(&token).map_err(unmounted)?;
        let authorities =
            http::certificates(&Path::new(SERVICE_ACCOUNT).join("ca.crt")).map_err(unmounted)?;
        // A proxy is meant for traffic that leaves the cluster, and the API server is inside it.
        let client = http::client().no_proxy().tls_certs_only(authorities);
        let client = client.connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT).build()?;
        Ok(Self { client, url, token, pods, metrics })
    }

    /// Lists the pods and follows their changes, for ever. After a watch fails, it lists them again.
    pub async fn run(self) {
        loop {
            let delays = ExponentialBuilder::new().with_max_delay(MAX_DELAY).with_jitter();
            let mut has_failed = false;
            let listed = (|| self.list()).retry(delays.without_max_times()).notify(|error, _| {
                self.metrics.kubernetes_errors.inc();
                if !std::mem::replace(&mut has_failed, true) {
                    log::warn!("cannot list pods, so new ones wait to be profiled: {error:#}");
                }
            });
            let Ok(mut version) = listed.await else { continue };
            let error = loop {
                if let Err(error) = self.follow(&mut version).await {
                    break error;
                }
                tokio::time::sleep(PAUSE).await;
            };
            log::info!("the watch on pods ended: {error:#}");
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Replaces all pods with the API's current list, and returns the version to watch from.
    async fn list(&self) -> Result<String> {
        // Version 0 is served from the API server's cache. Every node reading etcd at once would hurt a large cluster.
        let body = self.get(&[("resourceVersion", "0")]).await?.bytes().await?;
        let list: List = serde_json::from_slice(&body).context("the answer is no list of pods")?;
        log::info!("this node has {} pods", list.items.len());
        *self.pods.lock() =
            list.items.into_iter().map(|pod| (pod.metadata.uid.clone(), pod)).collect();
        Ok(list.metadata.resource_version)
    }

    /// Applies the events of one watch until the server ends it, and keeps `version` up to date.
    async fn follow(&self, version: &mut String) -> Result<()> {
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &WATCH_SECONDS.to_string()),
        ];
        let mut response = self.get(&query).await?;
        let mut line = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            for part in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend(part);
                if line.ends_with(b"\n") {
                    *version = self.apply(serde_json::from_slice(&std::mem::take(&mut line))?)?;
                } else if line.len() > MAX_EVENT_BYTES {
                    bail!("an event has no end");
                }
            }
        }
        Ok(())
    }

    /// Updates the pods, and returns the event's version.
    fn apply(&self, event: Event) -> Result<String> {
        let mut by_uid = self.pods.lock();
        Ok(match event {
            Event::Added(pod) | Event::Modified(pod) => {
                let version = pod.metadata.resource_version.clone();
                by_uid.insert(pod.metadata.uid.clone(), pod);
                version
            }
            Event::Deleted(pod) => {
                by_uid.remove(&pod.metadata.uid);
                pod.metadata.resource_version
            }
            Event::Bookmark(pod) => pod.metadata.resource_version,
            Event::Error { message } => bail!(message),
        })
    }

    async fn get(&self, query: &[(&str, &str)]) -> Result<Response> {
        let mut url = self.url.clone();
        url.query_pairs_mut().extend_pairs(query);
        let response =
            self.client.get(url).bearer_auth(http::read_secret(&self.token)?).send().await?;
        if response.status().is_success() {
            Ok(response)
        } else {
            bail!(http::reason(response).await)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_list_from_the_api_is_read_as_empty() {
        let bookmark = r#"{"type":"BOOKMARK","object":{"kind":"Pod","apiVersion":"v1",
            "metadata":{"resourceVersion":"217","creationTimestamp":null},"spec":{"containers":null},"status":{}}}"#;
        let Ok(Event::Bookmark(pod)) = serde_json::from_str(bookmark) else { panic!() };
        assert_eq!(pod.metadata.resource_version, "217");
        assert!(
            serde_json::from_str::<List>(r#"{"metadata":{},"items":null}"#)
                .unwrap()
                .items
                .is_empty()
        );
    }
}
