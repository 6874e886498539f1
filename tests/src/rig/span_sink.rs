//! A server that takes exports of spans, for the tests that need no trace store.

use std::{
    io::{BufReader, Write},
    net::TcpListener,
    sync::mpsc::{Receiver, channel},
    thread,
};

use super::HttpRequest;

/// Starts a server that answers its first `failures` requests with 503, and accepts the rest.
/// Returns its URL, and all requests as they come.
pub fn span_sink(failures: usize) -> (String, Receiver<HttpRequest>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (index, mut stream) in listener.incoming().flatten().enumerate() {
            let Some(request) = HttpRequest::read(&mut BufReader::new(&stream)) else { continue };
            let status = if index < failures { 503 } else { 200 };
            let _ = write!(
                stream,
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
            );
            let _ = sender.send(request);
        }
    });
    (url, requests)
}
