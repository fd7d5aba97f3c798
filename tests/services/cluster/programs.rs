//! The files and executables that travel with a topology.

use std::path::Path;

use serde_json::json;

use super::harness::Cluster;
use crate::harness::{Process, Sandbox, Server, until};

/// Just enough of Storm's protocol for a function, and for a source of one row.
const PROTOCOL: &str = r#"
import json, os, sys

def say(message):
    print(json.dumps(message), "end", sep="\n", flush=True)

def serve(function):
    rows = [[function("spout")]]
    for message in (json.loads(line) for line in sys.stdin if line.strip() not in ("", "end")):
        if "pidDir" in message:
            say({"pid": os.getpid()})
        elif "command" in message:
            if message["command"] == "next" and rows:
                say({"command": "emit", "tuple": rows.pop(), "need_task_ids": False})
            say({"command": "sync"})
        elif message["stream"] == "__heartbeat":
            say({"command": "sync"})
        else:
            say({"command": "emit", "anchors": [message["id"]], "tuple": [function(*message["tuple"])], "need_task_ids": False})
            say({"command": "ack", "id": message["id"]})
"#;
const MARK: &str = "import protocol, sys\nprotocol.serve(lambda text: text + open(sys.argv[1]).read())";
const SCRIPT: &str = "
    CREATE FUNCTION mark(text TEXT) RETURNS TABLE (marked TEXT) LANGUAGE SHELL AS 'python3 bolts/mark.py suffix.txt';
    CREATE SOURCE lines (line TEXT) WITH (connector = 'file', path = 'lines.txt', format = 'text');
    marks = lines |> each(mark(line) AS marked) |> groupBy(marked) |> persistentAggregate(count() AS n);
    CREATE SOURCE spout (line TEXT) WITH (connector = 'shell', directory = 'bolts', command = 'python3 mark.py own.txt');
    CREATE MATERIALIZED VIEW spouted AS SELECT DISTINCT line FROM spout;
    CREATE DRPC marking AS SELECT marked FROM mark($args);";

fn stored_files(cluster: &Cluster) -> usize {
    let topologies = cluster.sandbox.path("storage/topologies").read_dir().into_iter().flatten().flatten();
    topologies.filter_map(|topology| topology.path().join("files").read_dir().ok()).flatten().count()
}

fn example() -> String {
    Path::new(env!("CARGO_BIN_EXE_tine")).with_file_name("examples/cluster_words").display().to_string()
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn the_files_of_shell_commands_travel_and_the_data_stays() {
    let cluster = Cluster::start(2);
    let (sandbox, nimbus) = (&cluster.sandbox, cluster.nimbus());
    std::fs::create_dir(sandbox.path("bolts")).unwrap();
    for (name, text) in [("bolts/protocol.py", PROTOCOL), ("bolts/mark.py", MARK), ("bolts/notes.md", "stays")] {
        sandbox.write(name, text);
    }
    sandbox.write("suffix.txt", "!");
    sandbox.write("bolts/own.txt", "s");
    sandbox.write("lines.txt", "a\nb\n");
    cluster.submit("job", SCRIPT, 2);
    until("the file has been read", || cluster.query("SELECT marked FROM marks ORDER BY 1") == ["a!", "b!"]);
    sandbox.write("suffix.txt", "?");
    sandbox.write("bolts/own.txt", "ing");
    cluster.tine(&["rebalance", "job", "-n", "1"]).succeeds();
    until("the source has run", || cluster.query("SELECT * FROM spouted") == ["spouts"]);
    assert_eq!((nimbus.get("/drpc/marking/x"), stored_files(&cluster)), (r#"[["x!"]]"#.into(), 4));

    cluster.submit("job", SCRIPT, 2);
    assert_eq!((nimbus.get("/drpc/marking/x"), stored_files(&cluster)), (r#"[["x?"]]"#.into(), 4));

    sandbox.write("suffix.txt", "#");
    sandbox.write("job.sql", format!("{SCRIPT} CREATE VIEW v AS SELECT * FROM nowhere;"));
    cluster.tine(&["submit", "job.sql"]).fails(&["nowhere"]);
    assert_eq!((nimbus.get("/drpc/marking/x"), stored_files(&cluster)), (r#"[["x?"]]"#.into(), 4));

    sandbox.write("job.sql", SCRIPT.replace("bolts/mark.py", "bolts/../bolts/mark.py"));
    cluster.tine(&["submit", "job.sql"]).fails(&["cannot travel"]);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_bad_upload_leaves_nothing() {
    let cluster = Cluster::start(1);
    for (files, command, words) in [
        (json!([["../x", 1]]), "../x", "cannot travel"),
        (json!([["/x", 1]]), "/x", "cannot travel"),
        (json!([["x", 1]]), "y", "not among the files"),
        (json!([["x", u64::MAX], ["y", 2]]), "x", "at most 1024 MiB"),
        (json!([["x", 1], ["y", 1]]), "x", "incomplete"),
    ] {
        let body = format!("{}\n.", json!({ "request": {}, "files": files, "command": [command] }));
        let (status, answer) = cluster.nimbus().admin("POST /api/v1/topology/job/program", &[], &body);
        assert!(status == 400 && answer.contains(words), "{status} {answer}");
    }
    let failing = ["submit", "/bin/sh", "--server", &cluster.nimbus().url, "--", "-c", "echo no licence >&2; exit 9"];
    Process::start(cluster.command(&failing)).finish().fails(&["does not start", "no licence"]);
    assert_eq!((cluster.tine(&["list", "--format", "csv"]).rows().len(), stored_files(&cluster)), (1, 0));
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn an_executable_runs_as_every_worker() {
    let cluster = Cluster::start(2);
    cluster.tine(&["submit", &example(), "--name", "initials", "-n", "2"]).succeeds();
    let nimbus = cluster.nimbus();
    nimbus.json("POST /ingest/lines", "Tea for two");
    assert_eq!(nimbus.get("/drpc/initial/t"), r#"[["t",2]]"#);
    cluster.tine(&["kill", "initials"]).succeeds();
    cluster.tine(&["activate", "initials"]).succeeds();
    nimbus.json("POST /ingest/lines", "then three");
    assert_eq!(nimbus.get("/drpc/initial/t"), r#"[["t",4]]"#);
}

#[test]
#[ignore = "run tests/services/run"]
fn one_machine_refuses_an_executable_and_a_backup() {
    let sandbox = Sandbox::with(&[("backup", "")]);
    let server = Server::start(&sandbox, &[]);
    sandbox.tine(&["submit", "/bin/sh", "--server", &server.url]).fails(&["only a cluster takes"]);
    sandbox.tine(&["state", "restore", "backup", "--server", &server.url]).fails(&["stop it and give --state"]);
    assert!(server.admin("POST /api/v1/restore", &[], "").1.contains("only a cluster's Nimbus"));
}
