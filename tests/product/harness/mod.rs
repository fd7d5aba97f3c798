//! A scratch working directory, and the binary run in it.

mod http;
mod process;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use http::{Server, connect, response};
pub use process::{Ended, Process};

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Counts the words of whatever is in the folder `in`.
pub const COUNTS: &str = "
    CREATE SOURCE lines (line TEXT) WITH (connector = 'file', path = '${input:-in}', format = 'text');
    CREATE MATERIALIZED VIEW counts AS
      SELECT word, count(*) AS n FROM lines, unnest(split(line)) AS t(word) GROUP BY word;";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub fn example(name: &str) -> String {
    repository().join("examples").join(name).display().to_string()
}

/// The binary under test. `TINE_TEST_BINARY` names another build of it.
pub fn tine(directory: &Path, args: &[&str]) -> Command {
    let binary = std::env::var_os("TINE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_tine").into());
    let mut command = Command::new(repository().join(binary));
    command.current_dir(directory).args(args).env_remove("TINE_TOKEN").env_remove("TINE_CALL_TOKEN");
    command.env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(files: &[(&str, &str)]) -> Self {
        let sandbox = Self::new();
        files.iter().for_each(|(name, text)| sandbox.write(name, text));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::File::options().append(true).open(self.path(name)).unwrap().write_all(content.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        let path = self.path(name);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }

    pub fn files(&self, folder: &str) -> Vec<(String, Vec<u8>)> {
        files_below(self.0.path(), folder)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        tine(self.0.path(), args)
    }

    pub fn tine(&self, args: &[&str]) -> Ended {
        Process::start(self.command(args)).finish()
    }

    pub fn tine_with(&self, variables: &[(&str, &str)], args: &[&str]) -> Ended {
        let mut command = self.command(args);
        command.envs(variables.iter().copied());
        Process::start(command).finish()
    }

    /// Starts `script` as the topology `job`, on the folder `state`, with CSV for results.
    pub fn start(&self, script: &str, more: &[&str]) -> Process {
        self.write("job.sql", script);
        Process::start(self.command(&[&["run", "job.sql", "--state", "state", "--format", "csv"], more].concat()))
    }

    pub fn run_with(&self, script: &str, more: &[&str]) -> Ended {
        self.start(script, more).finish()
    }

    pub fn run(&self, script: &str) -> Ended {
        self.run_with(script, &[])
    }

    /// The rows of a query on the folder `state`.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        self.tine(&["query", sql, "--state", "state", "--format", "csv"]).rows()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Vec<Value> {
        let ended = self.tine(&[args, &["--state", "state", "--format", "json"]].concat());
        ended.succeeds().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The name and content of every file below a folder of `root`.
pub fn files_below(root: &Path, folder: &str) -> Vec<(String, Vec<u8>)> {
    let below = |entry: std::io::Result<fs::DirEntry>| {
        let name = format!("{folder}/{}", entry.unwrap().file_name().display());
        match root.join(&name).is_dir() {
            true => files_below(root, &name),
            false => vec![(name.clone(), fs::read(root.join(&name)).unwrap())],
        }
    };
    fs::read_dir(root.join(folder)).unwrap().flat_map(below).collect()
}
