//! The HTTP server of `watch`. It answers one request on each connection, and then closes it.
//!
//! One thread polls all connections and never waits for any one of them. The small server crates
//! give each connection a thread and no deadline, so slow clients could use up the process's memory.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A scraper's request is a few hundred bytes. With a bearer token it is one or two thousand.
const MOST_REQUEST_BYTES: usize = 16 << 10;
const MOST_HEADERS: usize = 100;
/// The time for a client to send its request and to take the answer.
const DEADLINE: Duration = Duration::from_secs(5);
/// Past this the oldest connection is closed, so that idle ones cannot keep a scraper out.
const MOST_CONNECTIONS: usize = 64;

/// The answer to a request for a path.
pub struct Response {
    /// The code and its phrase, such as `200 OK`.
    pub status: &'static str,
    /// The media type of `body`.
    pub content_type: &'static str,
    /// The text.
    pub body: String,
}

impl Response {
    /// An answer in plain text.
    pub fn text(status: &'static str, body: impl Into<String>) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: body.into() }
    }

    fn bytes(self, has_body: bool) -> Vec<u8> {
        let Self { status, content_type, body } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
             X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n",
            body.len()
        );
        (head + if has_body { &body } else { "" }).into_bytes()
    }
}

/// Serves in a thread of its own, for as long as the process lives. `answer` is given a path
/// without its query.
pub fn serve(
    listener: TcpListener,
    answer: impl Fn(&str) -> Response + Send + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    std::thread::Builder::new().spawn(move || run(&listener, &answer)).map(drop)
}

fn run(listener: &TcpListener, answer: &dyn Fn(&str) -> Response) {
    let mut connections: Vec<Connection> = Vec::new();
    loop {
        let wait =
            connections.first().map(|it| it.deadline.saturating_duration_since(Instant::now()));
        let wait = wait.and_then(|it| Timespec::try_from(it).ok());
        let mut files: Vec<_> =
            connections.iter().map(|it| PollFd::new(&it.stream, it.interest())).collect();
        files.push(PollFd::new(listener, PollFlags::IN));
        // After a signal or any other failure, we try each socket and come back.
        let _ = poll(&mut files, wait.as_ref());
        match listener.accept().and_then(|(stream, _)| Connection::new(stream)) {
            Ok(connection) => {
                connections.drain(..(connections.len() + 1).saturating_sub(MOST_CONNECTIONS));
                connections.push(connection);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // We are out of files, and the listener stays readable.
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
        let now = Instant::now();
        connections.retain_mut(|it| {
            now < it.deadline
                && it.advance(answer).unwrap_or_else(|error| error.kind() == ErrorKind::WouldBlock)
        });
    }
}

struct Connection {
    stream: TcpStream,
    deadline: Instant,
    request: Vec<u8>,
    /// The part of the answer that is still to be sent, once there is an answer.
    unsent: Option<Vec<u8>>,
}

impl Connection {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, deadline: Instant::now() + DEADLINE, request: Vec::new(), unsent: None })
    }

    fn interest(&self) -> PollFlags {
        if self.unsent.is_some() { PollFlags::OUT } else { PollFlags::IN }
    }

    /// Does what can be done without waiting. Returns whether anything is left to do.
    fn advance(&mut self, answer: &dyn Fn(&str) -> Response) -> io::Result<bool> {
        if self.unsent.is_none() {
            let mut room = [0; MOST_REQUEST_BYTES];
            let count = self.stream.read(&mut room)?;
            self.request.extend(&room[..count]);
            self.unsent = respond(&self.request, answer);
            if self.unsent.is_none() {
                return Ok(count > 0);
            }
        }
        let unsent = self.unsent.get_or_insert_default();
        unsent.drain(..self.stream.write(unsent)?);
        if unsent.is_empty() {
            self.stream.shutdown(Shutdown::Write)?;
        }
        Ok(!unsent.is_empty())
    }
}

/// Returns `None` while the request is not whole.
fn respond(request: &[u8], answer: &dyn Fn(&str) -> Response) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    let response = match (parsed.parse(request), parsed.method, parsed.path) {
        _ if request.len() > MOST_REQUEST_BYTES => Response::text(
            "431 Request Header Fields Too Large",
            "A request may have at most 16 KiB.\n",
        ),
        (Ok(httparse::Status::Partial), ..) => return None,
        (Ok(_), Some("GET" | "HEAD"), Some(target)) => answer(target.split('?').next()?),
        (Ok(_), ..) => Response::text("405 Method Not Allowed", "Use GET.\n"),
        (Err(error), ..) => {
            Response::text("400 Bad Request", format!("That is no HTTP request: {error}.\n"))
        }
    };
    Some(response.bytes(parsed.method != Some("HEAD")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn answered(request: &[u8]) -> Option<String> {
        let bytes = respond(request, &|path| Response::text("200 OK", format!("<{path}>")))?;
        Some(String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn each_kind_of_request_has_its_status() {
        let status = |request: &[u8]| answered(request).unwrap()[9..12].to_owned();
        assert!(
            answered(b"GET /metrics?x=1 HTTP/1.0\r\n\r\n").unwrap().ends_with("\r\n\r\n</metrics>")
        );
        assert!(answered(b"HEAD /healthz HTTP/1.1\n\n").unwrap().ends_with("close\r\n\r\n"));
        assert_eq!(status(b"POST /metrics HTTP/1.1\r\n\r\n"), "405");
        assert_eq!(status(b"\x16\x03\x01\x02\x00"), "400");
        assert_eq!(status(format!("GET /{}", "a".repeat(MOST_REQUEST_BYTES)).as_bytes()), "431");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_request_is_answered_only_once_it_is_whole(path in "/[a-z]{0,20}", value in "[ -~]{0,40}", cut: usize) {
            let request = format!("GET {path} HTTP/1.1\r\nAccept: {value}\r\n\r\n");
            prop_assert_eq!(answered(&request.as_bytes()[..cut % request.len()]), None);
            let body = format!("<{path}>");
            prop_assert!(answered(request.as_bytes()).unwrap().ends_with(&body));
        }

        #[test]
        fn any_bytes_get_a_status_line_or_nothing(bytes: Vec<u8>) {
            prop_assert!(answered(&bytes).is_none_or(|it| it.starts_with("HTTP/1.1 ")));
        }
    }
}
