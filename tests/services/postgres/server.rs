//! A PostgreSQL server of a test's own.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use postgres::{Client, NoTls, SimpleQueryMessage};
use tempfile::TempDir;

use crate::daemon::{Daemon, free_port};
use crate::harness::{Process, until};

pub const PASSWORD: &str = "s3cr3t-w0rd";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    daemon: Daemon,
    /// Of a superuser, with its password.
    pub url: String,
    pub port: u16,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_with(&[], &[])
    }

    /// It runs the `preparations` in the folder that holds `data`, and takes more settings.
    pub fn start_with(preparations: &[&str], settings: &[&str]) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let owner = is_root.then_some(NOBODY);
        chown(folder.path(), owner, owner).unwrap();
        fs::write(folder.path().join("password"), PASSWORD).unwrap();
        let command = |line: &str| {
            let mut words = line.split_whitespace();
            let mut command = Command::new(words.next().unwrap());
            command.args(words).current_dir(folder.path()).env("LC_ALL", "C");
            owner.into_iter().for_each(|owner| _ = command.uid(owner).gid(owner));
            command
        };
        let programs = fs::read_dir("/usr/lib/postgresql").unwrap().map(|it| it.unwrap().path()).max().unwrap();
        let programs = programs.join("bin").display().to_string();
        let initdb = format!("{programs}/initdb -D data -U app -A scram-sha-256 --pwfile password -E UTF8 --no-sync");
        for line in [initdb.as_str()].iter().chain(preparations) {
            Process::start(command(line)).finish().succeeds();
        }
        // A kill loses nothing that the kernel has. The odd spellings must not reach Tine.
        let mut server = command(&format!(
            "{programs}/postgres -D data -h 127.0.0.1 -p {port} --unix_socket_directories= --wal_level=logical --fsync=off \
             --shared_buffers=32MB --dynamic_shared_memory_type=mmap --DateStyle=German --bytea_output=escape \
             --TimeZone=Asia/Seoul --IntervalStyle=sql_standard"
        ));
        server.args(settings);
        let url = format!("postgres://app:{PASSWORD}@127.0.0.1:{port}/postgres");
        let probed = url.clone();
        let daemon = Daemon::start(server, folder.path().join("log"), move || Client::connect(&probed, NoTls).is_ok());
        Self { daemon, url, port, folder }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.url, NoTls).unwrap()
    }

    #[track_caller]
    pub fn run(&self, statements: &str) {
        self.client().batch_execute(statements).unwrap();
    }

    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<String> {
        rows(&mut self.client(), query).unwrap()
    }

    /// Waits until the query succeeds and gives these rows.
    pub fn await_rows(&self, query: &str, expected: &[&str]) {
        await_rows(&mut self.client(), query, expected);
    }

    /// Its children have process groups of their own. They end on seeing it gone, and let go of its shared memory.
    pub fn kill(&self) {
        self.daemon.kill();
        let Ok(lock) = fs::read_to_string(self.path("data/postmaster.pid")) else { return };
        let memory = lock.lines().nth(6).and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).unwrap();
        // SAFETY: the segment is this server's, and `status` is plain data of the right type.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            until("its children end", || {
                libc::shmctl(memory, libc::IPC_STAT, &mut status) != 0 || status.shm_nattch == 0
            });
            libc::shmctl(memory, libc::IPC_RMID, &mut status);
        }
        fs::remove_file(self.path("data/postmaster.pid")).unwrap();
    }

    /// Kills it if it is running, and waits until it is up again.
    pub fn restart(&self) {
        self.kill();
        self.daemon.restart();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Each row's values, with commas between them.
pub fn rows(client: &mut Client, query: &str) -> Result<Vec<String>, postgres::Error> {
    let line = |message| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join(","))
    };
    Ok(client.simple_query(query)?.into_iter().filter_map(line).collect())
}

pub fn await_rows(client: &mut Client, query: &str, expected: &[&str]) {
    let mut last = String::new();
    until(&format!("{query} gives {expected:?}"), || {
        let found = rows(client, query);
        if std::mem::replace(&mut last, format!("{found:?}")) != last {
            println!("{query}: {last}");
        }
        found.is_ok_and(|found| found == expected)
    });
}
