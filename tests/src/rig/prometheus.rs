//! Runs a real Prometheus that scrapes one agent, with the rules that jprof ships.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Agent, Daemon, free_port, get_json};
use crate::{programs::command, setting};

pub struct Prometheus {
    _daemon: Daemon,
    _folder: TempDir,
    address: String,
}

impl Prometheus {
    pub fn scraping(agent: &Agent) -> Self {
        let (folder, address) =
            (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let rules = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/monitoring/rules.yaml");
        let settings = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [rules],
            "scrape_configs": [{"job_name": "jprof", "static_configs": [{"targets": [agent.address]}]}],
        });
        fs::write(folder.path().join("prometheus.yml"), settings.to_string()).unwrap();
        let mut server = command(&format!(
            "{} --web.listen-address={address} --enable-feature=exemplar-storage",
            setting("JPROF_TEST_PROMETHEUS")
        ));
        server.current_dir(&folder);
        let mut daemon = Daemon::start(server);
        daemon.wait_for("Server is ready");
        Self { _daemon: daemon, _folder: folder, address }
    }

    /// Returns each series of the result, with its labels and its value.
    pub fn query(&self, expression: &str) -> Vec<(Value, f64)> {
        let value = |it: &Value| it["value"][1].as_str().unwrap().parse().unwrap();
        let data = self.ask("query", expression);
        data["result"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (it["metric"].clone(), value(it)))
            .collect()
    }

    /// Returns the trace ids in the exemplars of the series that `expression` selects.
    pub fn exemplars(&self, expression: &str) -> Vec<String> {
        let data = self.ask("query_exemplars", expression);
        let all =
            data.as_array().unwrap().iter().flat_map(|it| it["exemplars"].as_array().unwrap());
        all.map(|it| it["labels"]["trace_id"].as_str().unwrap().into()).collect()
    }

    fn ask(&self, path: &str, expression: &str) -> Value {
        let answer =
            get_json(&format!("http://{}/api/v1/{path}", self.address), &[("query", expression)]);
        assert_eq!(answer["status"], "success", "{expression}: {answer}");
        answer["data"].clone()
    }
}
