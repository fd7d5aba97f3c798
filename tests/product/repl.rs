//! `tine repl`, from a pipe and on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};

use crate::harness::{COUNTS, Ended, PATIENCE, Process, Sandbox, Server};
use crate::remote_routes::{DIGITS, ENDLESS};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";

struct Terminal {
    child: Child,
    keys: File,
    output: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        let keys = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx").unwrap();
        let (master, flags) = (std::os::fd::AsRawFd::as_raw_fd(&keys), libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC);
        // SAFETY: the first descriptor is open, and the second is new and has no other owner.
        let screen = unsafe {
            assert_eq!(libc::unlockpt(master), 0);
            File::from_raw_fd(libc::ioctl(master, libc::TIOCGPTPEER, flags))
        };
        let mut command = sandbox.command(&[&["repl", "--format", "csv"], args].concat());
        command.env("TERM", "xterm").env("XDG_STATE_HOME", sandbox.path("home"));
        command.stdin(screen.try_clone().unwrap()).stdout(screen.try_clone().unwrap()).stderr(screen);
        // SAFETY: both calls are safe between fork and exec. They make Ctrl-C reach the child as a signal.
        unsafe {
            command.pre_exec(|| match libc::setsid() < 0 || libc::ioctl(0, libc::TIOCSCTTY, 0) < 0 {
                true => Err(std::io::Error::last_os_error()),
                false => Ok(()),
            })
        };
        let ((sender, output), mut reader, mut bytes) = (channel(), keys.try_clone().unwrap(), [0; 4096]);
        std::thread::spawn(move || {
            while reader.read(&mut bytes).is_ok_and(|len| len > 0 && sender.send(bytes[..len].to_vec()).is_ok()) {}
        });
        Self { child: command.spawn().unwrap(), keys, output, unread: String::new() }
    }

    /// Types the keys, and waits for each text in turn.
    #[track_caller]
    fn answers(&mut self, keys: &str, texts: &[&str]) {
        self.keys.write_all(keys.as_bytes()).unwrap();
        for text in texts {
            while !self.unread.contains(text) {
                let Ok(bytes) = self.output.recv_timeout(PATIENCE) else { panic!("no {text:?} in {:?}", self.unread) };
                self.unread += &String::from_utf8_lossy(&bytes);
            }
            self.unread = self.unread.split_once(text).unwrap().1.into();
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

fn piped(sandbox: &Sandbox, args: &[&str], input: &str) -> Ended {
    Process::start(sandbox.command(&[&["repl", "--format", "csv"], args].concat())).feed(input).finish()
}

/// Runs `test` on a folder, and again on one that a server holds.
fn here_and_there(test: impl Fn(&Sandbox)) {
    test(&Sandbox::new());
    let sandbox = Sandbox::new();
    let _server = Server::start(&sandbox, &[]);
    test(&sandbox);
}

#[test]
fn scratch_state_reads_its_input_before_each_query() {
    let sandbox = Sandbox::with(&[("in/log", "a b a\n")]);
    let input =
        format!("{COUNTS}\n-- a comment; no more\n\\d counts\nSELECT word || ';\n' AS w -- ;\nFROM counts WHERE n = 2");
    assert_eq!(piped(&sandbox, &[], &input).succeeds(), "column,type\nword,TEXT\nn,BIGINT\nw\n\"a;\n\"\n");
    assert_eq!(sandbox.files(".").len(), 1);
}

#[test]
fn a_pipe_keeps_transactions_whole_and_stops_at_its_first_error() {
    here_and_there(|sandbox| {
        let run = |input| piped(sandbox, &["--state", "state"], input);
        let input = "CREATE TABLE t (n INT);\nBEGIN;\nINSERT INTO t VALUES (1);\nSELECT * FROM t;\nROLLBACK;
                     BEGIN;\nINSERT INTO t VALUES (2);\nCOMMIT;\n\\q\nDELETE FROM t;";
        assert_eq!(run(input).rows(), ["1"]);
        run("BEGIN;\nDELETE FROM t;\n").fails(&["rolled back"]);
        run("BEGIN;\nDELETE FROM t;\nSELECT m FROM t;\nCOMMIT;\n").fails(&["unknown column"]);
        run("SELEC 1;\nDELETE FROM t;\n").fails(&["SELEC"]);
        run("\\x\nDELETE FROM t;\n").fails(&["unknown command"]);
        assert_eq!(sandbox.query("SELECT * FROM t"), ["2"]);
    });
}

#[test]
fn a_terminal_has_editing_completion_history_and_ctrl_c() {
    here_and_there(|sandbox| {
        let mut terminal = Terminal::start(sandbox, &["--state", "state"]);
        terminal.answers("", &["tine=> "]);
        terminal
            .answers(&format!("{DIGITS} CREATE TABLE visits\r(visitor_id INT);\r"), &["600 rows written", "tine=> "]);
        terminal.answers("BEGIN; INSERT INTO visits VALUES (41);\r", &["1 row written", "tine=*> "]);
        terminal.answers("sel\t visito\t + 1 AS n\rFROM visits;\r", &["n\r\n42\r\n", "tine=*> "]);
        terminal.answers("\\c other\r", &["COMMIT or ROLLBACK first", "tine=*> "]);
        terminal.answers("SELEC 1;\r", &["error", "tine=!> "]);
        terminal.answers("ROLLBACK;\r", &["tine=> "]);
        terminal.answers("DROP TABLE vis", &["DROP TABLE vis"]);
        terminal.answers(CTRL_C, &["tine=> "]);
        terminal.answers("SUBSCRIBE TO visits;\r", &["txid,diff,visitor_id\r\n"]);
        terminal.answers(CTRL_C, &["tine=> "]);
        terminal.answers(&format!("SELECT 6 * 7; {ENDLESS}\r"), &["42\r\n"]);
        terminal.answers(CTRL_C, &["tine=> "]);
        terminal.answers("\\timing\r", &["timing is on", "tine=> "]);
        terminal.answers("SELECT count(*) + 70 FROM visits;\r", &["70\r\n", "time: ", "tine=> "]);
        terminal.answers(CTRL_D, &[]);
        assert!(terminal.child.wait().unwrap().success());

        assert_eq!(sandbox.path("home/tine/history").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let mut again = Terminal::start(sandbox, &["--state", "state"]);
        again.answers("", &["tine=> "]);
        again.answers(&format!("{UP}\r"), &["\n70\r\n"]);
    });
}

#[test]
fn a_transaction_that_the_server_has_lost_commits_nothing() {
    let sandbox = Sandbox::with(&[("job.sql", "CREATE TABLE t (n INT);")]);
    let server = Server::start(&sandbox, &["job.sql"]);
    let mut terminal = Terminal::start(&sandbox, &["--state", "state"]);
    terminal.answers("", &["job=> "]);
    terminal.answers("BEGIN; INSERT INTO t VALUES (1);\r", &["1 row written", "job=*> "]);
    assert!(sandbox.query("SELECT * FROM t").is_empty());
    server.process.stop(libc::SIGTERM).succeeds();
    let _again = Server::start(&sandbox, &["--http", &server.address]);
    terminal.answers("INSERT INTO t VALUES (2);\r", &["error", "job=!> "]);
    terminal.answers("COMMIT;\r", &["rolled back", "job=> "]);
    assert!(sandbox.query("SELECT * FROM t").is_empty());
}
