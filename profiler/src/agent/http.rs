//! What the HTTP clients for pushes and for the Kubernetes API share.

use std::{env, fs, path::Path};

use anyhow::{Result, anyhow, ensure};
use hyper::body::Bytes;
use jprof_model::text::printable;
use reqwest::{Certificate, Client, ClientBuilder, Response, StatusCode, redirect};

use crate::access::Secret;

const MAX_REASON_BYTES: usize = 500;
const MAX_FILE_BYTES: u64 = 4 << 20;

#[expect(deprecated, reason = "the provider with post-quantum exchanges is far larger to build")]
pub fn client() -> ClientBuilder {
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .user_agent(concat!("jprof/", env!("CARGO_PKG_VERSION")))
        // A redirect could take the tenant and other secret headers to another server, or turn a
        // push into a GET that seems to succeed.
        .redirect(redirect::Policy::none())
}

pub fn certificates(path: &Path) -> Result<Vec<Certificate>> {
    let lines: Vec<String> = read(path)?.lines().map(|line| line.trim().to_owned()).collect();
    let certificates =
        Certificate::from_pem_bundle(lines.join("\n").as_bytes()).unwrap_or_default();
    ensure!(!certificates.is_empty(), "{path:?} holds no certificate; give a PEM file");
    Ok(certificates)
}

/// Returns the status of a failed request, with the start of the server's own message.
pub async fn reason(response: Response) -> String {
    explain(response.status(), &start_of_body(response).await)
}

pub async fn start_of_body(mut response: Response) -> Bytes {
    response.chunk().await.ok().flatten().unwrap_or_default()
}

/// Returns the status and the start of `message`, in a form that is safe to log.
pub fn explain(status: StatusCode, message: &[u8]) -> String {
    let text = String::from_utf8_lossy(&message[..message.len().min(MAX_REASON_BYTES)]);
    format!("{status}: {}", printable(text.trim()))
}

/// Returns the secret's current value.
pub fn read_secret(secret: &Secret) -> Result<String> {
    let (text, source) = match secret {
        Secret::File(path) => (read(path)?, format!("{path:?}")),
        Secret::Variable(name) => (env::var(name).unwrap_or_default(), (*name).to_owned()),
    };
    let value = text.trim();
    ensure!(
        !value.is_empty() && !value.contains(char::is_control),
        "{source} is empty or has several lines; put the secret there alone, on one line"
    );
    Ok(value.to_owned())
}

/// Reads a text file in UTF-8, or in the encoding that its byte order mark names.
fn read(path: &Path) -> Result<String> {
    let unreadable = |error| anyhow!("cannot read {path:?}: {error}; check the path");
    let file = fs::metadata(path).map_err(unreadable)?;
    ensure!(
        file.is_file() && file.len() <= MAX_FILE_BYTES,
        "{path:?} is not a regular file of up to 4 MiB; check the path"
    );
    let bytes = fs::read(path).map_err(unreadable)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{path:?} is not text; save it as UTF-8");
    Ok(text.into_owned())
}
