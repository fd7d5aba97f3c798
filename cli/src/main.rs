//! The `tine` binary: arguments and printing.

mod arguments;
mod commands;
mod console;
mod format;
mod state;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;

use arguments::{Cli, Command};
use console::Console;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The run is done, but it rejected rows.
const EXIT_REJECTED: u8 = 3;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    let console = Arc::new(Console::new(command.format()));
    let outcome = console.catch_interrupts().and_then(|()| match command {
        Command::Run(run) => commands::run(run, &console),
        Command::Query(query) => commands::query(query, &console),
        Command::Call(call) => commands::call(call, &console),
        Command::Explain(explain) => commands::explain(explain, &console),
        Command::State(state) => state::run(state, &console),
        Command::Serve(serve) => commands::serve(serve, &console),
    });
    match outcome.and(console.close()) {
        Err(error) => {
            console.say(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
        Ok(()) if console.fails_for_rejects() => ExitCode::from(EXIT_REJECTED),
        Ok(()) => ExitCode::SUCCESS,
    }
}
