//! Continuous profiling of every JVM on a host.
//!
//! Four threads, so that none holds up another: `discovery` looks at processes, `collector` takes
//! samples in, `delivery` makes profiles of them, and a tokio runtime has the network.

mod collector;
mod delivery;
mod directory;
mod discovery;
mod http;
mod kubernetes;
mod labeller;
mod metrics;
mod push;
mod queue;
mod server;
mod service_name;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    os::fd::AsFd,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow};
use tokio::{net::TcpListener, runtime::Runtime};

use self::{
    collector::Collector,
    delivery::Delivery,
    directory::Directory,
    discovery::Discovery,
    kubernetes::{Pods, Watch},
    labeller::Labeller,
    metrics::Metrics,
    push::Pusher,
    queue::Queue,
};
use crate::{
    cli::{AgentArguments, MAX_LABEL_VALUE_BYTES},
    process::Process,
    recorder::Recorder,
};

/// Within the 30 seconds that Kubernetes allows by default.
const FLUSH_TIME: Duration = Duration::from_secs(15);
const SERVICE_NAME: &str = "service_name";

/// What tells one series of profiles from another.
type Labels = BTreeMap<String, String>;

/// Runs until `stop` is readable.
pub fn run(arguments: &AgentArguments, stop: &impl AsFd) -> Result<()> {
    for pid in &arguments.pids {
        Process::open(*pid)?;
    }
    let metrics = Arc::new(Metrics::new());
    let url = arguments.pyroscope_url.clone();
    let pusher = url.map(|url| Pusher::new(url, &arguments.push, metrics.clone())).transpose()?;
    let folder = arguments.output_dir.clone();
    let directory = folder.map(|it| Directory::open(it, arguments.output_dir_limit)).transpose()?;

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let pods = watch_pods(&runtime, arguments, &metrics)?;
    if let Some(address) = arguments.listen {
        listen(&runtime, address, &metrics)?;
    }
    let recorder = Recorder::new(&arguments.events, arguments.frequency)?;
    let queue = Arc::new(Queue::new(arguments.push.queue_limit, metrics.clone()));
    let pushing = pusher.map(|pusher| runtime.spawn(pusher.send_all(queue.clone())));

    let (found, changes) = mpsc::channel();
    let labeller = Labeller::new(arguments, pods);
    let discovery = Discovery::new(arguments, labeller, found, metrics.clone());
    thread::Builder::new().name("discovery".into()).spawn(|| discovery.run())?;
    // A disk that hangs stalls the collector in turn, which the health check then shows.
    let (ended, windows) = mpsc::sync_channel(1);
    let delivery = Delivery {
        directory,
        queue: pushing.is_some().then(|| queue.clone()),
        thread_labels: arguments.thread_labels,
        metrics: metrics.clone(),
    };
    let delivering =
        thread::Builder::new().name("delivery".into()).spawn(|| delivery.run(windows))?;

    let collected = Collector::new(recorder, changes, metrics).run(arguments.interval, stop, ended);
    let _ = delivering.join();
    queue.close();
    if let Some(pushing) = pushing
        && runtime.block_on(async { tokio::time::timeout(FLUSH_TIME, pushing).await }).is_err()
    {
        log::warn!("the server did not take the last {} profiles in time", queue.len());
    }
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    collected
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
