//! Continuous profiling of every JVM on a host.
//!
//! The work is split over four threads, so that none holds up another. `discovery` looks for JVMs,
//! `collector` takes samples in, `delivery` runs the pipeline that writes files and encodes
//! profiles, and a tokio runtime does everything that uses the network.

mod backlog;
mod collector;
mod delivery;
mod discovery;
#[cfg(test)]
mod examples;
mod folder;
mod health;
mod http;
mod kubernetes;
mod labeller;
mod metrics;
mod naming;
mod protocol;
mod push;
mod queue;
mod request_labels;
mod servers;
pub mod settings;
mod slow_requests;

use std::{
    net::SocketAddr,
    os::fd::AsFd,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use jprof_capture::{
    record::recorder::Recorder,
    target::process::{Process, cgroup::Cgroups},
};
use jprof_model::samples::{Labels, SERVICE_NAME};
use jprof_report::formats::pyroscope::MAX_LABEL_VALUE_BYTES;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::{net::TcpListener, runtime::Runtime};

pub use self::naming::{Service, main_class_of_jar};
use self::{
    collector::Collector,
    discovery::Discovery,
    folder::Folder,
    kubernetes::{Pods, Watch},
    labeller::Labeller,
    metrics::Metrics,
    push::Pusher,
    queue::Queue,
    servers::{Server, Servers},
    settings::{KubernetesSettings, Protocol, Settings},
    slow_requests::{Recordings, SlowRequests, Traces},
};

/// The longest time from the signal to the exit, whatever hangs. Kubernetes allows 30 seconds by default.
const SHUTDOWN_TIME: Duration = Duration::from_secs(25);
/// How long the servers get at shutdown to take the profiles that still wait for them.
const FLUSH_TIME: Duration = Duration::from_secs(20);

/// Runs until `stop` is readable.
pub fn run(settings: Settings, stop: &impl AsFd) -> Result<()> {
    for pid in &settings.discovery.pids {
        Process::open(*pid)?;
    }
    let metrics = Arc::new(Metrics::new());
    let all_servers = settings.servers.iter().chain(&settings.traces);
    let pushers = all_servers.clone().map(Pusher::new).collect::<Result<Vec<_>>>()?;
    let has_otlp = all_servers.into_iter().any(|server| server.protocol != Protocol::Pyroscope);
    let recordings = recordings(&settings);
    let open = |folder| Folder::open(folder, settings.interval, metrics.clone());
    let folder = settings.folder.map(open).transpose()?;

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let kubernetes = settings.discovery.kubernetes.as_ref();
    let pods = kubernetes.map(|it| watch_pods(&runtime, it, &metrics)).transpose()?;
    if let Some(address) = settings.listen {
        listen(&runtime, address, &metrics)?;
    }
    let mut recorder = Recorder::new(settings.plan)?;
    recorder.notices.add_once(settings.notice);
    if let Some(pods) = pods.clone() {
        recorder
            .set_disclosure_policy(Box::new(move |it| pods.disclosure(Cgroups::of(it).as_ref())));
    }

    let new_server = |server| Server::new(server, settings.push.queue_limit, metrics.clone());
    let servers = Vec::from_iter(settings.servers.iter().map(new_server));
    let new_queue =
        |_| Arc::new(Queue::new(Protocol::Traces, settings.push.queue_limit, metrics.clone()));
    let traces_queue = settings.traces.as_ref().map(new_queue);
    let queues = servers.iter().map(|server| server.queue.clone());
    let queues = Vec::from_iter(queues.chain(traces_queue.clone()));
    let mut push_tasks = Vec::new();
    for (pusher, queue) in pushers.into_iter().zip(&queues) {
        push_tasks.push(runtime.spawn(pusher.send_all(queue.clone())));
    }

    let (change_sender, changes) = mpsc::channel();
    let labeller = Labeller::new(&settings.discovery, pods, has_otlp);
    let discovery = Discovery::new(&settings.discovery, labeller, change_sender, metrics.clone());
    thread::Builder::new().name("discovery".into()).spawn(|| discovery.run())?;

    // Only one round can wait. So a disk that hangs stalls the collector too, which the health check shows.
    let (round_sender, rounds) = mpsc::sync_channel(1);
    let traces = traces_queue.map(|queue| Traces::new(queue, recordings));
    let slow_requests =
        settings.slow_nanos.map(|it| SlowRequests::new(it, traces, metrics.clone()));
    let servers = Servers::new(servers, settings.push);
    let mut pipeline = delivery::pipeline(metrics.clone(), slow_requests, folder, servers);
    pipeline.unasked_events = settings.unasked_events;
    let application = settings.application;
    let delivery = thread::Builder::new()
        .name("delivery".into())
        .spawn(move || delivery::run(pipeline, rounds, &application))?;

    enforce_shutdown_deadline(stop, queues.clone())?;
    let collector = Collector::new(recorder, changes, metrics);
    let collected = collector.run(settings.interval, stop, round_sender);
    let deadline = Instant::now() + FLUSH_TIME;
    let _ = delivery.join();
    queues.iter().for_each(|queue| queue.close(deadline));
    for task in push_tasks {
        let _ = runtime.block_on(async { tokio::time::timeout_at(deadline.into(), task).await });
    }
    queues.iter().for_each(|queue| queue.report_unsent());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    collected
}

/// Returns where `report` finds single requests, which only a format with times keeps.
fn recordings(settings: &Settings) -> Option<Recordings> {
    let folder = settings.folder.as_ref().filter(|it| it.format.keeps_time())?;
    let in_pod = settings.discovery.kubernetes.as_ref().and_then(|_| kubernetes::exec_command());
    let program = in_pod.unwrap_or_else(|| vec!["sudo".into(), "jprof".into()]);
    Some(Recordings { program, folder: std::path::absolute(&folder.path).ok()? })
}

/// Starts a thread that ends the process if a hanging disk delays its exit. The thread acts before
/// a supervisor would kill the process, so that the log can still say what is lost.
fn enforce_shutdown_deadline(stop: &impl AsFd, queues: Vec<Arc<Queue>>) -> Result<()> {
    let stop = stop.as_fd().try_clone_to_owned()?;
    thread::Builder::new().name("shutdown".into()).spawn(move || {
        while poll(&mut [PollFd::new(&stop, PollFlags::IN)], None).is_err() {}
        thread::sleep(SHUTDOWN_TIME);
        log::warn!("the last round of profiles could not be finished in time, and is lost");
        queues.iter().for_each(|queue| queue.report_unsent());
        std::process::exit(0);
    })?;
    Ok(())
}

fn watch_pods(
    runtime: &Runtime,
    settings: &KubernetesSettings,
    metrics: &Arc<Metrics>,
) -> Result<Pods> {
    let pods = Pods::new(settings.is_opt_in);
    runtime.spawn(Watch::new(&settings.node, pods.clone(), metrics.clone())?.run());
    Ok(pods)
}

fn listen(runtime: &Runtime, address: SocketAddr, metrics: &Arc<Metrics>) -> Result<()> {
    let listener = runtime
        .block_on(TcpListener::bind(address))
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another --listen"))?;
    log::info!("listening on {}", listener.local_addr()?);
    runtime.spawn(health::serve(listener, metrics.clone()));
    Ok(())
}

/// Turns text from a process or a pod into a label value that any server takes. Returns `None` for blank text.
fn label_value(text: &str) -> Option<String> {
    let mut value = text.trim().replace(char::is_control, "_");
    value.truncate(value.floor_char_boundary(MAX_LABEL_VALUE_BYTES));
    Some(value).filter(|value| !value.is_empty())
}
