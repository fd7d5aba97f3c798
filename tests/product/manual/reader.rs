//! Someone who types a page's commands in order, in a folder that `tine examples` made.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use tine_server::Contact;

use super::page::{Page, Step};
use crate::harness::{Process, Sandbox, until};

/// The addresses that the manual uses. The page's own server has free ports instead.
const HTTP: &str = "localhost:8080";
const PG_PORT: &str = "5433";

pub struct Reader {
    server: Option<(Process, Contact)>,
    /// The `cd` and `export` commands so far, with which each new shell starts.
    preamble: String,
    home: Sandbox,
}

impl Reader {
    /// Follows the blocks that need no more than `tools`.
    pub fn follow(page: &Page, tools: &[&str]) {
        let mut reader = Self::new();
        let blocks = page.blocks.iter().filter(|block| block.needs.iter().all(|need| tools.contains(&need.as_str())));
        let mut steps = blocks.flat_map(|block| &block.steps).peekable();
        while let Some(step) = steps.next() {
            println!("{}: $ {}", page.name, step.command);
            reader.take(step);
            // A new server is still reading its input, so the first answer that a page shows may take a moment.
            if let Some(first) = steps.next_if(|_| step.in_background().is_some()) {
                until(&format!("`{}` prints {:?}", first.command, first.output), || first.shows(&reader.run(first)));
            }
        }
    }

    fn new() -> Self {
        let home = Sandbox::new();
        home.tine(&["examples", "work"]).succeeds();
        fs::create_dir(home.path("bin")).unwrap();
        symlink(home.command(&[]).get_program(), home.path("bin/tine")).unwrap();
        Self { server: None, preamble: String::new(), home }
    }

    fn take(&mut self, step: &Step) {
        if let Some(command) = step.in_background() {
            return self.serve(command);
        }
        let printed = self.run(step);
        assert!(step.shows(&printed), "`{}` printed:\n{printed}", step.command);
    }

    fn serve(&mut self, command: &str) {
        assert!(self.server.is_none(), "the page's first server still has the default ports");
        let mut process = Process::start(self.shell(&format!("exec {command}")));
        let (servers, mut messages) = (self.home.path(".local/state/tine/servers"), String::new());
        while !messages.contains("serving HTTP") {
            messages += &process.stderr.next().unwrap_or_else(|| panic!("the server did not start: {messages}"));
        }
        let file = servers.read_dir().unwrap().next().unwrap().unwrap();
        self.server = Some((process, serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap()));
    }

    /// Gives what the command printed. One whose output ends in `^C` is interrupted there.
    fn run(&mut self, Step { command, output }: &Step) -> String {
        if let Some((_, before)) = output.split_last().filter(|(last, _)| *last == "^C") {
            let mut process = Process::start(self.shell(&format!("exec {command}")));
            return before.iter().map(|_| process.line() + "\n").collect::<String>() + "^C";
        }
        let printed = Process::start(self.shell(command)).finish().succeeds().to_string();
        if command.starts_with("cd ") || command.starts_with("export ") {
            self.preamble += &format!("{command}\n");
        }
        printed
    }

    fn shell(&self, command: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", &self.at_own_server(format!("{}{command}", self.preamble))]);
        shell.current_dir(self.home.path("work")).env_clear().env("HOME", self.home.path(""));
        shell.env("PATH", format!("{}:{}", self.home.path("bin").display(), env::var("PATH").unwrap()));
        shell.envs(["TINE_HTTP", "TINE_PG", "TINE_THRIFT"].map(|listener| (listener, "127.0.0.1:0")));
        shell
    }

    fn at_own_server(&self, script: String) -> String {
        let Some((_, Contact { url, pg: Some(pg), .. })) = &self.server else {
            assert!(!script.contains("localhost"), "the page has started no server for `{script}`");
            return script;
        };
        let (http, pg_port) = (url.trim_start_matches("http://"), pg.rsplit_once(':').unwrap().1);
        script.split(HTTP).map(|part| part.replace(PG_PORT, pg_port)).collect::<Vec<_>>().join(http)
    }
}
