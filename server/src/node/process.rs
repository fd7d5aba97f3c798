//! A worker's process, which may outlive the supervisor that started it.
//!
//! It takes a POSIX lock just before it becomes the worker. Such a lock lasts through `exec`, is not passed on to
//! children, ends with the process, and tells who holds it. So no id is ever signalled that another has taken over.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

const KILL_POLL: Duration = Duration::from_millis(2);

pub(super) enum Process {
    Started(Child),
    /// An earlier supervisor's, known by its lock.
    Adopted(PathBuf),
}

pub(super) enum Ending {
    Known(ExitStatus),
    /// Only its parent is told.
    Unknown,
}

impl Process {
    /// In a group of its own, so that what is sent to the supervisor's does not reach it.
    pub fn start(mut command: Command, lock: &Path) -> io::Result<Self> {
        let path = CString::new(lock.as_os_str().as_bytes())?;
        // SAFETY: between fork and exec it only makes system calls, on memory that it owns.
        unsafe {
            command.process_group(0).pre_exec(move || {
                let file = libc::open(path.as_ptr(), libc::O_RDWR | libc::O_CREAT, 0o600);
                match file >= 0 && libc::fcntl(file, libc::F_SETLK, &whole_file()) == 0 {
                    true => Ok(()),
                    false => Err(io::Error::last_os_error()),
                }
            })
        };
        command.spawn().map(Self::Started)
    }

    pub fn adopt(lock: &Path) -> Option<Self> {
        holder(lock).map(|_| Self::Adopted(lock.into()))
    }

    /// `None` once it has ended.
    pub fn id(&mut self) -> Option<libc::pid_t> {
        match self {
            Self::Started(child) => matches!(child.try_wait(), Ok(None)).then(|| child.id() as libc::pid_t),
            Self::Adopted(lock) => holder(lock),
        }
    }

    pub fn ending(&mut self) -> Option<Ending> {
        self.id().is_none().then(|| match self {
            Self::Started(child) => child.wait().map_or(Ending::Unknown, Ending::Known),
            Self::Adopted(_) => Ending::Unknown,
        })
    }

    /// Returns once it is gone, with its group. Nothing gentler would end one that is frozen.
    pub fn kill(mut self) {
        while let Some(id) = self.id() {
            // SAFETY: it touches no memory, and the id has just been seen to be the worker's.
            _ = [-id, id].map(|target| unsafe { libc::kill(target, libc::SIGKILL) });
            std::thread::sleep(KILL_POLL);
        }
    }
}

fn whole_file() -> libc::flock {
    // SAFETY: all zeros are a valid `flock`.
    libc::flock { l_type: libc::F_WRLCK as _, ..unsafe { std::mem::zeroed() } }
}

fn holder(lock: &Path) -> Option<libc::pid_t> {
    let (file, mut found) = (File::open(lock).ok()?, whole_file());
    // SAFETY: the file is open, and the call only fills in the struct.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &mut found) };
    (found.l_pid > 1).then_some(found.l_pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_found_by_its_lock_for_as_long_as_it_lives() {
        let lock = std::env::temp_dir().join(format!("tine-lock-{}", tine_cluster::random_id()));
        let start = || {
            let mut sleep = Command::new("sleep");
            sleep.arg("60");
            Process::start(sleep, &lock)
        };
        let mut started = start().unwrap();
        assert!(start().is_err(), "two would share a cache");
        let mut adopted = Process::adopt(&lock).unwrap();
        assert_eq!(adopted.id(), started.id());
        adopted.kill();
        assert!(Process::adopt(&lock).is_none());
        started.kill();
        std::fs::remove_file(lock).unwrap();
    }
}
