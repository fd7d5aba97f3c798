//! What a cluster keeps in its shared storage.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::harness::{Cluster, TOKEN};
use super::load::{Load, NAME};
use crate::harness::{COUNTS, until};
use crate::s3::S3;

/// The files below a folder, which may be changing.
fn objects(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { objects(&path) } else { [path].into() }).collect()
}

#[test]
#[ignore = "needs ZooKeeper and SeaweedFS; run tests/services/run"]
fn state_on_s3_outlasts_a_crash_of_the_store_and_of_every_worker() {
    let (s3, mut cluster) = (S3::start(), Cluster::empty("127.0.0.1"));
    cluster.storage = "s3://data/shared".into();
    cluster.variables.extend(s3.variables());
    let mut cluster = cluster.with(2);
    let load = Load::start(&cluster, 2);
    assert!(s3.request("?list-type=2&prefix=shared%2Ftopologies%2F", &[]).contains("<Key>"));
    s3.server.restart();
    load.await_progress();
    (0..2).for_each(|node| cluster.lose_node(node));
    cluster.add_node(&[]);
    load.finish(&cluster);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_backup_restores_into_a_cluster_and_back() {
    let cluster = Cluster::start(2);
    let (sandbox, counts) = (&cluster.sandbox, "SELECT * FROM counts ORDER BY word");
    let script = COUNTS.replace("${input:-in}", &sandbox.path("in").display().to_string());
    sandbox.write("in/1", "one machine\n");
    sandbox.run(&script).succeeds();
    sandbox.tine(&["state", "backup", "there", "--state", "state"]).succeeds();
    sandbox.remove("state");

    sandbox.write("in/2", "one cluster\n");
    cluster.tine(&["state", "restore", "there"]).succeeds();
    cluster.tine(&["rebalance", "job", "-n", "2"]).succeeds();
    cluster.tine(&["query", "FLUSH", "--topology", "job"]).succeeds();
    assert_eq!(cluster.query(counts), ["cluster,1", "machine,1", "one,2"]);
    cluster.tine(&["state", "restore", "there"]).fails(&["job"]);
    cluster.tine(&["state", "backup", "back"]).succeeds();

    sandbox.tine(&["state", "restore", "back", "--state", "state"]).succeeds();
    assert_eq!(sandbox.query(counts), ["cluster,1", "machine,1", "one,2"]);
    sandbox.write("in/3", "one machine\n");
    sandbox.run(&script).succeeds();
    assert_eq!(sandbox.query(counts), ["cluster,1", "machine,2", "one,3"]);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn old_objects_are_collected_and_a_purge_leaves_none() {
    let mut cluster = Cluster::start(2);
    let load = Load::start(&cluster, 2);
    let topologies = cluster.sandbox.path("storage/topologies").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let own = topologies.max_by_key(|topology| objects(topology).len()).unwrap();
    let sql = |sql: &str| cluster.nimbus().json(&format!("POST /sql?topology={NAME}"), sql);
    sql("CREATE TABLE bulk (body TEXT) WITH (connector = 'datagen', rows = 100000, rate = 1000000); FLUSH");
    let early = objects(&own);
    assert!(["log", "runs"].iter().all(|kind| early.iter().any(|object| object.starts_with(own.join(kind)))));
    sql("DROP TABLE bulk; CREATE TABLE latest (k INT PRIMARY KEY, body TEXT)");
    until("all that was stored early on is gone", || {
        // The log starts again once it has grown.
        let body: String = std::iter::repeat_with(fastrand::alphanumeric).take(200_000).collect();
        cluster.nimbus().json("POST /ingest/latest", &format!("{{\"k\": 1, \"body\": \"{body}\"}}"));
        std::thread::sleep(Duration::from_millis(200));
        objects(&own).is_disjoint(&early)
    });
    // What is left is enough for workers that have no cache.
    (0..2).for_each(|node| cluster.lose_node(node));
    cluster.add_node(&[]);
    load.finish(&cluster);

    cluster.tine(&["kill", NAME, "--purge"]).succeeds();
    until("nothing of it is left", || objects(&own).is_empty() && cluster.workers(NAME).is_empty());
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_restore_spares_what_was_written_while_it_was_being_sent() {
    let cluster = Cluster::start(1);
    let sql = |sql: &str| _ = cluster.tine(&["query", sql]).succeeds();
    sql("CREATE TABLE old (n INT)");
    cluster.tine(&["state", "backup", "backup"]).succeeds();
    cluster.tine(&["kill", "tine", "--purge"]).succeeds();
    sql("SELECT 1");
    let topologies = || -> BTreeSet<PathBuf> {
        cluster.sandbox.path("storage/topologies").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    };
    let (known, backup) = (topologies(), std::fs::read(cluster.sandbox.path("backup")).unwrap());

    let mut upload = TcpStream::connect(&cluster.nimbus().address).unwrap();
    let (most, last) = backup.split_at(backup.len() - 1);
    let headers = format!("Authorization: Bearer {TOKEN}\r\nConnection: close\r\nContent-Length: {}", backup.len());
    write!(upload, "POST /api/v1/restore HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    upload.write_all(most).unwrap();
    until("the restore has begun", || !topologies().is_subset(&known));
    sql("CREATE TABLE new (n INT); INSERT INTO new VALUES (1)");
    upload.write_all(last).unwrap();

    let answer = std::io::read_to_string(upload).unwrap();
    assert!(answer.contains("a restore replaces nothing"), "{answer}");
    assert_eq!(cluster.query("SELECT * FROM new"), ["1"]);

    // One that stays empty makes way.
    cluster.tine(&["kill", "tine", "--purge"]).succeeds();
    sql("SELECT 1");
    cluster.tine(&["state", "restore", "backup"]).succeeds();
    sql("INSERT INTO old VALUES (2)");
    assert_eq!(cluster.query("SELECT * FROM old"), ["2"]);
}
