//! `tine supervisor`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use tine_server::{Line, LocalNode, NodeSettings};

use crate::Result;
use crate::arguments::Resources;
use crate::commands::options;
use crate::console::Console;
use crate::serve::log_text;
use crate::settings::{TOKEN, variable};

/// The ways to a cluster.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Joining {
    /// ZooKeeper's servers, separated by commas. A path after the last keeps clusters apart
    #[arg(long, value_name = "HOST:PORT", env = "TINE_ZOOKEEPER", required = false)]
    pub zookeeper: String,
    /// What all nodes share, such as file:///shared/tine or s3://bucket/tine
    #[arg(long, value_name = "URL", env = "TINE_STORAGE", required = false)]
    pub storage: String,
    /// Where the other nodes reach this one [default: the address from which it reaches ZooKeeper]
    #[arg(long, value_name = "IP", env = "TINE_HOST")]
    pub host: Option<IpAddr>,
}

#[derive(Args)]
pub struct Supervisor {
    #[command(flatten)]
    joining: Joining,
    /// This node's own folder, for its id, its log and its workers' caches
    #[arg(long, value_name = "DIR", env = "TINE_STATE", required = false)]
    state: PathBuf,
    #[command(flatten)]
    resources: Resources,
}

pub fn run(supervisor: Supervisor, console: &Arc<Console>) -> Result {
    let Supervisor { joining: Joining { zookeeper, storage, host }, state, resources } = supervisor;
    let token = variable(TOKEN).ok_or(format!("set {TOKEN} to the cluster's token, which all its nodes must have"))?;
    let options = options(&resources, console);
    let (threads, memory_bytes, echoing) = (options.workers, options.memory_bytes, console.clone());
    let settings = NodeSettings { zookeeper, storage, token, host, state, threads, memory_bytes };
    let echo = move |line: &Line| echoing.say(format_args!("{}", log_text(line, true)));
    let node = console.ending_at_interrupt(|| LocalNode::join(settings, echo))?;
    node.supervise(&console.interrupt);
    Ok(())
}
