//! Tests of the polls, on heaps that are built by hand.

mod asynchronous;
mod reactor_netty;
mod tomcat;

use super::{Poll, Ports, Readiness, Reads, Servers, Sighting};
use crate::hotspot::fake::{FakeJvm, Mode};

const LOCAL_PORT: u16 = 8080;
const ADDRESS: &str = "java/net/InetSocketAddress";
const ADDRESS_HOLDER: &str = "java/net/InetSocketAddress$InetSocketAddressHolder";
const TASK_HOLDER: &str = "java/lang/Thread$FieldHolder";

/// A fake JVM, with the list of its threads and what the polls have learnt of it.
struct Polled {
    jvm: FakeJvm,
    threads: Vec<u64>,
    servers: Servers,
}

impl Polled {
    fn new(mode: Mode) -> Self {
        let jvm = FakeJvm::new(mode);
        jvm.class(ADDRESS, &["holder"]);
        jvm.class(ADDRESS_HOLDER, &["int port"]);
        jvm.class(TASK_HOLDER, &["task"]);
        Self { jvm, threads: Vec::new(), servers: Servers::default() }
    }

    /// Starts a platform thread, and returns its `JavaThread*`.
    fn start_thread(&mut self, id: u64, task: u64) -> u64 {
        let thread = self.jvm.thread();
        self.jvm.set(thread, "tid", id);
        self.jvm.set(thread, "holder", self.jvm.object(TASK_HOLDER, &[("task", task)]));
        *self.threads.push_mut(self.jvm.java_thread(thread))
    }

    /// Makes a channel of this class, with the addresses of a connection.
    fn channel(&self, class: &str, peer_port: u16) -> u64 {
        let address = |port: u16| {
            let holder = self.jvm.object(ADDRESS_HOLDER, &[("port", port.into())]);
            self.jvm.object(ADDRESS, &[("holder", holder)])
        };
        let addresses =
            [("remoteAddress", address(peer_port)), ("localAddress", address(LOCAL_PORT))];
        self.jvm.object(class, &addresses)
    }

    /// Polls the JVM, and calls `before_describing` for each request once its ports have been read.
    fn poll_with(&mut self, before_describing: impl Fn(&FakeJvm)) -> Poll {
        let jvm = self.jvm.attach();
        self.servers.notice(&jvm, |_| true);
        let is_wanted = |_: &_| {
            before_describing(&self.jvm);
            Reads { description: true, call: true }
        };
        self.servers.poll_threads(&jvm, self.threads.clone(), &|_| true, &is_wanted)
    }

    fn sightings(&mut self) -> Vec<Sighting> {
        let mut sightings = self.poll_with(|_| {}).sightings;
        sightings.sort_by_key(|it| it.key.ports.peer);
        sightings
    }

    /// Returns the pattern of each request in flight, in order of their ports.
    fn patterns(&mut self) -> Vec<String> {
        let descriptions = self.sightings().into_iter().map(|it| it.description.unwrap());
        descriptions.map(|it| it.pattern.unwrap_or_default()).collect()
    }

    fn readiness(&self, server: &str) -> Readiness {
        self.servers.readiness().find(|it| it.0 == server).unwrap().1
    }
}

fn ports(peer: u16) -> Ports {
    Ports { peer, local: LOCAL_PORT }
}

#[test]
fn a_jvm_has_nothing_to_poll_until_it_has_loaded_a_server() {
    let jvm = FakeJvm::new(Mode::USUAL).attach();
    let mut servers = Servers::default();
    servers.notice(&jvm, |_| false);
    assert!(servers.is_empty());
    for _ in 0..2 {
        servers.notice(&jvm, |class| class.contains("tomcat"));
    }
    assert_eq!(Vec::from_iter(servers.readiness()), [("Tomcat", Readiness::NotStarted)]);
}
