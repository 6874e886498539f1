//! Turns options into the plain settings of the recorder and the agent, which exist only on Linux.

use std::time::Duration;

use jprof_capture::{bpf::Effort, hotspot::context::Wanted, record::recorder::Plan};
use jprof_model::{events::Event, request::ROUTE};
use jprof_report::explain::DEFAULT_SLOW_NANOS;

use super::{AgentArguments, EventChoices, choices::EventChoice, unused_rates};
use crate::agent::settings::{
    DiscoverySettings, FolderSettings, KubernetesSettings, Protocol, PushSettings, ServerSettings,
    Settings,
};

const DEFAULT_AGENT_FREQUENCY: u32 = 19;
/// A JFR file names each method and stack once, so longer files take less room. But the requests in
/// a folder are explained with the two minutes around them, which must hold whole files.
const FILE_TIME: Duration = Duration::from_secs(60);
/// Pyroscope takes 30 labels, and jprof needs some of them for its own.
const MAX_LABELS: usize = 20;

/// Returns what to record. An event that only `-e all` asks for is optional, so it is left out where
/// it is not available.
pub fn plan(
    events: &[EventChoice],
    frequency: u32,
    interval: Option<u32>,
    is_stored: bool,
    context: Wanted,
) -> Plan {
    Plan {
        optional: &events.all() - &events.named(),
        events: events.all(),
        effort: Effort::DETAILED,
        frequency,
        interval,
        is_stored,
        is_explained: false,
        ends_early_after: None,
        context,
        jvms: None,
    }
}

impl AgentArguments {
    /// Fails, with a message for the user, if the options do not go together.
    pub fn settings(&self) -> Result<Settings, String> {
        self.check()?;
        let mut servers = self.servers()?;
        let traces = servers.pop_if(|server| server.protocol == Protocol::Traces);
        let slow_nanos = self.slower_than.map_or(DEFAULT_SLOW_NANOS, |it| it.as_nanos() as u64);
        let slow_nanos = self.explains().then_some(slow_nanos);
        self.context.check()?;

        let pushes_spans = self.spans || self.otlp_links;
        // Files always have spans, so they are read for a folder too.
        let reads_spans = pushes_spans || self.output_dir.is_some() || self.explains();
        let context =
            Wanted { spans: reads_spans, parents: traces.is_some(), keys: self.context.keys() };
        let frequency = self.frequency.unwrap_or(DEFAULT_AGENT_FREQUENCY);
        let kubernetes = |node| KubernetesSettings { node, is_opt_in: self.opt_in };
        let folder = |path| FolderSettings {
            path,
            format: self.format,
            limit: self.output_dir_limit,
            file_time: FILE_TIME,
        };
        let events = self.recorded_events();
        let plan = plan(&events, frequency, self.alloc_interval, self.format.keeps_time(), context);
        Ok(Settings {
            unasked_events: &plan.events - &self.events.all(),
            plan: Plan {
                effort: Effort::ALWAYS_ON,
                is_explained: self.explains(),
                ends_early_after: slow_nanos.filter(|_| traces.is_some()),
                ..plan
            },
            notice: unused_rates(self.frequency, self.alloc_interval, &events),
            traces,
            slow_nanos,
            interval: self.interval,
            discovery: DiscoverySettings {
                pids: self.pids.iter().copied().collect(),
                cgroups: self.cgroups.clone(),
                kubernetes: self.kubernetes_node.clone().map(kubernetes),
                labels: self.labels.iter().cloned().collect(),
                debug_non_safepoints: self.debug_non_safepoints,
            },
            application: self.app.application(),
            folder: self.output_dir.clone().map(folder),
            servers,
            push: PushSettings {
                thread_labels: self.thread_labels,
                spans: pushes_spans,
                has_route_key: self.context.keys().iter().any(|key| key == ROUTE),
                queue_limit: self.queue_limit,
            },
            listen: self.listen,
        })
    }

