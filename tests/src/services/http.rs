//! Reads the messages of HTTP/1.1, for both the client and the downstream server.

use std::io::{self, BufRead, Read};

/// The first line and the headers of a message, in lower case.
pub struct Head(Vec<String>);

impl Head {
    pub fn first_line(&self) -> &str {
        &self.0[0]
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }
}

/// Reads a whole message, and discards its body.
pub fn read_message(stream: &mut impl BufRead) -> io::Result<Head> {
    let mut lines = vec![read_line(stream)?];
    while !lines[lines.len() - 1].is_empty() {
        lines.push(read_line(stream)?);
    }
    let head = Head(lines);
    if head.header("transfer-encoding") == Some("chunked") {
        loop {
            let length = u64::from_str_radix(&read_line(stream)?, 16).map_err(io::Error::other)?;
            skip(stream, length + 2)?;
            if length == 0 {
                break;
            }
        }
    } else if let Some(length) = head.header("content-length") {
        skip(stream, length.parse().map_err(io::Error::other)?)?;
    }
    Ok(head)
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    let line = stream.lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
    Ok(line.to_lowercase())
}

fn skip(stream: &mut impl Read, bytes: u64) -> io::Result<()> {
    io::copy(&mut stream.take(bytes), &mut io::sink()).map(drop)
}
