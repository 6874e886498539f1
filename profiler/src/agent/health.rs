//! Health and metrics over HTTP. No profile data is served.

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

/// With these two, clients can take neither all the descriptors nor the port for ever.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(5);
/// The collector comes round many times a second.
const MAX_SILENCE: Duration = Duration::from_secs(60);
const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(CONNECTION_TIME / 50).await;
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
            let _ = timeout(CONNECTION_TIME, connection).await;
            drop(place);
        });
    }
}

fn respond<B>(request: &Request<B>, metrics: &Metrics) -> Response<String> {
    let verdict = |is_well: bool, otherwise: &str| match is_well {
        true => (StatusCode::OK, PLAIN, "ok\n".to_owned()),
        false => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, format!("{otherwise}\n")),
    };
    let (status, content_type, body) = match request.uri().path().trim_end_matches('/') {
        "/healthz" => {
            verdict(metrics.silence().is_none_or(|time| time < MAX_SILENCE), "sampling has stalled")
        }
        "/readyz" => verdict(metrics.silence().is_some(), "not sampling yet"),
        "/metrics" => (StatusCode::OK, OPEN_METRICS, metrics.text()),
        _ => (StatusCode::NOT_FOUND, PLAIN, "try /healthz, /readyz or /metrics\n".to_owned()),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type)
        .body(body)
        .unwrap_or_default()
}
