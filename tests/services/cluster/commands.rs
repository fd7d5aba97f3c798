//! The commands that manage a cluster's topologies.

use super::clients::WORDS;
use super::harness::Cluster;
use crate::harness::{Process, until};

/// Each topology's name, status and number of workers.
fn listed(cluster: &Cluster) -> Vec<String> {
    let brief = |row: &String| [0, 1, 3].map(|column| row.split(',').nth(column).unwrap()).join(" ");
    cluster.tine(&["list", "--format", "csv"]).rows().iter().map(brief).collect()
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_topology_is_updated_paused_killed_revived_and_purged() {
    let cluster = Cluster::start(2);
    let (nimbus, run) = (cluster.nimbus(), |args: &[&str]| _ = cluster.tine(args).succeeds());
    cluster.submit("wc", WORDS, 2);
    nimbus.json("POST /ingest/lines", "kept");
    let workers = cluster.workers("wc");
    cluster.sandbox.write("wc.sql", format!("{WORDS} CREATE DRPC total AS SELECT sum(n) FROM counts;"));
    run(&["submit", "wc.sql"]);
    assert_eq!((nimbus.get("/drpc/total"), cluster.workers("wc")), ("[[1]]".into(), workers));

    run(&["rebalance", "wc", "-e", "counts=3"]);
    assert_eq!(cluster.workers("wc").len(), 3);
    cluster.tine(&["rebalance", "wc", "-e", "count=3"]).fails(&["unknown component", "counts"]);
    run(&["deactivate", "wc"]);
    assert_eq!(listed(&cluster), ["tine ACTIVE 1", "wc INACTIVE 3"]);

    run(&["kill", "wc"]);
    assert_eq!(listed(&cluster)[1], "wc KILLED 3");
    cluster.await_workers("wc", 0);
    cluster.tine(&["call", "words", "kept"]).fails(&["is killed"]);
    run(&["activate", "wc"]);
    nimbus.json("POST /ingest/lines", "kept");
    assert_eq!((nimbus.get("/drpc/words/kept"), &*listed(&cluster)[1]), ("[[2]]".into(), "wc ACTIVE 3"));
    until("its log has come", || cluster.tine(&["logs", "wc"]).succeeds().contains("activated"));

    run(&["kill", "wc", "--purge"]);
    cluster.submit("wc", WORDS, 1);
    assert_eq!(nimbus.get("/drpc/words/kept"), "[]");

    cluster.query("CREATE TABLE scrap (n INT)");
    cluster.tine(&["kill", "tine"]).fails(&["always there"]);
    run(&["kill", "tine", "--purge"]);
    cluster.tine(&["query", "SELECT * FROM scrap", "--topology", "tine"]).fails(&["unknown table"]);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_refused_script_changes_nothing() {
    let mut cluster = Cluster::start(0);
    cluster.sandbox.write("wc.sql", WORDS);
    cluster.tine(&["submit", "wc.sql"]).fails(&["no supervisor is running"]);
    assert_eq!(listed(&cluster), ["tine ACTIVE 1"]);

    cluster.add_node(&[]);
    cluster.sandbox.write("bad.sql", "CREATE MATERIALIZED VIEW v AS SELECT * FROM nowhere;");
    cluster.tine(&["submit", "bad.sql"]).fails(&["bad.sql:1", "nowhere"]);
    cluster.submit("wc", WORDS, 1);
    cluster.tine(&["submit", "bad.sql", "--name", "wc", "-n", "2"]).fails(&["nowhere"]);
    assert_eq!(cluster.nimbus().get("/drpc/words/x"), "[]");
    assert_eq!(listed(&cluster), ["tine ACTIVE 1", "wc ACTIVE 1"]);

    // With nowhere to run, it can still be killed.
    cluster.stop_supervisor(0, libc::SIGTERM);
    cluster.tine(&["call", "words", "x"]).fails(&["\"wc\" is not running", "no supervisor"]);
    cluster.tine(&["kill", "wc"]).succeeds();
    assert_eq!(listed(&cluster)[1], "wc KILLED 1");
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_refused_first_submit_spares_what_another_nimbus_accepts() {
    let mut cluster = Cluster::start(1);
    cluster.add_nimbus(&[]);
    cluster.sandbox.write("bad.sql", "CREATE MATERIALIZED VIEW v AS SELECT * FROM nowhere;");
    cluster.sandbox.write("good.sql", WORDS);
    // Its node stays listed for a while but starts nothing, so both submits are under way before either is answered.
    cluster.stop_supervisor(0, libc::SIGKILL);
    let [bad, good] = [(0, "bad.sql", "1"), (1, "good.sql", "2")].map(|(nimbus, script, workers)| {
        let url = &cluster.nimbuses[nimbus].url;
        let submit =
            Process::start(cluster.command(&["submit", script, "--name", "wc", "-n", workers, "--server", url]));
        until("its spec is written", || listed(&cluster).contains(&format!("wc ACTIVE {workers}")));
        submit
    });
    cluster.start_supervisor(0, &[]);
    bad.finish().fails(&["nowhere"]);
    good.finish().succeeds();
    assert_eq!((cluster.nimbus().get("/drpc/words/x"), &*listed(&cluster)[1]), ("[]".into(), "wc ACTIVE 2"));
}
