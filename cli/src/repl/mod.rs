//! `tine repl`: statements one at a time, from a terminal or a pipe.

mod editor;

use std::io::{self, BufRead, IsTerminal};
use std::sync::Arc;
use std::time::Instant;

use tine_engine::{Engine, split_statements};
use tine_server::control::{Message, Request, Subscribing};

use crate::Result;
use crate::arguments::Reading;
use crate::backend::Backend;
use crate::console::Console;
use crate::format::printable;
use editor::{Editor, is_whole};

const HELP: &str = r"A statement ends with a semicolon. Tab completes a word. Ctrl-C cancels, and Ctrl-D leaves.
\d [NAME]      List the definitions, or the columns of one
\c [TOPOLOGY]  List the topologies, or change to one
\timing        Show how long each statement takes, or stop showing it
\q             Leave
\?             Show this";

struct Repl<'a> {
    backend: Backend,
    console: &'a Console,
    topology: String,
    is_timing: bool,
    is_over: bool,
}

pub fn run(reading: Reading, console: &Arc<Console>) -> Result {
    let backend = Backend::open(&reading, Subscribing::UntilCancelled, console)?;
    let mut repl = Repl { backend, console, topology: String::new(), is_timing: false, is_over: false };
    repl.connect(reading.topology.as_deref().unwrap_or(Engine::INTERACTIVE))?;
    let others: Vec<String> =
        repl.backend.standing.topologies.iter().filter(|name| *name != Engine::INTERACTIVE).cloned().collect();
    if let (None, [only]) = (&reading.topology, others.as_slice()) {
        repl.connect(only)?;
    }
    let ended = if io::stdin().is_terminal() { repl.converse() } else { repl.read_pipe() };
    ended.and(repl.leave())
}

impl Repl<'_> {
    fn converse(&mut self) -> Result {
        let mut editor = Editor::new()?;
        self.console.say(format_args!("tine {}, {}. \\? gives help.", env!("CARGO_PKG_VERSION"), self.backend.place));
        if self.backend.standing.topologies.len() > 2 {
            self.console.say(format_args!("\\c changes to one of {}.", self.backend.standing.topologies.join(", ")));
        }
        while !self.is_over {
            let standing = &self.backend.standing;
            let mark = match (standing.in_transaction, standing.is_aborted) {
                (false, _) => "",
                (true, false) => "*",
                (true, true) => "!",
            };
            let prompt = format!("{}={mark}> ", printable(&self.topology));
            let Some(text) = self.console.ending_at_interrupt(|| editor.read(&prompt, &standing.names))? else { break };
            if let Err(error) = self.carry_out(&text).and(self.console.close().map(drop)) {
                self.console.say(format_args!("error: {error}"));
            }
        }
        Ok(())
    }

    /// It stops at the first error, since what follows may rely on what failed.
    fn read_pipe(&mut self) -> Result {
        let mut text = String::new();
        while !self.is_over {
            let mut line = String::new();
            let has_ended = self.console.ending_at_interrupt(|| io::stdin().lock().read_line(&mut line))? == 0;
            if line.trim_start().starts_with('\\') && is_whole(&text) {
                text.clear();
            }
            text += &line;
            if has_ended || (line.contains([';', '\\']) && is_whole(&text)) {
                self.carry_out(&std::mem::take(&mut text))?;
            }
            if self.console.is_interrupted() {
                return Err(tine_engine::Error::Interrupted.into());
            }
            self.is_over |= has_ended;
        }
        Ok(())
    }

    fn carry_out(&mut self, text: &str) -> Result {
        if let Some(command) = text.trim().strip_prefix('\\') {
            let (name, argument) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
            return self.command(name.trim_end_matches(';'), argument.trim().trim_end_matches(';'));
        }
        // What cannot be split is still sent, so that its error fails an open transaction.
        for statement in split_statements(text).unwrap_or_else(|_| vec![text]) {
            let started = Instant::now();
            self.backend.read_input_before(statement, &self.topology, self.console);
            self.ask(statement)?;
            if self.is_timing {
                self.console.say(format_args!("time: {:.3} ms", started.elapsed().as_secs_f64() * 1e3));
            }
            if self.console.is_interrupted() {
                break;
            }
        }
        Ok(())
    }

    fn command(&mut self, name: &str, argument: &str) -> Result {
        match (name, argument) {
            ("d", "") => self.ask("SHOW ALL")?,
            ("d", name) => self.ask(&format!("DESCRIBE {name}"))?,
            ("c", "") => {
                self.ask("")?;
                self.console.show(Message::Plan(self.backend.standing.topologies.clone()));
            }
            ("c", _) if self.backend.standing.in_transaction => return Err("COMMIT or ROLLBACK first".into()),
            ("c", topology) => self.connect(topology)?,
            ("timing", "" | "on" | "off") => {
                self.is_timing = argument == "on" || (argument.is_empty() && !self.is_timing);
                self.console.say(format_args!("timing is {}", if self.is_timing { "on" } else { "off" }));
            }
            ("q", "") => self.is_over = true,
            ("?", _) => self.console.show(Message::Plan(HELP.lines().map(Into::into).collect())),
            _ => return Err(format!("unknown command \\{} {argument}\nhint: \\? lists them", printable(name)).into()),
        }
        Ok(())
    }

    fn leave(mut self) -> Result {
        let was_in_transaction = self.backend.standing.in_transaction;
        if was_in_transaction {
            self.ask("ROLLBACK")?;
        }
        self.backend.close()?;
        match was_in_transaction {
            true => Err("BEGIN has no COMMIT, so the transaction was rolled back".into()),
            false => Ok(()),
        }
    }

    fn connect(&mut self, topology: &str) -> Result {
        let before = std::mem::replace(&mut self.topology, topology.into());
        self.ask("").inspect_err(|_| self.topology = before)
    }

    fn ask(&mut self, sql: &str) -> Result {
        let (sql, topology) = (sql.into(), Some(self.topology.clone()));
        let request = Request { sql, topology, wants_names: true, keeps_transaction: true, ..Request::default() };
        self.backend.ask(request, self.console)
    }
}
