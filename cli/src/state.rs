//! `tine state …`: looking after a state folder.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand};
use tine_engine::{Engine, Options, Outcome};

use crate::Result;
use crate::console::Console;
use crate::format::Format;

#[derive(Args)]
pub struct State {
    #[command(subcommand)]
    action: Action,
    /// The state folder
    #[arg(long, value_name = "DIR", default_value = "tine-data", global = true)]
    state: PathBuf,
    #[arg(long, value_enum, default_value_t, global = true)]
    pub format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the topologies, each with its txid and size
    Info,
    /// Read every stored byte, and check it
    Verify,
    /// Write every topology to one new file
    Backup { file: PathBuf },
    /// Make a new state folder from a backup
    Restore { file: PathBuf },
}

pub fn run(State { action, state, .. }: State, console: &Arc<Console>) -> Result {
    let open = || Engine::open_existing(&state, Options::default());
    match action {
        Action::Info => console.show(&Outcome::Rows(open()?.info())),
        Action::Verify => open()?.verify().map(|()| console.say(format_args!("{} is sound", state.display())))?,
        Action::Backup { file } => {
            open()?.backup(&file).map(|()| console.say(format_args!("wrote {}", file.display())))?
        }
        Action::Restore { file } => {
            Engine::restore(&file, &state).map(|()| console.say(format_args!("restored {}", state.display())))?
        }
    }
    Ok(())
}
