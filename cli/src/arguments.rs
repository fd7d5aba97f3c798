use std::path::PathBuf;

use clap::builder::RangedI64ValueParser;
use clap::{Args, Parser, Subcommand};
use reqwest::Url;

use crate::format::Format;
use crate::serve::Serve;

pub const DEFAULT_STATE: &str = "tine-data";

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
    /// Run SQL on a state folder or a server
    Query(Query),
    /// Call a DRPC function on a state folder or a server
    Call(Call),
    /// Type statements at a prompt
    Repl(Reading),
    /// Show a script's spouts, bolts and state, without running it
    Explain(Explain),
    /// Keep topologies running, and serve them over HTTP, the Postgres protocol and Thrift
    Serve(Serve),
    /// Serve a cluster's topologies, and assign their workers to its nodes
    Nimbus(crate::serve::Nimbus),
    /// Make this machine a node of a cluster, and keep its workers running
    Supervisor(crate::supervisor::Supervisor),
    /// What a supervisor starts
    #[command(hide = true)]
    Worker,
    /// Start a script on a server, or update the topology that it made
    Submit(Submit),
    /// List a server's topologies
    List(List),
    /// Resume a topology's sources, or revive one that was killed
    Activate(Named),
    /// Pause a topology's sources
    Deactivate(Named),
    /// Change a topology's number of workers
    Rebalance(Rebalance),
    /// Stop topologies. Their state is kept, unless --purge is given
    Kill(Kill),
    /// Print a topology's log, or the whole server's
    Logs(Logs),
    /// Print a link that opens the web UI
    Ui(Place),
    /// Print the server's token
    Token(Token),
    /// Show the settings and where each came from, or a server's
    Config(Config),
    /// Inspect, verify, back up or restore a state folder
    State(crate::state::State),
    /// Write the example scripts and their data into DIR/examples. No file is overwritten
    Examples {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Print the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn format(&self) -> Format {
        match self {
            Self::Run(Run { format, .. })
            | Self::Query(Query { reading: Reading { format, .. }, .. })
            | Self::Call(Call { reading: Reading { format, .. }, .. })
            | Self::Repl(Reading { format, .. })
            | Self::List(List { format, .. })
            | Self::Config(Config { format, .. }) => *format,
            Self::State(state) => state.format,
            _ => Format::Table,
        }
    }

    /// Whether Ctrl-C leaves it something to commit, cancel or tidy. Any other just ends.
    pub fn ends_gently(&self) -> bool {
        matches!(
            self,
            Self::Run(_)
                | Self::Query(_)
                | Self::Repl(_)
                | Self::Serve(_)
                | Self::Nimbus(_)
                | Self::Supervisor(_)
                | Self::Logs(_)
                | Self::State(_)
        )
    }

    pub fn place(&mut self) -> Option<&mut Place> {
        match self {
            Self::Query(Query { reading, .. }) | Self::Call(Call { reading, .. }) | Self::Repl(reading) => {
                Some(&mut reading.place)
            }
            Self::Activate(named) | Self::Deactivate(named) | Self::Rebalance(Rebalance { named, .. }) => {
                Some(&mut named.place)
            }
            Self::Submit(Submit { place, .. })
            | Self::List(List { place, .. })
            | Self::Kill(Kill { place, .. })
            | Self::Logs(Logs { place, .. })
            | Self::Token(Token { place, .. })
            | Self::Ui(place) => Some(place),
            Self::State(state) => Some(&mut state.place),
            _ => None,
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
    #[arg(long, value_name = "DIR", env = "TINE_STATE")]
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
pub struct Submit {
    /// The script, in SQL, pipelines or both. Its queries are skipped. A cluster takes an executable too
    pub script: PathBuf,
    #[command(flatten)]
    pub parameters: Parameters,
    /// The topology's name [default: the script's file name, less its extension]
    #[arg(long)]
    pub name: Option<String>,
    /// Its number of workers, which are processes on a cluster [default: as it was, or the server's]
    #[arg(short = 'n', long, value_name = "N", value_parser = workers())]
    pub workers: Option<u16>,
    #[command(flatten)]
    pub place: Place,
    /// An executable's arguments
    #[arg(last = true)]
    pub args: Vec<String>,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    pub place: Place,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Args)]
pub struct Named {
    /// The topology
    pub name: String,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Rebalance {
    #[command(flatten)]
    pub named: Named,
    /// The new number of workers
    #[arg(short = 'n', long, alias = "num-workers", value_name = "N", value_parser = workers())]
    pub workers: Option<u16>,
    /// Have at least N workers, each of which runs this source, view or bolt
    #[arg(short, long = "executor", value_name = "NAME=N", value_parser = name_and_count)]
    pub executors: Vec<(String, u16)>,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
pub struct Kill {
    #[arg(required = true, value_name = "NAME")]
    pub names: Vec<String>,
    /// Remove its state too, for good
    #[arg(long)]
    pub purge: bool,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Wait {
    /// Storm's wait for tuples in flight. Tine commits them, and waits no longer than that takes
    #[arg(short = 'w', long = "wait", value_name = "SECS", default_value_t = 0, hide_default_value = true)]
    pub secs: u32,
}

#[derive(Args)]
pub struct Logs {
    /// The topology
    pub name: Option<String>,
    /// Go on printing new lines, until Ctrl-C
    #[arg(short, long)]
    pub follow: bool,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Token {
    /// The token that can only call DRPC functions
    #[arg(long)]
    pub call: bool,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Args)]
pub struct Config {
    /// Show only this setting
    pub key: Option<String>,
    /// Show the settings of the server at this address
    #[arg(long, value_name = "URL", value_parser = server_url)]
    pub server: Option<Url>,
    #[command(flatten)]
    pub trust: Trust,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Args)]
pub struct Reading {
    #[command(flatten)]
    pub place: Place,
    /// Needed only where a name is in several topologies
    #[arg(long)]
    pub topology: Option<String>,
    #[command(flatten)]
    pub resources: Resources,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

/// Where the topologies are.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub struct Place {
    /// The state folder. If a server holds it, the command goes through that server
    #[arg(long, value_name = "DIR", env = "TINE_STATE", global = true)]
    pub state: Option<PathBuf>,
    /// The server, such as http://127.0.0.1:8080. Another machine's needs TINE_TOKEN
    #[arg(long, value_name = "URL", env = "TINE_SERVER", value_parser = server_url, global = true)]
    pub server: Option<Url>,
    #[arg(skip)]
    pub is_server_from_file: bool,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(Args, Default)]
pub struct Trust {
    /// Trust only the certificates in this PEM file: an authority's, or the server's own
    #[arg(long, value_name = "FILE", env = "TINE_CA_FILE", global = true)]
    pub ca_file: Option<PathBuf>,
    /// Send the admin token to another host even without TLS
    #[arg(long, env = "TINE_ALLOW_PLAIN_TEXT", value_parser = clap::builder::BoolishValueParser::new(), global = true)]
    pub allow_plain_text: bool,
}

fn server_url(text: &str) -> Result<Url, String> {
    let whole = if text.contains("://") { text.into() } else { format!("http://{text}") };
    let url = Url::parse(&whole).map_err(|error| error.to_string())?;
    match url.scheme() {
        _ if url.password().is_some() || !url.username().is_empty() => Err("the token goes in TINE_TOKEN".into()),
        "http" | "https" => Ok(url),
        _ => Err("expected an http:// or https:// address".into()),
    }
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

fn name_and_count(text: &str) -> Result<(String, u16), &'static str> {
    text.split_once('=').and_then(|(name, count)| Some((name.into(), count.parse().ok()?))).ok_or("expected NAME=N")
}

fn workers() -> RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=tine_engine::WORKERS_MAX as i64)
}

#[derive(Args, Default)]
pub struct Resources {
    /// Threads for each topology [default: one for each core]
    #[arg(long, value_name = "N", env = "TINE_WORKERS", value_parser = workers())]
    pub workers: Option<u16>,
    /// The memory to stay within, such as 512M [default: half of the machine's or container's]
    #[arg(long, value_name = "SIZE", env = "TINE_MEMORY", value_parser = tine_engine::parse_size)]
    pub memory: Option<u64>,
}
