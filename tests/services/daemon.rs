//! A server that a test runs for itself, so that it can kill it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;

use crate::harness::until;

/// A loopback port below those that clients are given, so that none takes it while its server is down.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(12_000..32_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// It has a process group of its own, which is killed when this is dropped.
pub struct Daemon {
    command: Mutex<Command>,
    child: Mutex<Option<Child>>,
    log: PathBuf,
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Daemon {
    /// Runs `command`, which must stay in the foreground, with its output in the file `log`. Waits until it is ready.
    pub fn start(mut command: Command, log: PathBuf, is_ready: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let output = File::create(&log).unwrap();
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output).process_group(0);
        let daemon = Self { command: Mutex::new(command), child: Mutex::new(None), log, is_ready: Box::new(is_ready) };
        daemon.restart();
        daemon
    }

    pub fn kill(&self) {
        if let Some(mut child) = self.child.lock().take() {
            // SAFETY: the child has not been waited for, so the id is still that of its group.
            unsafe { libc::kill(-(child.id() as libc::pid_t), libc::SIGKILL) };
            child.wait().unwrap();
        }
    }

    /// Kills it if it is running, starts it, and waits until it is ready.
    pub fn restart(&self) {
        self.kill();
        let mut child = self.child.lock();
        *child = Some(self.command.lock().spawn().unwrap());
        until("the server is ready", || {
            let ended = child.take_if(|child| child.try_wait().unwrap().is_some());
            assert!(ended.is_none(), "the server ended:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
            (self.is_ready)()
        });
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}
