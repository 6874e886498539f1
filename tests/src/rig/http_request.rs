//! Reads what the agent sends to a server.

use std::{collections::BTreeMap, io::BufRead};

pub struct HttpRequest {
    pub first_line: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl HttpRequest {
    /// Returns `None` if the connection ends before the request does.
    pub fn read(stream: &mut impl BufRead) -> Option<Self> {
        let mut lines = stream.lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let first_line = lines.next()?;
        let header =
            |line: String| line.split_once(": ").map(|(name, it)| (name.to_lowercase(), it.into()));
        let headers: BTreeMap<String, String> = lines.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
        stream.read_exact(&mut body).ok()?;
        Some(Self { first_line, headers, body })
    }
}
