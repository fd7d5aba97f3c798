//! The `tine` binary: arguments and printing.

mod arguments;
mod backend;
mod client;
mod commands;
mod console;
mod examples;
mod format;
mod manage;
mod repl;
mod serve;
mod settings;
mod state;
mod submit;
mod supervisor;

use std::process::ExitCode;
use std::sync::Arc;

use clap::CommandFactory;
use tine_server::Worker;
use tine_server::control::Message;

use arguments::{Cli, Command};
use console::Console;
use settings::Settings;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The run is done, but it rejected rows.
const EXIT_REJECTED: u8 = 3;

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

fn main() -> ExitCode {
    let ended = Settings::load().and_then(|settings| {
        let Cli { command } = settings.parse();
        let console = Arc::new(Console::new(command.format()));
        settings.doubts().into_iter().for_each(|doubt| console.show(Message::Warning(doubt)));
        if command.ends_gently() {
            console.catch_interrupts()?;
        }
        carry_out(command, &settings, &console).and(console.close())
    });
    match ended {
        Err(error) => {
            Console::new(Default::default()).say(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
        Ok(0) => ExitCode::SUCCESS,
        Ok(_rejects) => ExitCode::from(EXIT_REJECTED),
    }
}

fn carry_out(command: Command, settings: &Settings, console: &Arc<Console>) -> Result {
    match command {
        Command::Run(run) => commands::run(run, console),
        Command::Query(query) => commands::query(query, console),
        Command::Call(call) => commands::call(call, console),
        Command::Repl(reading) => repl::run(reading, console),
        Command::Explain(explain) => commands::explain(explain, console),
        Command::Serve(serve) => serve::run(serve, console),
        Command::Worker => Worker::launched()?.ok_or("only a supervisor starts a worker")?.run(|_| Ok(None)),
        Command::Supervisor(supervisor) => supervisor::run(supervisor, console),
        Command::Nimbus(nimbus) => serve::nimbus(nimbus, console),
        Command::Submit(submit) => submit::run(submit, console),
        Command::List(list) => manage::list(&list.place, console),
        Command::Activate(named) => manage::switch("activate", named, console),
        Command::Deactivate(named) => manage::switch("deactivate", named, console),
        Command::Rebalance(rebalance) => manage::rebalance(rebalance, console),
        Command::Kill(kill) => manage::kill(kill, console),
        Command::Logs(logs) => manage::logs(logs, console),
        Command::Ui(place) => manage::ui(&place, console),
        Command::Token(token) => manage::token(token, console),
        Command::Config(config) => manage::config(config, settings, console),
        Command::State(state) => state::run(state, console),
        Command::Examples { folder } => examples::write(&folder, console),
        Command::Completions { shell } => {
            // The generator panics if it cannot write, as when its reader has left.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tine", &mut script);
            console.print(|out| out.write_all(&script));
            Ok(())
        }
    }
}
