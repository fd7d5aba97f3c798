//! Failures stay within their topology, which is restarted; and its log tells of them.

use super::logged;
use crate::harness::{COUNTS, Sandbox, Server, until};

const STRICT: &str = "
    CREATE SOURCE numbers (n INT) WITH (connector = 'file', path = 'numbers', format = 'json', on_error = 'fail');
    CREATE MATERIALIZED VIEW sums AS SELECT sum(n) AS n FROM numbers;
    CREATE DRPC added AS SELECT n FROM sums;";
const LIVE: &str = "
    CREATE TABLE notes (n INT);
    CREATE DRPC noted AS SELECT count(*) FROM notes;";

#[test]
fn a_failing_topology_backs_off_disturbs_no_other_and_recovers() {
    let sandbox = Sandbox::with(&[("numbers/a", "{\"n\": 1}\n"), ("live.sql", LIVE)]);
    sandbox.run(STRICT).succeeds();
    sandbox.write("numbers/b", "torn\n");
    let server = Server::start_with(&sandbox, &["live.sql"], &[("TINE_RESTART_DELAY_MS", "20")]);
    until("it has failed thrice", || logged(&server, "topology=job&search=stopped").len() >= 3);
    for (line, delay) in logged(&server, "topology=job&search=stopped").iter().zip(["20ms", "40ms", "80ms"]) {
        assert!(line.contains(&format!("restarts in {delay}")) && line.contains("b:1"), "{line}");
    }
    server.json("POST /ingest/notes", "{\"n\": 1}");
    assert_eq!(
        [server.get("/drpc/noted"), server.get("/drpc/added"), server.get("/health")],
        ["[[1]]", "[[1]]", "ok\n"]
    );
    assert_eq!(logged(&server, "topology=live"), ["submitted"]);
    sandbox.write("mended", "{\"n\": 2}\n");
    sandbox.rename("mended", "numbers/b");
    until("it has recovered", || server.get("/drpc/added") == "[[3]]");
}

#[test]
fn sigterm_commits_and_each_topology_resumes_as_its_status_says() {
    let script = format!("{COUNTS} CREATE DRPC n AS SELECT n FROM counts WHERE word = $args;");
    let files = [("in/log", "a\n"), ("active.sql", &script), ("paused.sql", &script), ("killed.sql", &script)];
    let sandbox = Sandbox::with(&files);
    let server = Server::start(&sandbox, &["active.sql", "paused.sql", "killed.sql"]);
    let count = |server: &Server, name: &str| server.send(&format!("GET /drpc/n/a?topology={name}"), &[], "");
    until("all have read", || ["active", "paused", "killed"].iter().all(|name| count(&server, name).1 == "[[1]]"));
    server.json("POST /api/v1/topology/paused/deactivate", "");
    server.json("POST /api/v1/topology/killed/kill/0", "");
    server.process.stop(libc::SIGTERM).succeeds();
    sandbox.append("in/log", "a\n");
    let server = Server::start(&sandbox, &[]);
    until("the active one has read on", || count(&server, "active").1 == "[[2]]");
    assert_eq!(count(&server, "paused").1, "[[1]]");
    assert!(count(&server, "killed").1.contains("killed"));
    server.json("POST /api/v1/topology/killed/activate", "");
    until("it has read on", || count(&server, "killed").1 == "[[2]]");
    server.json("POST /sql?topology=tine", "SELECT 1");
}

#[test]
fn logs_are_searchable_outlast_the_server_and_take_a_flood() {
    let sandbox = Sandbox::with(&[("live.sql", LIVE)]);
    let server = Server::start(&sandbox, &["live.sql"]);
    assert_eq!(server.json("POST /ingest/notes", &format!("{}\n", "x".repeat(5000)).repeat(500))["rejected"], 500);
    until("the flood is summed up", || !logged(&server, "search=not%20logged").is_empty());
    let rejects = logged(&server, "topology=live&search=rejected");
    assert!((1..=100).contains(&rejects.len()) && rejects.iter().all(|line| line.len() < 2100), "{rejects:?}");
    let last = server.json("GET /api/v1/logs?limit=1", "")["lines"][0]["seq"].clone();
    assert_eq!(server.process.stop(libc::SIGKILL).status, None);
    let server = Server::start(&sandbox, &[]);
    assert_eq!(logged(&server, "topology=live&search=rejected"), rejects);
    assert_eq!(logged(&server, &format!("topology=live&after={last}")), ["resumed as ACTIVE"]);
}
