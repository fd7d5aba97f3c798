//! A process that cannot outlive this one, and nor can those that it starts.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// The keeper leads the child's process group, and kills it when its own input closes, which the kernel sees to however
/// this process ends. `PR_SET_PDEATHSIG` would miss grandchildren, and would fire when the forking thread ends.
/// The child is named too, in case it has made a group of its own.
const KEEPER: &str = r#"trap '' HUP INT QUIT TERM
read -r child; read -r _
[ -z "$child" ] || kill -s KILL -- "-$child" "$child"
rm -rf -- "$1"
kill -s KILL 0"#;
const WITHHELD: [&str; 3] = ["TINE_TOKEN", "TINE_CALL_TOKEN", "TINE_LAUNCH"];

/// A command, and where to run it.
#[derive(Clone)]
pub struct Program {
    command: String,
    directory: Option<PathBuf>,
    environment: Vec<(String, String)>,
}

impl Program {
    /// The command is split into words at spaces, with a shell's quoting, but no shell runs it.
    pub fn new(command: &str) -> Self {
        Self { command: command.into(), directory: None, environment: Vec::new() }
    }

    /// Sets its working directory, where a relative command starts from too.
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Adds a variable to the environment that it inherits.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// The program and its arguments, or what is wrong with the command.
    pub fn words(&self) -> Result<Vec<String>, &'static str> {
        let words = shlex::split(&self.command).ok_or("the command has a quote that is not closed")?;
        if words.is_empty() { Err("the command is empty") } else { Ok(words) }
    }
}

impl From<&str> for Program {
    fn from(command: &str) -> Self {
        Self::new(command)
    }
}

struct Keeper(Child);

impl Drop for Keeper {
    /// Waiting closes its input.
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

pub(super) struct Process {
    child: Child,
    keeper: Option<Keeper>,
    pid_directory: TempDir,
}

impl Process {
    pub fn start(program: &Program) -> Result<(Self, ChildStdin, ChildStdout, ChildStderr), String> {
        let words = program.words()?;
        let pid_directory = TempDir::with_prefix("tine-pids-")
            .map_err(|error| format!("cannot make a folder for the program's pid file: {error}"))?;
        let mut keeper = Command::new("/bin/sh");
        keeper.args(["-c", KEEPER, "tine-keeper"]).arg(pid_directory.path()).env_clear().env("PATH", "/usr/bin:/bin");
        keeper.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut keeper = Keeper(keeper.spawn().map_err(|error| format!("cannot start /bin/sh: {error}"))?);

        let mut command = Command::new(&words[0]);
        for name in WITHHELD {
            command.env_remove(name);
        }
        if let Some(directory) = &program.directory {
            if !directory.is_dir() {
                return Err(format!("cannot start {}: there is no folder {}", words[0], directory.display()));
            }
            command.current_dir(directory);
        }
        command.args(&words[1..]).envs(program.environment.clone()).process_group(keeper.0.id() as i32);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| format!("cannot start {}: {error}", words[0]))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.expect("they are piped");
        // If the keeper is gone already, the child has killed its own group.
        _ = keeper.0.stdin.as_mut().expect("it is piped").write_all(format!("{}\n", child.id()).as_bytes());
        Ok((Self { child, keeper: Some(keeper), pid_directory }, input, output, errors))
    }

    pub fn pid_directory(&self) -> &Path {
        self.pid_directory.path()
    }

    /// How it ended, if it does within this time.
    pub fn status(&mut self, patience: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(None) if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(1)),
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.keeper.take());
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