    /// Traces cannot do without `wall`. The other events that name culprits are taken where they can be had.
    fn recorded_events(&self) -> Vec<EventChoice> {
        let for_traces =
            self.traces_url.iter().flat_map(|_| [EventChoice::One(Event::WALL), EventChoice::All]);
        self.events.iter().cloned().chain(for_traces).collect()
    }

    /// Whether slow requests are explained. That takes memory, so for metrics alone it must be asked for.
    fn explains(&self) -> bool {
        let has_metrics = self.listen.is_some() && self.events.all().contains(&Event::WALL);
        self.traces_url.is_some() || (has_metrics && self.slower_than.is_some())
    }

    /// Checks what the parser of a single option cannot.
    fn check(&self) -> Result<(), String> {
        let needs_end = |event: Event| Some((event.name, event.continuous_substitute?));
        if self.labels.len() > MAX_LABELS {
            Err(format!("there are too many labels; give at most {MAX_LABELS}"))
        } else if let Some((name, substitute)) = self.events.all().into_iter().find_map(needs_end) {
            Err(format!(
                "{name} is known only when a recording ends, and the agent never ends; record with `jprof --pid PID -e {name}`, or give the agent {substitute}"
            ))
        } else if self.opt_in && self.kubernetes_node.is_none() {
            Err("--opt-in goes by pods' annotations; add --kubernetes-node".into())
        } else if self.format.keeps_time() && self.output_dir.is_none() {
            Err("--format is that of the files in a folder; add --output-dir".into())
        } else if self.slower_than.is_some() && !self.explains() {
            Err("--slower-than is for traces and metrics; add --traces-url, or --listen with -e all".into())
        } else if self.otlp_links && self.otlp_url.is_none() {
            Err("--otlp-links is for OTLP; add --otlp-url, or for Pyroscope give --spans".into())
        } else {
            Ok(())
        }
    }

