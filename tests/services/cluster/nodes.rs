//! Who may join a cluster, what its nodes tell, and the script that starts one.

use std::process::Command;

use super::harness::{Cluster, TOKEN, send, workers_in};
use crate::daemon::free_port;
use crate::harness::{Process, Sandbox, example, repository, tine, until};

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn only_those_with_the_token_and_the_storage_join() {
    let mut cluster = Cluster::empty("127.0.0.1");
    cluster.add_node(&[]);
    let supervisor = |cluster: &Cluster, state, token| {
        let mut command = cluster.member(&["supervisor", "--state", state]);
        command.env("TINE_TOKEN", token);
        Process::start(command).finish()
    };
    supervisor(&cluster, "other", "another-token").fails(&["holds a cluster with another TINE_TOKEN"]);
    supervisor(&cluster, "other", "").fails(&["set TINE_TOKEN"]);
    supervisor(&cluster, "node-0", TOKEN).fails(&["node-0", "another supervisor has it"]);
    cluster.storage += "-of-its-own";
    supervisor(&cluster, "other", TOKEN).fails(&["not the one that the other nodes use"]);

    let client = |command: &str| {
        let mut client = Command::new("/usr/share/zookeeper/bin/zkCli.sh");
        let output = client.args(["-server", &cluster.zookeeper_address]).args(command.split(' ')).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(client("ls /").contains("[tine, zookeeper]"));
    for command in ["ls /tine/records/nodes", "get /tine/cluster", "create /tine/records/pins/mine"] {
        let said = client(command);
        assert!(said.contains("Insufficient permission"), "{command}: {said}");
    }
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn any_nimbus_has_the_lines_of_all_nodes_once() {
    let mut cluster = Cluster::start(2);
    cluster.submit("notes", "CREATE TABLE notes (n INT);", 2);
    let workers = cluster.await_workers("notes", 2);
    cluster.nimbus().json("POST /ingest/notes", "{\"n\": \"no number\"}");
    let id = |node| std::fs::read_to_string(cluster.sandbox.path(&format!("node-{node}/id"))).unwrap();
    let prefix = |index: usize| format!("node {}, worker {index}: ", id(workers[index].node));
    let mut expected: Vec<String> =
        (0..2).map(|at| format!("{}started as process {}", prefix(at), workers[at].pid)).collect();
    expected.push(prefix(0) + "rejected");
    let counts = |cluster: &Cluster| -> Vec<usize> {
        let logs = cluster.tine(&["logs", "notes"]);
        expected.iter().map(|text| logs.succeeds().matches(text).count()).collect()
    };
    until("the lines are collected", || !counts(&cluster).contains(&0));

    let reject = |cluster: &Cluster| cluster.nimbus().json("GET /api/v1/logs?search=rejected", "")["lines"][0].take();
    let time_us = reject(&cluster)["timeUs"].as_i64().unwrap();

    cluster.stop_supervisor(workers[0].node, libc::SIGKILL);
    cluster.start_supervisor(workers[0].node, &[]);
    cluster.add_nimbus(&[]);
    for _ in 0..2 {
        let is_adopted = || cluster.tine(&["logs", "notes"]).succeeds().contains("adopted");
        until("the lines are collected", || is_adopted() && !counts(&cluster).contains(&0));
        assert_eq!(counts(&cluster), [1, 1, 1]);
        assert_eq!(reject(&cluster)["timeUs"], time_us);
        cluster.nimbuses.remove(0);
    }
}

/// Stops the script if the test fails. Killing it would leave its cluster running.
struct Script(Option<Process>);

impl Drop for Script {
    fn drop(&mut self) {
        if let Some(script) = self.0.take() {
            send(script.id() as libc::pid_t, libc::SIGTERM);
            eprintln!("{:?}", script.finish());
        }
    }
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn the_example_script_starts_three_nodes_and_stops_them() {
    let (sandbox, ports) = (Sandbox::new(), [free_port(), free_port()]);
    // A shell cannot trap a signal that it inherits as ignored, as Ctrl-C is if the tests run in the background.
    let mut command = Command::new("env");
    command.args(["--default-signal=INT", &example("cluster.sh")]);
    command.arg(sandbox.path("a cluster")).env("TINE", sandbox.command(&[]).get_program());
    command.env("ZOOKEEPER_PORT", ports[0].to_string()).env("TINE_HTTP", format!("127.0.0.1:{}", ports[1]));
    command.envs([("TINE_PG", "off"), ("TINE_THRIFT", "off")]).env("XDG_STATE_HOME", sandbox.path("home"));
    let mut script = Script(Some(Process::start(command)));
    let lines =
        std::iter::repeat_with(|| script.0.as_mut().unwrap().line()).take_while(|line| !line.contains("Ctrl-C"));
    let advice: Vec<String> = lines.filter(|line| line.starts_with("  ") && !line.ends_with(" ui")).collect();

    let mut shell = Command::new("bash");
    shell.current_dir(repository()).args(["-ec", &advice.join("\n")]);
    Process::start(shell).finish().succeeds();
    let token = std::fs::read_to_string(sandbox.path("a cluster/token")).unwrap();
    until("the words are counted", || {
        let server = format!("127.0.0.1:{}", ports[1]);
        let mut call =
            tine(&repository(), &["call", "words", "cat dog the man", "--format", "csv", "--server", &server]);
        call.env("TINE_TOKEN", token.trim());
        Process::start(call).finish().rows() == ["5"]
    });
    let workers = || [1, 2, 3].map(|node| workers_in(&sandbox.path(&format!("a cluster/node-{node}"))).count());
    assert!(!workers().contains(&0));

    script.0.take().unwrap().stop(libc::SIGINT).succeeds();
    assert_eq!(workers(), [0; 3]);
    assert!(ports.iter().all(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err()));
}
