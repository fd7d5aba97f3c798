//! A cluster of real processes: a ZooKeeper, Nimbuses, supervisors and their workers. All end when it is dropped.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::daemon::{Daemon, free_port};
use crate::harness::{Ended, Process, Sandbox, Server, until};

pub const TOKEN: &str = "the-token-of-the-cluster";
pub const CALL_TOKEN: &str = "the-token-for-calls";

pub struct Cluster {
    /// Oldest first, so the first leads. One that is taken out and dropped is killed.
    pub nimbuses: Vec<Server>,
    /// By node. Node `n` keeps its state in the folder `node-n`, and its output in `node-n.log`.
    supervisors: Vec<Option<Child>>,
    pub zookeeper: Daemon,
    pub zookeeper_address: String,
    /// By default the folder `storage`.
    pub storage: String,
    /// For every process that is started from now on.
    pub variables: Vec<(String, String)>,
    pub sandbox: Sandbox,
}

/// A worker that is running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Worker {
    /// The coordinator's is 0.
    pub index: usize,
    pub node: usize,
    pub pid: libc::pid_t,
}

impl Cluster {
    /// One Nimbus, and so many nodes of one thread each.
    pub fn start(nodes: usize) -> Self {
        Self::empty("127.0.0.1").with(nodes)
    }

