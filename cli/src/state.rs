//! `tine state …`: looking after a state folder.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use reqwest::Method;
use tine_engine::{Engine, Options};
use tine_server::control::Message;

use crate::Result;
use crate::arguments::{DEFAULT_STATE, Place};
use crate::client::{Client, Role};
use crate::console::Console;
use crate::format::{Format, printable};

/// How much of a backup is fetched between two looks for Ctrl-C.
const STEP_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct State {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    pub place: Place,
    #[arg(long, value_enum, default_value_t, global = true)]
    pub format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the topologies, each with its txid and size
    Info,
    /// Read every stored byte, and check it
    Verify,
    /// Write every topology to one new file, even while it is being served
    Backup { file: PathBuf },
    /// Make a new state folder from a backup, or add its topologies to a cluster
    Restore { file: PathBuf },
}

pub fn run(State { action, mut place, .. }: State, console: &Console) -> Result {
    let state = place.state.get_or_insert(DEFAULT_STATE.into()).clone();
    let open = || Engine::open_existing(&state, Options::default());
    match (action, Client::named(&place, Role::Admin)?) {
        (Action::Backup { file }, server) => {
            match server {
                Some(client) => fetch_backup(&client, &file, console)?,
                None => open()?.backup(&file)?,
            }
            console.say(format_args!("wrote {}", file.display()));
        }
        (Action::Restore { file }, Some(client)) if client.is_nimbus()? => {
            let backup = File::open(&file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
            let request = client.request(Method::POST, &["api", "v1", "restore"]).body(backup);
            let mut answer = console.ending_at_interrupt(|| client.json(request))?;
            let names: Vec<String> = serde_json::from_value(answer["topologies"].take())?;
            console.say(format_args!("restored {} to {}", printable(&names.join(", ")), client.address()));
        }
        (_, Some(client)) if client.is_nimbus()? => {
            return Err("a cluster has no state folder\nhint: use tine list or tine state backup".into());
        }
        (_, Some(client)) => {
            let hint = "stop it and give --state, or use tine list or tine state backup";
            return Err(format!("the state is locked by the server at {}\nhint: {hint}", client.address()).into());
        }
        (Action::Info, None) => console.show(Message::Rows(open()?.info())),
        (Action::Verify, None) => {
            open()?.verify().map(|()| console.say(format_args!("{} is sound", state.display())))?
        }
        (Action::Restore { file }, None) => {
            Engine::restore(&file, &state).map(|()| console.say(format_args!("restored {}", state.display())))?
        }
    }
    Ok(())
}

fn fetch_backup(client: &Client, file: &Path, console: &Console) -> Result {
    Engine::save_backup(file, |out| {
        let mut answer = client.send(client.request(Method::GET, &["api", "v1", "backup"]))?;
        while io::copy(&mut (&mut answer).take(STEP_BYTES), out)
            .map_err(|error| format!("cannot copy the backup: {error}"))?
            > 0
        {
            if console.is_interrupted() {
                return Err(tine_engine::Error::Interrupted.into());
            }
        }
        Ok(())
    })
}
