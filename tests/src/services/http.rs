//! The little of HTTP that the clients and the downstream server need.

use std::{
    io::{self, BufRead, Read, Write},
    net::TcpStream,
};

/// Sends a request to a server on loopback that closes the connection after its response.
pub fn get_once(port: &str, path: &str) {
    let mut connection = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    connection.read_to_end(&mut Vec::new()).unwrap();
}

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
