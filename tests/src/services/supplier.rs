//! The downstream server that the services call. It answers `/delay/N` after N milliseconds, and
//! anything else at once, so that a tracer can send its data here too.

use std::{
    io::{self, BufReader, Write},
    net::{TcpListener, TcpStream},
    thread::{self, sleep},
    time::Duration,
};

use super::http::read_message;

const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";

/// Starts a server that runs until this process ends, and returns its URL.
pub fn start() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || serve(stream));
        }
    });
    url
}

/// Answers requests until the client closes the connection.
fn serve(stream: TcpStream) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head = read_message(&mut stream)?;
        let delay = head.first_line().strip_prefix("get /delay/");
        let millis = delay.and_then(|rest| rest.split(' ').next()?.parse().ok());
        sleep(Duration::from_millis(millis.unwrap_or(0)));
        stream.get_mut().write_all(ANSWER)?;
    }
}
