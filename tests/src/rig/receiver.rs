//! A mock server that accepts profiles by Pyroscope's protocol or by OTLP. It checks them strictly,
//! and can be made to fail.

use std::{
    collections::BTreeMap,
    io::{self, BufReader, Read, Write},
    net::{SocketAddr, TcpListener},
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::{HttpRequest, limits, otlp, wait_until};
use crate::Profile;

/// The delay before a successful answer. Pyroscope answers only once it has stored a profile.
const LATENCY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Accept,
    /// Answers with this status.
    Fail(u16),
    /// Answers 400 for this service alone.
    Refuse(&'static str),
    /// Answers 429 for this service alone, with a `Retry-After` of this many seconds.
    Throttle(&'static str, u32),
    /// Answers 401 unless the request has this `Authorization`.
    RequireAuthorization(&'static str),
    /// Answers 307, which asks for the same request to be sent to this server.
    Redirect(SocketAddr),
    Hang,
    Disconnect,
}

#[derive(Clone)]
pub struct Push {
    /// The request's path, or a whole URL if the request was meant for a proxy.
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    /// The profile types, in the form in which Pyroscope names them.
    pub profile_types: Vec<String>,
    pub start: Duration,
    pub duration: Duration,
    pub profile: Profile,
}

#[derive(Default)]
struct State {
    mode: Mode,
    accepted: Vec<Push>,
    throttled: Vec<Instant>,
    violations: Vec<&'static str>,
}

pub struct Receiver {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub fn start() -> Self {
        Self::serving(None)
    }

    /// Starts a server with TLS. `folder` must hold the files from `make_certificates`.
    pub fn start_with_tls(folder: &Path) -> Self {
        let chain = vec![CertificateDer::from_pem_file(folder.join("server.crt")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
        #[expect(deprecated, reason = "ring is the only provider that is built")]
        let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
        Self::serving(Some(Arc::new(config.unwrap())))
    }

    fn serving(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = receiver.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (state, tls) = (state.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(it) => {
                        serve(StreamOwned::new(ServerConnection::new(it).unwrap(), stream), &state)
                    }
                    None => serve(stream, &state),
                });
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set(&self, mode: Mode) {
        self.state.lock().unwrap().mode = mode;
    }

    pub fn clear_pushes(&self) {
        self.state.lock().unwrap().accepted.clear();
    }

    /// Returns the accepted pushes in the order of their arrival. Fails if any push so far was
    /// invalid.
    pub fn pushes(&self) -> Vec<Push> {
        let state = self.state.lock().unwrap();
        assert!(state.violations.is_empty(), "{:?}", state.violations);
        state.accepted.clone()
    }

    /// Returns the arrival time of each request that was throttled.
    pub fn throttled(&self) -> Vec<Instant> {
        self.state.lock().unwrap().throttled.clone()
    }

    pub fn pushes_of(&self, service: &str) -> Vec<Push> {
        self.pushes().into_iter().filter(|push| push.labels["service_name"] == service).collect()
    }

    pub fn profile_of(&self, service: &str) -> Profile {
        Profile {
            samples: self
                .pushes_of(service)
                .into_iter()
                .flat_map(|it| it.profile.samples)
                .collect(),
        }
    }

    /// Waits for `more` further pushes of `service`, and returns the last.
    #[track_caller]
    pub fn wait_for(&self, service: &str, more: usize) -> Push {
        let wanted = self.pushes_of(service).len() + more;
        wait_until(&format!("{service} was pushed"), || self.pushes_of(service).len() >= wanted);
        self.pushes_of(service).pop().unwrap()
    }
}

/// Answers one request, after which the connection is closed.
fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let Some(HttpRequest { first_line, headers, mut body }) = HttpRequest::read(&mut stream) else {
        return Ok(());
    };
    let push = parse(&first_line, headers, &body);
    let (mut state, mut more_headers) = (state.lock().unwrap(), String::new());
    let (status, reason) = match (state.mode, push) {
        (_, Err(violation)) => {
            state.violations.push(violation);
            (400, violation)
        }
        (Mode::Disconnect, _) => return Ok(()),
        (Mode::Hang, _) => {
            drop(state);
            return stream.read_to_end(&mut body).map(drop);
        }
        (Mode::Fail(status), _) => (status, "not now"),
        (Mode::Refuse(service), Ok(push)) if push.labels["service_name"] == service => {
            (400, "no\u{1b}[2J such\nthing")
        }
        (Mode::Throttle(service, seconds), Ok(push)) if push.labels["service_name"] == service => {
            state.throttled.push(Instant::now());
            more_headers = format!("retry-after: {seconds}\r\n");
            (429, "too much")
        }
        (Mode::RequireAuthorization(wanted), Ok(push))
            if push.headers.get("authorization").is_none_or(|it| it != wanted) =>
        {
            (401, "who is it")
        }
        (Mode::Redirect(address), Ok(push)) => {
            more_headers = format!("location: http://{address}{}\r\n", push.target);
            (307, "moved")
        }
        (_, Ok(push)) => {
            state.accepted.push(push);
            (200, "")
        }
    };
    drop(state);
    if status == 200 {
        thread::sleep(LATENCY);
    }
    let length = reason.len();
    let response = format!(
        "HTTP/1.1 {status} \r\nconnection: close\r\n{more_headers}content-length: {length}\r\n\r\n{reason}"
    );
    stream.get_mut().write_all(response.as_bytes())?;
    stream.get_mut().flush()
}

fn parse(
    request: &str,
    headers: BTreeMap<String, String>,
    body: &[u8],
) -> Result<Push, &'static str> {
    let target = request.strip_prefix("POST ").and_then(|rest| rest.strip_suffix(" HTTP/1.1"));
    if let Some(target) = target.filter(|it| it.ends_with("/v1development/profiles")) {
        return otlp::parse(target, headers, body);
    }
    let target =
        target.filter(|it| it.ends_with("/push.v1.PusherService/Push")).ok_or("a wrong route")?;
    headers
        .get("content-type")
        .filter(|it| *it == "application/proto")
        .ok_or("a wrong content type")?;
    let (labels, file) = limits::check(body)?;
    let type_name = |it: &jprof_proto::pprof::ValueType| {
        format!("{}:{}", file.string_table[it.kind as usize], file.string_table[it.unit as usize])
    };
    let period = type_name(file.period_type.as_ref().ok_or("no period type")?);
    let types = file
        .sample_type
        .iter()
        .map(|it| format!("{}:{}:{period}", labels["__name__"], type_name(it)));
    Ok(Push {
        target: target.into(),
        profile_types: types.collect(),
        start: Duration::from_nanos(file.time_nanos as u64),
        duration: Duration::from_nanos(file.duration_nanos as u64),
        profile: Profile::from(&file),
        headers,
        labels,
    })
}
