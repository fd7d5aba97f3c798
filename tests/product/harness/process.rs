//! A running binary, and what it left when it ended.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use super::PATIENCE;

/// It is killed when dropped, so that a failing test leaves nothing running.
pub struct Process {
    child: Child,
    pub stdout: Lines,
    pub stderr: Lines,
}

pub struct Lines(Receiver<String>);

impl Lines {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = channel();
        std::thread::spawn(move || BufReader::new(pipe).lines().try_for_each(|line| sender.send(line.unwrap())));
        Self(receiver)
    }

    fn rest(&mut self) -> String {
        self.map(|line| line + "\n").collect()
    }
}

impl Iterator for Lines {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let line = self.0.recv_timeout(PATIENCE);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "tine hangs");
        line.ok()
    }
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (Lines::of(child.stdout.take().unwrap()), Lines::of(child.stderr.take().unwrap()));
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn feed(mut self, input: &str) -> Self {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        self.stdout.next().unwrap_or_else(|| panic!("tine ended early: {}", self.stderr.rest()))
    }

    /// Ends its input, and waits for it to exit.
    pub fn finish(mut self) -> Ended {
        self.child.stdin.take();
        self.wait()
    }

    pub fn stop(self, signal: libc::c_int) -> Ended {
        // SAFETY: the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.id() as libc::pid_t, signal) }, 0);
        self.wait()
    }

    fn wait(mut self) -> Ended {
        let (stdout, stderr) = (self.stdout.rest(), self.stderr.rest());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Ended { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

#[derive(Debug)]
#[must_use]
pub struct Ended {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// Gives stdout, once the status is as expected and stderr has each of `words`.
    #[track_caller]
    pub fn exits(&self, status: i32, words: &[&str]) -> &str {
        let says_it = words.iter().all(|word| self.stderr.contains(word));
        assert!(self.status == Some(status) && says_it, "expected status {status} and {words:?}, got {self:?}");
        &self.stdout
    }

    #[track_caller]
    pub fn succeeds(&self) -> &str {
        self.exits(0, &[])
    }

    #[track_caller]
    pub fn fails(&self, words: &[&str]) {
        self.exits(1, words);
    }

    /// The lines after a CSV header.
    #[track_caller]
    pub fn rows(&self) -> Vec<String> {
        self.succeeds().lines().skip(1).map(Into::into).collect()
    }
}
