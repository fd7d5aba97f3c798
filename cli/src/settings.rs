//! Settings come from flags, then `TINE_*` variables, then `tine.toml`. Every flag that has a variable is one.

use std::collections::BTreeMap;
use std::env;
use std::io::ErrorKind;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches};
use tine_engine::{Options, Rows, nearest, unknown};

use crate::Result;
use crate::arguments::Cli;

const FILE: &str = "tine.toml";
pub const TOKEN: &str = "TINE_TOKEN";
pub const CALL_TOKEN: &str = "TINE_CALL_TOKEN";
const CONFIG: &str = "TINE_CONFIG";

pub struct Settings {
    /// By key. A flag that several commands take is here once.
    known: BTreeMap<String, Arg>,
    path: String,
    in_file: BTreeMap<String, String>,
}

/// An empty variable counts as not set.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn variable_name(key: &str) -> String {
    format!("TINE_{}", key.to_uppercase())
}

impl Settings {
    pub fn load() -> Result<Self> {
        let command = Cli::command();
        let mut flags: Vec<&Arg> = command.get_subcommands().flat_map(Command::get_arguments).collect();
        flags.retain(|flag| flag.get_env().is_some());
        flags.sort_by_key(|flag| flag.get_default_values().len());
        let known = flags.into_iter().map(|flag| (flag.get_id().to_string(), flag.clone())).collect();
        let named = variable(CONFIG);
        let mut settings = Self { known, path: named.clone().unwrap_or(FILE.into()), in_file: BTreeMap::new() };
        match std::fs::read_to_string(&settings.path) {
            Ok(text) => settings.read(&text).map_err(|error| format!("{}: {error}", settings.path))?,
            Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() => {}
            Err(error) => return Err(format!("cannot read {}: {error}", settings.path).into()),
        }
        Ok(settings)
    }

    fn read(&mut self, text: &str) -> Result<(), String> {
        for (key, value) in text.parse::<toml::Table>().map_err(|error| error.to_string().trim_end().to_string())? {
            let value = match value {
                _ if key.ends_with("token") => return Err(format!("a token belongs in {TOKEN} or {CALL_TOKEN}")),
                _ if !self.known.contains_key(&key) => return Err(self.unknown(&key)),
                toml::Value::String(text) => text,
                toml::Value::Integer(_) | toml::Value::Boolean(_) => value.to_string(),
                _ => return Err(format!("{key} must be text, a whole number, true or false")),
            };
            let parser = self.known[&key].get_value_parser().clone();
            let alone = Command::new("").arg(Arg::new(&key).action(ArgAction::Set).value_parser(parser));
            alone.try_get_matches_from(["", "--", &value]).map_err(|error| {
                let why = std::error::Error::source(&error).map_or(String::new(), |why| format!(": {why}"));
                format!("{key} cannot be \"{value}\"{why}")
            })?;
            self.in_file.insert(key, value);
        }
        Ok(())
    }

    fn unknown(&self, key: &str) -> String {
        unknown("setting", key, self.known.keys().map(String::as_str))
    }

    /// Other programs and scripts' secrets have `TINE_*` variables too, so one that is only like a setting is no error.
    pub fn doubts(&self) -> Vec<String> {
        let known = || self.known.keys().map(String::as_str).chain(["token", "call_token", "config"]);
        let doubt = |name: String| {
            let key = name.strip_prefix("TINE_")?.to_lowercase();
            let near = nearest(&key, known()).map(variable_name).filter(|near| *near != name)?;
            Some(format!("{name} is not a setting; did you mean {near}?"))
        };
        env::vars_os().filter_map(|(name, _)| doubt(name.into_string().ok()?)).collect()
    }

    /// The command line, with the file's values as its defaults. Bad usage ends the process.
    pub fn parse(&self) -> Cli {
        let with_default = |flag: Arg| {
            let (key, is_setting) = (flag.get_id().to_string(), flag.get_env().is_some());
            let flag = if variable(&variable_name(&key)).is_none() && env::var_os(variable_name(&key)).is_some() {
                flag.env(None)
            } else {
                flag
            };
            match self.in_file.get(&key) {
                Some(value) if is_setting => flag.default_value(value),
                _ => flag,
            }
        };
        let matches = Cli::command().mut_subcommands(|command| command.mut_args(with_default)).get_matches();
        let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Some((place, (_, matches))) = cli.command.place().zip(matches.subcommand()) {
            let [state, server] = ["state", "server"].map(|key| matches.value_source(key));
            if [state, server] == [Some(ValueSource::CommandLine); 2] {
                Cli::command()
                    .error(clap::error::ErrorKind::ArgumentConflict, "give --state or --server, not both")
                    .exit();
            }
            place.server.take_if(|_| state > server);
            place.is_server_from_file = server == Some(ValueSource::DefaultValue);
        }
        cli
    }

    /// A setting's value, and where it came from.
    fn find(&self, key: &str) -> Option<[String; 2]> {
        let (name, options) = (variable_name(key), Options::default());
        if [TOKEN, CALL_TOKEN].contains(&name.as_str()) {
            return Some(
                variable(&name).map_or(["(generated)".into(), "default".into()], |_| ["(hidden)".into(), name]),
            );
        }
        let flag = self.known.get(key)?;
        let default = match key {
            "workers" => options.workers.to_string(),
            "memory" => format!("{}M", options.memory_bytes >> 20),
            _ if !flag.get_action().takes_values() => "false".into(),
            _ => flag.get_default_values().first().map_or(String::new(), |value| value.display().to_string()),
        };
        let in_file = || self.in_file.get(key).map(|value| [value.clone(), self.path.clone()]);
        Some(variable(&name).map(|value| [value, name]).or_else(in_file).unwrap_or([default, "default".into()]))
    }

    /// `key`, `value` and `source`, of one setting or of all.
    pub fn rows(&self, only: Option<&str>) -> Result<Rows> {
        let keys = self.known.keys().map(String::as_str).chain(["token", "call_token"]);
        let row = |key: &str| {
            self.find(key).map(|[value, source]| [key.into(), value, source]).ok_or_else(|| self.unknown(key))
        };
        let rows = only.map_or_else(|| keys.map(row).collect(), |key| row(key).map(|row| vec![row]))?;
        Ok(Rows::of_text(["key", "value", "source"], rows))
    }
}
