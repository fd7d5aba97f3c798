//! The PostgreSQL connector, against the real server.

mod kills;
mod server;
mod sink;
mod source;
mod tls;

use postgres::{Client, NoTls};
pub use server::Postgres;

use crate::harness::{Ended, Process, Sandbox, Server};

/// The options that name a test's server.
const AT: &str = "connector = 'postgres', url = '${env:PG_URL}'";

/// Tine in a sandbox, with `PG_URL` set. The topology is called `job`.
struct Tine<'a> {
    sandbox: Sandbox,
    url: &'a str,
}

impl<'a> Tine<'a> {
    fn of(postgres: &'a Postgres) -> Self {
        Self { sandbox: Sandbox::new(), url: &postgres.url }
    }

    fn start(&self, script: &str, more: &[&str]) -> Process {
        self.sandbox.write("job.sql", script);
        let mut command = self.sandbox.command(&["run", "job.sql", "--state", "state", "--format", "csv"]);
        command.args(more).env("PG_URL", self.url);
        Process::start(command)
    }

    /// Runs until its sources have given what they have now.
    fn run(&self, script: &str) -> Ended {
        self.query(script, "SELECT 1")
    }

    fn query(&self, script: &str, query: &str) -> Ended {
        let mut running = self.start(&format!("{script}; FLUSH; {query}"), &[]);
        let Some(header) = running.stdout.next() else { return running.finish() };
        let ended = running.stop(libc::SIGINT);
        Ended { stdout: format!("{header}\n{}", ended.stdout), ..ended }
    }

    fn serve(&self, script: &str) -> (Server, Client) {
        self.sandbox.write("job.sql", script);
        let server = Server::start_with(&self.sandbox, &["job.sql"], &[("PG_URL", self.url)]);
        let client = Client::connect(&format!("postgres://tine:{}@{}/job", server.token, server.pg), NoTls).unwrap();
        (server, client)
    }

    /// Runs `meanwhile`, and then puts the state back as it was before.
    fn roll_back(&self, meanwhile: impl FnOnce()) {
        let state = |args: &[&str]| self.sandbox.tine_with(&[("PG_URL", self.url)], args).succeeds().len();
        state(&["state", "backup", "backup", "--state", "state"]);
        meanwhile();
        self.sandbox.remove("state");
        state(&["state", "restore", "backup", "--state", "state"]);
    }
}
