use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::format::Format;

/// A stream query engine: scripts in SQL or pipelines, exactly-once state, and DRPC.
#[derive(Parser)]
#[command(name = "tine", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a script until its input ends
    Run(Run),
    /// Run SQL on the state in a folder
    Query(Query),
    /// Call a DRPC function on the state in a folder
    Call(Call),
    /// Show a script's spouts, bolts and state, without running it
    Explain(Explain),
    /// Keep topologies running, and answer DRPC calls over HTTP
    Serve(Serve),
    /// Inspect, verify, back up or restore a state folder
    State(crate::state::State),
}

impl Command {
    pub fn format(&self) -> Format {
        match self {
            Self::Run(Run { format, .. })
            | Self::Query(Query { reading: Reading { format, .. }, .. })
            | Self::Call(Call { reading: Reading { format, .. }, .. }) => *format,
            Self::State(state) => state.format,
            _ => Format::Table,
        }
    }
}

#[derive(Args)]
pub struct Run {
    /// The script, in SQL, pipelines or both
    pub script: PathBuf,
    #[command(flatten)]
    pub parameters: Parameters,
    /// Keep state in this folder, and resume from it. Without it nothing is kept
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// The topology's name [default: the script's file name, less its extension]
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub resources: Resources,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// No input will follow this run's, so close every window at its end
    #[arg(long)]
    pub drain: bool,
    /// Discard the topology's state, and start afresh
    #[arg(long)]
    pub reset: bool,
}

#[derive(Args)]
pub struct Query {
    /// One or more statements
    pub sql: String,
    #[command(flatten)]
    pub parameters: Parameters,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
#[command(mut_arg("state", |state| state.required(true)))]
pub struct Call {
    pub function: String,
    /// The function's text argument, or a value for each of its parameters
    #[arg(allow_negative_numbers = true)]
    pub args: Vec<String>,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct Explain {
    pub script: PathBuf,
    #[command(flatten)]
    pub parameters: Parameters,
}

#[derive(Args)]
pub struct Serve {
    /// Scripts to start or update. Every other topology in the folder resumes
    pub scripts: Vec<PathBuf>,
    #[command(flatten)]
    pub parameters: Parameters,
    #[arg(long, value_name = "DIR", default_value = "tine-data")]
    pub state: PathBuf,
    /// Where HTTP listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub http: String,
    /// Where the Postgres protocol listens, or `off`
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5433")]
    pub pg: String,
    /// Where Storm's Thrift DRPC listens, or `off`
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3772")]
    pub thrift: String,
    /// Let Thrift, which has no token, listen beyond loopback
    #[arg(long)]
    pub thrift_open: bool,
    /// Take the admin token from other hosts even without TLS
    #[arg(long)]
    pub allow_plain_text: bool,
    /// A certificate chain in PEM form, for HTTP and Postgres
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
pub struct Reading {
    /// The state folder
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Needed only where a name is in several topologies
    #[arg(long)]
    pub topology: Option<String>,
    #[command(flatten)]
    pub resources: Resources,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Args)]
pub struct Parameters {
    /// Gives ${NAME} a value
    #[arg(short = 'p', long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub values: Vec<(String, String)>,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

#[derive(Args, Default)]
pub struct Resources {
    /// Threads for each topology [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub workers: Option<u16>,
    /// The memory to stay within, such as 512M [default: half of the machine's or container's]
    #[arg(long, value_name = "SIZE", value_parser = tine_engine::parse_size)]
    pub memory: Option<u64>,
}
