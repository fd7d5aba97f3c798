//! `tine serve` and `tine nimbus`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use tine_engine::{Engine, Options};
use tine_server::{Contact, Level, Limits, Line, Millis, Server, Settings};

use crate::Result;
use crate::arguments::{DEFAULT_STATE, Parameters, Resources};
use crate::commands::{options, read_scripts, topology_name};
use crate::console::Console;
use crate::format::printable;
use crate::settings::{CALL_TOKEN, TOKEN, variable};
use crate::supervisor::Joining;

const LIMITS: &str = "Limits and timeouts";

#[derive(Args)]
pub struct Serve {
    /// Scripts to start or update. Every other topology in the folder resumes
    scripts: Vec<PathBuf>,
    #[command(flatten)]
    parameters: Parameters,
    /// The state folder
    #[arg(long, value_name = "DIR", env = "TINE_STATE", default_value = DEFAULT_STATE)]
    state: PathBuf,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    listening: Listening,
    #[arg(long, value_name = "N", env = "TINE_RESTART_DELAY_MS", hide_env = true, help_heading = LIMITS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(default_value = Settings::default().restart_delay_ms.0.to_string())]
    restart_delay_ms: u32,
}

#[derive(Args)]
pub struct Nimbus {
    #[command(flatten)]
    joining: Joining,
    #[command(flatten)]
    listening: Listening,
}

#[derive(Args)]
struct Listening {
    /// Where HTTP listens
    #[arg(long, value_name = "ADDR", env = "TINE_HTTP", default_value = Settings::default().http)]
    http: String,
    /// Where the Postgres protocol listens, or `off`
    #[arg(long, value_name = "ADDR", env = "TINE_PG", default_value = Settings::default().pg)]
    pg: String,
    /// Where Storm's Thrift DRPC listens, or `off`
    #[arg(long, value_name = "ADDR", env = "TINE_THRIFT", default_value = Settings::default().thrift)]
    thrift: String,
    /// Let Thrift, which has no token, listen beyond loopback
    #[arg(long, env = "TINE_THRIFT_OPEN", value_parser = BoolishValueParser::new())]
    thrift_open: bool,
    /// Take the admin token from other hosts even without TLS
    #[arg(long, env = "TINE_ALLOW_PLAIN_TEXT", value_parser = BoolishValueParser::new())]
    allow_plain_text: bool,
    /// A certificate chain in PEM form, for HTTP and Postgres
    #[arg(long, value_name = "FILE", env = "TINE_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", env = "TINE_TLS_KEY")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Listening {
    /// `rest` has the settings that are not among these flags.
    fn bind(self, rest: Settings, console: &Arc<Console>) -> Result<Server> {
        let Self { http, pg, thrift, thrift_open, allow_plain_text, tls_cert, tls_key, limits } = self;
        let (token, call_token, limits) = (variable(TOKEN), variable(CALL_TOKEN), limits.0);
        let settings = Settings {
            http,
            pg,
            thrift,
            thrift_open,
            allow_plain_text,
            tls_cert,
            tls_key,
            token,
            call_token,
            limits,
            ..rest
        };
        let echoing = console.clone();
        Ok(Server::bind(settings)?.echo(move |line| echoing.say(format_args!("{}", log_text(line, true)))))
    }
}

/// A flag for each of the server's limits.
struct LimitFlags(Limits);

impl Args for LimitFlags {
    fn augment_args(command: Command) -> Command {
        command.args(Limits::default().list().into_iter().map(|(name, default)| {
            Arg::new(&name)
                .long(name.replace('_', "-"))
                .env(format!("TINE_{}", name.to_uppercase()))
                .hide_env(true)
                .value_name("N")
                .value_parser(clap::value_parser!(u32).range(1..))
                .default_value(default.to_string())
                .help_heading(LIMITS)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for LimitFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self(Limits::default());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        let given = self.0.list().into_iter().filter_map(|(name, _)| Some((*matches.get_one::<u32>(&name)?, name)));
        given
            .into_iter()
            .try_for_each(|(value, name)| self.0.set(&name, &value.to_string()))
            .map_err(|refusal| clap::Error::raw(ErrorKind::ValueValidation, refusal))
    }
}

/// A line of the log, without its time. `names_topology` is for a log that holds several.
pub fn log_text(line: &Line, names_topology: bool) -> String {
    let level = match line.level {
        Level::Info => "",
        Level::Warning => "warning: ",
        Level::Error => "error: ",
    };
    let topology = line.topology.as_ref().filter(|_| names_topology);
    let text = topology.map_or(String::new(), |name| format!("topology {name}: ")) + &line.text;
    // Indented, a second line cannot pass for an entry of its own.
    format!("{level}{}", text.lines().map(printable).collect::<Vec<_>>().join("\n  "))
}

pub fn run(serve: Serve, console: &Arc<Console>) -> Result {
    let scripts = read_scripts(&serve.scripts, &serve.parameters)?;
    let names: Vec<String> = serve.scripts.iter().map(|path| topology_name(path)).collect();
    if let Some((_, twice)) = names.iter().enumerate().find(|(position, name)| names[..*position].contains(name)) {
        return Err(format!("two scripts would both be the topology \"{twice}\"; rename one").into());
    }
    if let Some(Contact { url, .. }) = Contact::in_folder(&serve.state) {
        let folder = serve.state.display();
        return Err(format!("{folder} is locked by the server at {url}\nhint: tine submit gives it a script").into());
    }
    let restart_delay_ms = Millis(serve.restart_delay_ms.into());
    let own = Settings { state: serve.state.clone(), restart_delay_ms, ..Settings::default() };
    let server = serve.listening.bind(own, console)?;
    // What happens in a topology goes to its log.
    let options = Options { listener: Arc::new(|_| {}), ..options(&serve.resources, console) };
    let engine = Arc::new(Engine::open(&serve.state, options)?);
    let on_ready = |contact: &_| say_ready(contact, console);
    Ok(server.serve(engine, names.into_iter().zip(scripts).collect(), console.interrupt.clone(), on_ready)?)
}

pub fn nimbus(Nimbus { joining, listening }: Nimbus, console: &Arc<Console>) -> Result {
    let server = listening.bind(Settings::default(), console)?;
    let nimbus = console.ending_at_interrupt(|| server.join(&joining.zookeeper, &joining.storage, joining.host))?;
    Ok(nimbus.serve(&console.interrupt, |contact| say_ready(contact, console))?)
}

fn say_ready(Contact { url, pg, thrift, .. }: &Contact, console: &Console) {
    let at = |protocol, address: &Option<String>| address.as_ref().map(|it| format!(", {protocol} at {it}"));
    let others: String = at("Postgres", pg).into_iter().chain(at("Thrift", thrift)).collect();
    console.say(format_args!("serving HTTP at {url}{others}; `tine ui` prints a link to the web UI"));
}
