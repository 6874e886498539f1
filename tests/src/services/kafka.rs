//! Runs a real Kafka broker on loopback, and a consumer of it.

use std::{fs, net::TcpStream};

use tempfile::TempDir;

use crate::{
    Jdk, Workload, output,
    rig::{Daemon, free_port, wait_until},
    setting,
};

const CLUSTER_ID: &str = "MkU3OEVBNTcwNTJENDM2Qk";

/// The consumer comes first here, so that it ends before its broker.
pub struct Kafka {
    pub consumer: Workload,
    _broker: Daemon,
    _data: TempDir,
}

impl Kafka {
    /// Returns once the consumer has had a slow record, and so has loaded its classes.
    pub fn start(jdk: &Jdk) -> Self {
        let (folder, data) = (setting("JPROF_TEST_SERVICES"), tempfile::tempdir().unwrap());
        let [port, controller] = [free_port(), free_port()];
        let file = data.path().join("server.properties");
        let settings = [
            "process.roles=broker,controller",
            "node.id=1",
            &format!("controller.quorum.voters=1@127.0.0.1:{controller}"),
            &format!("listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}"),
            "controller.listener.names=CONTROLLER",
            &format!("log.dirs={}", data.path().join("log").display()),
            "offsets.topic.replication.factor=1",
            "offsets.topic.num.partitions=1",
            "group.initial.rebalance.delay.ms=0",
        ];
        fs::write(&file, settings.join("\n")).unwrap();
        let java = |arguments: String| {
            jdk.command(&format!(
                "-XX:TieredStopAtLevel=1 -cp {folder}/classes/orders:{folder}/kafka/* {arguments}"
            ))
        };
        let file = file.display();
        output(java(format!("kafka.tools.StorageTool format -t {CLUSTER_ID} -c {file}")));
        let broker = Daemon::start(java(format!("kafka.Kafka {file}")));
        wait_until("the broker listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let mut consumer =
            Workload::spawn(java(format!("-Dbroker=127.0.0.1:{port} example.kafka.Orders")));
        for _ in 0..2 {
            consumer.wait_for("turn");
        }
        Self { consumer, _broker: broker, _data: data }
    }
}