    /// The access options without a prefix are Pyroscope's. If another server is the only one, they
    /// serve for that server too, since they cannot be meant for anything else.
    fn servers(&self) -> Result<Vec<ServerSettings>, String> {
        let unprefixed = self.pyroscope_access.access();
        let candidates = [
            (Protocol::Otlp, &self.otlp_url, self.otlp_access.access()),
            (Protocol::Pyroscope, &self.pyroscope_url, unprefixed.clone()),
            (Protocol::Traces, &self.traces_url, self.traces_access.access()),
        ];
        let is_only_server = candidates.iter().filter(|(_, url, _)| url.is_some()).count() == 1;
        let mut servers = Vec::new();
        for (protocol, url, own) in candidates {
            let Some(url) = url.clone() else { continue };
            let unprefixed = unprefixed.clone()?;
            let fallback = if is_only_server { unprefixed } else { unprefixed.certificates_only() };
            let gets_trace_ids = protocol == Protocol::Otlp && self.otlp_links;
            servers.push(ServerSettings {
                protocol,
                url,
                access: own?.or(fallback),
                gets_trace_ids,
            });
        }
        Ok(servers)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::{
        access::{Credentials, Secret},
        cli::{Arguments, Command, LinuxCommand},
    };

    fn settings(options: &str) -> Result<Settings, String> {
        let words = ["jprof", "agent"].into_iter().chain(options.split_whitespace());
        let Some(Command::Linux(LinuxCommand::Agent(agent))) = Arguments::parse_from(words).command
        else {
            panic!()
        };
        agent.settings()
    }

    /// Returns a line for each server, with its tenant, its token file and its file of certificates.
    fn access(options: &str) -> Vec<String> {
        let describe = |ServerSettings { protocol, access, .. }| {
            let token = match access.credentials {
                Some(Credentials::Bearer(Secret::File(path))) => path,
                _ => "-".into(),
            };
            let tenant = access.tenant.as_ref().map_or("-", |it| it.to_str().unwrap());
            let certificates = access.ca_file.unwrap_or("-".into());
            format!("{protocol:?} {tenant} {} {}", token.display(), certificates.display())
        };
        let Settings { servers, traces, .. } = settings(options).unwrap();
        servers.into_iter().chain(traces).map(describe).collect()
    }

    #[test]
    fn traces_turn_on_what_they_need_but_add_no_profile() {
        let Settings { plan, unasked_events, slow_nanos, push, .. } =
            settings("--traces-url http://a --pyroscope-url http://b --slower-than 1s").unwrap();
        assert!(
            [Event::WALL, Event::LOCK_HOLDER, Event::ALLOC]
                .iter()
                .all(|it| plan.events.contains(it))
        );
        assert!(plan.optional.contains(&Event::ALLOC) && !plan.optional.contains(&Event::WALL));
        assert_eq!(&plan.events - &unasked_events, [Event::CPU].into());
        assert_eq!([slow_nanos, plan.ends_early_after], [Some(1_000_000_000); 2]);
        assert!(plan.context.spans && plan.context.parents && !push.spans);
    }

    #[test]
    fn metrics_of_slow_requests_need_a_threshold_a_port_and_all_of_a_threads_time() {
        let of = |options| settings(&format!("--output-dir a {options}"));
        assert_eq!(of("--listen 0 -e all").unwrap().slow_nanos, None);
        let Settings { slow_nanos, plan, .. } = of("--listen 0 -e all --slower-than 1s").unwrap();
        assert_eq!([slow_nanos, plan.ends_early_after], [Some(1_000_000_000), None]);
        for options in ["--slower-than 1s -e all", "--slower-than 1s --listen 0"] {
            assert!(of(options).err().unwrap().contains("add --traces-url"));
        }
    }

    #[test]
    fn a_credential_goes_to_one_server_only() {
        let pyroscope = "--pyroscope-url http://a";
        let otlp = "--otlp-url http://b";
        let plain = "--tenant a --bearer-token-file a --ca-file a";
        let own = "--otlp-tenant b --otlp-bearer-token-file b --otlp-ca-file b";
        for (options, expected) in [
            ([pyroscope, otlp, plain, ""], &["Otlp - - a", "Pyroscope a a a"][..]),
            ([pyroscope, otlp, "", own], &["Otlp b b b", "Pyroscope - - -"]),
            ([pyroscope, otlp, plain, own], &["Otlp b b b", "Pyroscope a a a"]),
            (["", otlp, plain, ""], &["Otlp a a a"]),
            (["--traces-url http://c", "", plain, ""], &["Traces a a a"]),
            (["--traces-url http://c", otlp, plain, own], &["Otlp b b b", "Traces - - a"]),
            (["", otlp, plain, own], &["Otlp b b b"]),
            ([pyroscope, "", "", own], &["Pyroscope - - -"]),
        ] {
            assert_eq!(access(&options.join(" ")), expected, "{options:?}");
        }
    }

    #[test]
    fn trace_ids_go_only_to_the_otlp_receiver_and_only_with_otlp_links() {
        let with_trace_ids = |option| {
            let options = format!("--pyroscope-url http://a --otlp-url http://b {option}");
            let servers = settings(&options).unwrap().servers.into_iter();
            Vec::from_iter(servers.filter(|it| it.gets_trace_ids).map(|it| it.protocol))
        };
        assert_eq!(with_trace_ids("--spans"), []);
        assert_eq!(with_trace_ids("--otlp-links"), [Protocol::Otlp]);
    }

    #[test]
    fn an_event_that_needs_the_end_of_a_recording_is_refused_with_its_substitute() {
        let problem = settings("--output-dir a -e cpu,native-leak").err().unwrap();
        assert!(
            problem.starts_with("native-leak ") && problem.ends_with(" native-alloc"),
            "{problem}"
        );
        assert!(settings("--output-dir a -e all,native-alloc").is_ok());
    }

    #[test]
    fn spans_are_read_for_a_folder_but_pushed_only_when_asked_for() {
        for (options, is_read, is_pushed) in [
            ("", false, false),
            ("--output-dir a", true, false),
            ("--spans", true, true),
            ("--otlp-links", true, true),
        ] {
            let Settings { plan, push, .. } =
                settings(&format!("--otlp-url http://b {options}")).unwrap();
            assert_eq!((plan.context.spans, push.spans), (is_read, is_pushed), "{options}");
        }
    }
}
