//! `connector = 'shell'`.

use super::{component, recorded};
use crate::harness::{Process, Sandbox, Server, tine, until};

fn script(command: &str) -> String {
    format!(
        "CREATE SOURCE numbers (n BIGINT, name TEXT) WITH (connector = 'shell', command = '{command}');
         CREATE MATERIALIZED VIEW seen AS SELECT DISTINCT n, name FROM numbers;"
    )
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn what_is_acked_is_durable_though_the_spout_and_tine_are_killed() {
    let sandbox = Sandbox::new();
    let tine = sandbox.start(&script(&component("Numbers", &sandbox)), &[]);
    until("all are acked", || recorded(&sandbox, "acked").len() == 300);
    let ended = tine.stop(libc::SIGKILL);
    assert!(ended.stderr.contains("source numbers: the program ended with signal: 9"), "{}", ended.stderr);
    assert_eq!(recorded(&sandbox, "acked"), (0..300).collect::<Vec<_>>());
    assert_eq!(sandbox.query("SELECT count(*) FROM seen WHERE name = 'é' || n"), ["300"]);
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn no_child_or_grandchild_outlives_tine_or_learns_its_tokens() {
    for signal in [libc::SIGKILL, libc::SIGTERM] {
        let sandbox = Sandbox::new();
        let source = script(&format!("{} ${{env:SECRET}}", component("Parent", &sandbox)));
        let sink = "CREATE SINK out AS SELECT n || ' ' || name AS line FROM numbers
                    WITH (connector = 'stdout', format = 'text');";
        sandbox.write("script.sql", format!("{source} {sink}"));
        let mut command = sandbox.command(&["run", "script.sql", "--state", "state"]);
        let token = "0123456789abcdef0123456789abcdef";
        command.envs([("TINE_TOKEN", token), ("TINE_CALL_TOKEN", token), ("SECRET", "hunter2")]);
        let mut tine = Process::start(command);
        let line = tine.line();
        let ["0", child, grandchild] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let runs =
            |pid: &&str| std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
        assert!([child, grandchild].iter().all(runs));
        let ended = tine.stop(signal);
        until("they have ended", || ![child, grandchild].iter().any(runs));
        assert!(ended.stderr.contains("source numbers: I was given ${env:SECRET}"), "{}", ended.stderr);
        assert_eq!(sandbox.query("SELECT count(*) FROM tine_rejects"), ["1"]);
    }
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_spout_that_cannot_work_stops_the_topology() {
    let sandbox = Sandbox::new();
    sandbox.run(&script("echo Starting up")).fails(&["numbers", "printed \"Starting up\""]);
    Sandbox::new().run(&script("no-such-program")).fails(&["cannot start no-such-program"]);
    Sandbox::new().run(&script(" ")).fails(&["the command is empty"]);
    let narrow = script(&component("Numbers", &sandbox)).replace(", name TEXT", "").replace(", name FROM", " FROM");
    Sandbox::new().run(&narrow).fails(&["length 2, not 1 (n)"]);
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_submitted_command_starts_from_its_authors_folder() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    sandbox.write("author/start.sh", format!("exec {}", component("Numbers", &sandbox)));
    sandbox.write("author/job.sql", script("sh start.sh"));
    let mut submit = tine(&sandbox.path("author"), &["submit", "job.sql", "--server", &server.url]);
    submit.env("TINE_TOKEN", &server.token);
    Process::start(submit).finish().succeeds();
    until("all are acked", || recorded(&sandbox, "acked").len() == 300);
}