    /// Only a ZooKeeper, at this address.
    pub fn empty(host: &str) -> Self {
        let (sandbox, port) = (Sandbox::new(), free_port());
        let data = sandbox.path("zookeeper");
        let settings = format!("tickTime=2000\nclientPortAddress={host}\nclientPort={port}\nmaxClientCnxns=0\n");
        sandbox.write("zoo.cfg", format!("{settings}admin.enableServer=false\ndataDir={}\n", data.display()));
        let mut java = Command::new("java");
        java.args(["-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
        java.args(["-Dzookeeper.preAllocSize=1024", "-cp", "/usr/share/java/zookeeper.jar"]);
        java.arg("org.apache.zookeeper.server.ZooKeeperServerMain").arg(sandbox.path("zoo.cfg"));
        let zookeeper_address = format!("{host}:{port}");
        let address = zookeeper_address.clone();
        let is_ready = move || ask(&address, "srvr", Duration::from_secs(1)).is_some_and(|it| it.contains("Mode:"));
        Self {
            nimbuses: Vec::new(),
            supervisors: Vec::new(),
            zookeeper: Daemon::start(java, sandbox.path("zookeeper.log"), is_ready),
            zookeeper_address,
            storage: format!("file://{}", sandbox.path("storage").display()),
            variables: vec![("TINE_TOKEN".into(), TOKEN.into()), ("TINE_CALL_TOKEN".into(), CALL_TOKEN.into())],
            sandbox,
        }
    }

    /// Adds one Nimbus, and so many nodes.
    pub fn with(mut self, nodes: usize) -> Self {
        (0..nodes).for_each(|_| _ = self.add_node(&[]));
        self.add_nimbus(&[]);
        self
    }

    /// `tine`, with the cluster's variables.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.sandbox.command(args);
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Likewise, and told where ZooKeeper and the storage are.
    pub fn member(&self, args: &[&str]) -> Command {
        self.command(&[args, &["--zookeeper", &self.zookeeper_address, "--storage", &self.storage]].concat())
    }

    pub fn add_nimbus(&mut self, more: &[&str]) -> &Server {
        let [address, pg, thrift] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
        let args = [&["nimbus", "--http", &address, "--pg", &pg, "--thrift", &thrift], more].concat();
        let (mut process, mut messages) = (Process::start(self.member(&args)), String::new());
        let url = format!("{}://{address}", if more.contains(&"--tls-cert") { "https" } else { "http" });
        while !messages.contains(&url) {
            messages += &(process.stderr.next().unwrap_or_else(|| panic!("Nimbus did not start: {messages}")) + "\n");
        }
        let (token, call_token) = (TOKEN.into(), CALL_TOKEN.into());
        self.nimbuses.push(Server { process, address, url, pg, thrift, token, call_token, messages });
        &self.nimbuses[self.nimbuses.len() - 1]
    }

    /// Gives its number. `wrapper` is a command that runs the supervisor in its own place, or nothing.
    pub fn add_node(&mut self, wrapper: &[&str]) -> usize {
        self.supervisors.push(None);
        self.start_supervisor(self.supervisors.len() - 1, wrapper);
        self.supervisors.len() - 1
    }

    pub fn start_supervisor(&mut self, node: usize, wrapper: &[&str]) {
        let state = format!("node-{node}");
        let mut command = self.member(&["supervisor", "--state", &state, "--workers", "1", "--memory", "1G"]);
        if let [program, args @ ..] = wrapper {
            let tine = std::mem::replace(&mut command, Command::new(program));
            command.args(args).arg(tine.get_program()).args(tine.get_args());
            command.current_dir(self.sandbox.path("")).envs(self.variables.iter().cloned());
        }
        let log = File::options().create(true).append(true).open(self.sandbox.path(&format!("{state}.log"))).unwrap();
        let earlier = self.log(node).len();
        let child = command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        assert!(self.supervisors[node].replace(child).is_none(), "it was running");
        until("the node has joined", || {
            assert_eq!(self.supervisors[node].as_mut().unwrap().try_wait().unwrap(), None, "the supervisor ended");
            self.log(node)[earlier..].contains("has joined")
        });
    }

    /// Gives its exit status.
    pub fn stop_supervisor(&mut self, node: usize, signal: libc::c_int) -> Option<i32> {
        let mut supervisor = self.supervisors[node].take()?;
        send(supervisor.id() as libc::pid_t, signal);
        supervisor.wait().unwrap().code()
    }

    /// Kills everything on a node, and removes its disk.
    pub fn lose_node(&mut self, node: usize) {
        self.stop_supervisor(node, libc::SIGKILL);
        let folder = self.sandbox.path(&format!("node-{node}"));
        until("its workers are gone", || workers_in(&folder).map(|(_, pid)| send(-pid, libc::SIGKILL)).count() == 0);
        _ = fs::remove_dir_all(folder);
    }

    /// What a node's supervisor has printed, which includes its workers' lines.
    pub fn log(&self, node: usize) -> String {
        let bytes = fs::read(self.sandbox.path(&format!("node-{node}.log"))).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn nimbus(&self) -> &Server {
        &self.nimbuses[0]
    }

    /// Runs a command on the oldest Nimbus.
    pub fn tine(&self, args: &[&str]) -> Ended {
        Process::start(self.command(&[args, &["--server", &self.nimbus().url]].concat())).finish()
    }

    #[track_caller]
    pub fn submit(&self, name: &str, script: &str, workers: usize) {
        self.sandbox.write(&format!("{name}.sql"), script);
        self.tine(&["submit", &format!("{name}.sql"), "-n", &workers.to_string()]).succeeds();
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        self.tine(&["query", sql, "--format", "csv"]).rows()
    }

    /// A topology's workers, in order. One that is frozen or cut off may stand beside its successor.
    pub fn workers(&self, name: &str) -> Vec<Worker> {
        let on = |node| {
            let all = workers_in(&self.sandbox.path(&format!("node-{node}")));
            let own = all.filter(|(placement, _)| placement["name"] == name);
            own.map(move |(placement, pid)| Worker { index: placement["index"].as_u64().unwrap() as usize, node, pid })
        };
        let mut workers: Vec<Worker> = (0..self.supervisors.len()).flat_map(on).collect();
        workers.sort_by_key(|worker| worker.index);
        workers
    }

    /// Waits until a topology has this many workers.
    pub fn await_workers(&self, name: &str, count: usize) -> Vec<Worker> {
        let mut workers = Vec::new();
        until(&format!("{name} has {count} workers"), || {
            std::thread::sleep(Duration::from_millis(20));
            workers = self.workers(name);
            workers.iter().map(|worker| worker.index).eq(0..count)
        });
        workers
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in 0..self.supervisors.len() {
            self.lose_node(node);
            if std::thread::panicking() {
                eprintln!("--- node {node}\n{}", self.log(node));
            }
        }
        for mut nimbus in self.nimbuses.drain(..).filter(|_| std::thread::panicking()) {
            send(nimbus.process.id() as libc::pid_t, libc::SIGKILL);
            eprintln!(
                "--- Nimbus\n{}{}",
                nimbus.messages,
                nimbus.process.stderr.by_ref().collect::<Vec<_>>().join("\n")
            );
        }
    }
}

/// The placement and process of each worker that runs from a supervisor's folder. Each holds a lock there.
pub fn workers_in(state: &Path) -> impl Iterator<Item = (serde_json::Value, libc::pid_t)> + use<> {
    let running = |slot: PathBuf| {
        let file = File::open(slot.join("lock")).ok()?;
        // SAFETY: all zeros are a valid `flock`, and the call only fills it in.
        let lock = unsafe {
            let mut lock = libc::flock { l_type: libc::F_WRLCK as _, ..std::mem::zeroed() };
            libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &mut lock);
            lock
        };
        let placement = serde_json::from_slice(&fs::read(slot.join("placement.json")).ok()?).ok()?;
        (lock.l_pid > 0).then_some((placement, lock.l_pid))
    };
    fs::read_dir(state.join("workers")).into_iter().flatten().flatten().filter_map(move |slot| running(slot.path()))
}

pub fn send(pid: libc::pid_t, signal: libc::c_int) {
    // SAFETY: it touches no memory. Callers name a child that was not waited for, or a worker that was just seen.
    unsafe { libc::kill(pid, signal) };
}

/// All that a server answers before it hangs up, unless it is away or falls silent.
pub fn ask(address: &str, request: &str, patience: Duration) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    stream.set_read_timeout(Some(patience)).unwrap();
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut answer)).ok()?;
    Some(answer)
}
