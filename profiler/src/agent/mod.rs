//! Continuous profiling of every JVM on a host.
//!
//! Four threads, so that none holds up another: `discovery` looks at processes, `collector` takes
//! samples in, `delivery` makes profiles of them, and a tokio runtime has the network.

mod backlog;
mod collector;
mod delivery;
mod discovery;
mod folder;
mod http;
mod kubernetes;
mod labeller;
mod metrics;
mod naming;
mod protocol;
mod push;
mod queue;
mod request_labels;
mod server;

use std::{
    net::SocketAddr,
    os::fd::AsFd,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use jprof_capture::{
    hotspot::context::Wanted, record::recorder::Recorder, target::process::Process,
};
use jprof_model::samples::{Labels, SERVICE_NAME};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::{net::TcpListener, runtime::Runtime};

pub use self::naming::{Service, main_class_of_jar};
use self::{
    collector::Collector,
    delivery::{Delivery, Server},
    discovery::Discovery,
    folder::Folder,
    kubernetes::{Pods, Watch},
    labeller::Labeller,
    metrics::Metrics,
    push::Pusher,
    queue::Queue,
};
use crate::cli::{AgentArguments, EventChoices, MAX_LABEL_VALUE_BYTES, Protocol, unused_rates};

/// From the signal to the exit, whatever hangs. Kubernetes allows 30 seconds by default.
const SHUTDOWN_TIME: Duration = Duration::from_secs(25);
/// How much of that the server gets.
const FLUSH_TIME: Duration = Duration::from_secs(20);

/// Runs until `stop` is readable.
pub fn run(arguments: &AgentArguments, stop: &impl AsFd) -> Result<()> {
    for pid in &arguments.pids {
        Process::open(*pid)?;
    }
    let metrics = Arc::new(Metrics::new());
    let mut pushers = Vec::new();
    for destination in arguments.destinations().map_err(anyhow::Error::msg)? {
        pushers.push((destination.protocol, Pusher::new(destination)?));
    }
    let open = |path| {
        let AgentArguments { output_dir_limit, format, interval, .. } = *arguments;
        Folder::open(path, output_dir_limit, format, interval, metrics.clone())
    };
    let folder = arguments.output_dir.clone().map(open).transpose()?;

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let pods = watch_pods(&runtime, arguments, &metrics)?;
    if let Some(address) = arguments.listen {
        listen(&runtime, address, &metrics)?;
    }
    let frequency = arguments.frequency.unwrap_or(AgentArguments::DEFAULT_FREQUENCY);
    let spans = arguments.spans || arguments.otlp_links;
    let context = Wanted { spans: spans || folder.is_some(), keys: arguments.context.keys() };
    let mut recorder = Recorder::new(arguments.events.plan(
        frequency,
        arguments.alloc_interval,
        arguments.format.keeps_time(),
        context,
    ))?;
    recorder.notices.add_once(unused_rates(
        arguments.frequency,
        arguments.alloc_interval,
        &arguments.events,
    ));
    let (mut servers, mut pushing) = (Vec::new(), Vec::new());
    for (protocol, pusher) in pushers {
        let queue = Arc::new(Queue::new(protocol.server(), arguments.queue_limit, metrics.clone()));
        pushing.push(runtime.spawn(pusher.send_all(queue.clone())));
        let gets_traces = protocol == Protocol::Otlp && arguments.otlp_links;
        servers.push(Server { protocol, queue, gets_traces });
    }
    let queues = Vec::from_iter(servers.iter().map(|server| server.queue.clone()));

    let (found, changes) = mpsc::channel();
    let labeller = Labeller::new(arguments, pods);
    let discovery = Discovery::new(arguments, labeller, found, metrics.clone());
    thread::Builder::new().name("discovery".into()).spawn(|| discovery.run())?;
    // A disk that hangs stalls the collector in turn, which the health check then shows.
    let (ended, rounds) = mpsc::sync_channel(1);
    let delivery = Delivery {
        folder,
        application: arguments.app.application(),
        servers,
        spans,
        thread_labels: arguments.thread_labels,
        metrics: metrics.clone(),
    };
    let delivering =
        thread::Builder::new().name("delivery".into()).spawn(|| delivery.run(rounds))?;

    bound_shutdown(stop, queues.clone())?;
    let collected = Collector::new(recorder, changes, metrics).run(arguments.interval, stop, ended);
    let end = Instant::now() + FLUSH_TIME;
    let _ = delivering.join();
    queues.iter().for_each(|queue| queue.close(end));
    for pushing in pushing {
        let _ = runtime.block_on(async { tokio::time::timeout_at(end.into(), pushing).await });
    }
    queues.iter().for_each(|queue| queue.report_unsent());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    collected
}

/// Ends the process if a disk keeps it from ending by itself, while there is still time to say so.
fn bound_shutdown(stop: &impl AsFd, queues: Vec<Arc<Queue>>) -> Result<()> {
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
    arguments: &AgentArguments,
    metrics: &Arc<Metrics>,
) -> Result<Option<Pods>> {
    let Some(node) = &arguments.kubernetes_node else { return Ok(None) };
    let pods = Pods::new(arguments.opt_in);
    runtime.spawn(Watch::new(node, pods.clone(), metrics.clone())?.run());
    Ok(Some(pods))
}

fn listen(runtime: &Runtime, address: SocketAddr, metrics: &Arc<Metrics>) -> Result<()> {
    let listener = runtime
        .block_on(TcpListener::bind(address))
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another --listen"))?;
    log::info!("listening on {}", listener.local_addr()?);
    runtime.spawn(server::serve(listener, metrics.clone()));
    Ok(())
}

/// Text from a process or a pod, in a form that any server takes. `None` if it is blank.
fn label_value(text: &str) -> Option<String> {
    let mut value = text.trim().replace(char::is_control, "_");
    value.truncate(value.floor_char_boundary(MAX_LABEL_VALUE_BYTES));
    Some(value).filter(|value| !value.is_empty())
}
