//! Serves the health checks and the metrics over HTTP. No recording or profile is served.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::{
    Request, Response, StatusCode, header::CONTENT_TYPE, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::metrics::Metrics;

/// This limit keeps clients from using up the agent's file descriptors.
const MAX_CONNECTIONS: usize = 64;
/// This limit keeps idle clients from holding all connections for ever.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// The collector has a heartbeat many times a second, so this long without one means that it is stuck.
const MAX_HEARTBEAT_AGE: Duration = Duration::from_secs(60);
const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(CONNECTION_TIMEOUT / 50).await;
            continue;
        };
        let metrics = metrics.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(&request, &metrics)))
        });
        tokio::spawn(async move {
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            let _ = timeout(CONNECTION_TIMEOUT, connection).await;
            drop(permit);
        });
    }
}

fn respond<B>(request: &Request<B>, metrics: &Metrics) -> Response<String> {
    let check = |is_ok: bool, otherwise: &str| match is_ok {
        true => (StatusCode::OK, PLAIN, "ok\n".to_owned()),
        false => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, format!("{otherwise}\n")),
    };
    let (status, content_type, body) = match request.uri().path().trim_end_matches('/') {
        "/healthz" => check(
            metrics.since_heartbeat().is_none_or(|time| time < MAX_HEARTBEAT_AGE),
            "sampling has stalled",
        ),
        "/readyz" => check(metrics.since_heartbeat().is_some(), "not sampling yet"),
        "/metrics" => (StatusCode::OK, OPEN_METRICS, metrics.text()),
        _ => (StatusCode::NOT_FOUND, PLAIN, "try /healthz, /readyz or /metrics\n".to_owned()),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type)
        .body(body)
        .unwrap_or_default()
}
