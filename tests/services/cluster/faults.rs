//! Each fault strikes a topology under load, which must end with the result that it would have had without.

use std::time::Duration;

use libc::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use super::harness::{Cluster, Worker, send};
use super::load::{Load, NAME, published};
use crate::harness::until;

/// Longer than a session of ZooKeeper's.
const OUTAGE: Duration = Duration::from_secs(9);

fn loaded(nodes: usize, workers: usize) -> (Cluster, Load, Vec<Worker>) {
    let cluster = Cluster::start(nodes);
    let load = Load::start(&cluster, workers);
    let workers = cluster.await_workers(NAME, workers);
    (cluster, load, workers)
}

fn nodes(workers: &[Worker]) -> Vec<usize> {
    workers.iter().map(|worker| worker.node).collect()
}

/// Requires that nothing is acknowledged or published while the outage lasts, but what had been decided before it.
fn sit_out(cluster: &Cluster, load: &Load) {
    let (writes, lines) = (load.writes_acknowledged(), load.lines_written());
    std::thread::sleep(OUTAGE);
    assert!(load.writes_acknowledged() <= writes + 1);
    assert!(published(cluster).len() as i64 <= lines);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_killed_worker_is_restarted_and_one_that_keeps_dying_moves() {
    let (cluster, load, first) = loaded(3, 2);
    for victim in [1, 0] {
        send(cluster.await_workers(NAME, 2)[victim].pid, SIGKILL);
        load.await_progress();
        assert_eq!(nodes(&cluster.await_workers(NAME, 2)), nodes(&first));
    }
    until("it has moved", || {
        let worker = cluster.await_workers(NAME, 2)[1];
        if worker.node == first[1].node {
            send(worker.pid, SIGKILL);
        }
        worker.node != first[1].node
    });
    let slots = cluster.sandbox.path(&format!("node-{}/workers", first[1].node));
    until("its cache is removed", || slots.read_dir().unwrap().count() == 0);
    assert!(cluster.tine(&["logs", NAME]).succeeds().contains("times in a row, and last it died (signal: 9"));
    load.finish(&cluster);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn workers_outlive_their_supervisor_and_its_successor_adopts_them() {
    let (mut cluster, load, workers) = loaded(3, 2);
    let coordinator = workers[0];
    cluster.stop_supervisor(coordinator.node, SIGKILL);
    std::thread::sleep(OUTAGE);
    load.await_progress();
    cluster.start_supervisor(coordinator.node, &[]);
    until("it is adopted", || {
        cluster.log(coordinator.node).contains(&format!("adopted as process {}", coordinator.pid))
    });
    load.await_progress();
    assert_eq!(cluster.workers(NAME), workers);

    send(coordinator.pid, SIGKILL);
    load.await_progress();
    assert_eq!(nodes(&cluster.await_workers(NAME, 2)), nodes(&workers));
    load.finish(&cluster);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn the_work_of_a_node_that_is_lost_or_leaves_moves() {
    let (mut cluster, load, workers) = loaded(3, 2);
    cluster.lose_node(workers[0].node);
    load.await_progress();
    let moved = cluster.await_workers(NAME, 2);
    assert!(!nodes(&workers).contains(&moved[0].node) && moved[1].node == workers[1].node, "{moved:?}");

    assert_eq!(cluster.stop_supervisor(moved[1].node, SIGTERM), Some(0));
    assert!(!nodes(&cluster.workers(NAME)).contains(&moved[1].node));
    load.await_progress();
    assert_eq!(nodes(&cluster.await_workers(NAME, 2)), [moved[0].node; 2]);
    load.finish(&cluster);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_standby_takes_over_and_topologies_need_no_nimbus() {
    let (mut cluster, load, _) = loaded(2, 1);
    load.turn_to(&cluster.add_nimbus(&[]).address);
    load.await_progress();
    cluster.nimbuses.remove(0);
    load.await_progress();
    cluster.tine(&["rebalance", NAME, "-n", "2"]).succeeds();
    load.await_progress();
    let workers = cluster.await_workers(NAME, 2);

    cluster.nimbuses.clear();
    send(workers[0].pid, SIGKILL);
    let lines = load.lines_written();
    until("later lines are published", || published(&cluster).len() as i64 > lines);
    load.turn_to(&cluster.add_nimbus(&[]).address);
    load.finish(&cluster);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_frozen_coordinator_that_wakes_is_fenced() {
    let (mut cluster, load, workers) = loaded(3, 2);
    // Its supervisor would not let it wake.
    cluster.stop_supervisor(workers[0].node, SIGKILL);
    send(workers[0].pid, SIGSTOP);
    load.await_progress();
    assert!(cluster.workers(NAME).contains(&workers[0]));
    send(workers[0].pid, SIGCONT);
    until("it has ended by itself", || !cluster.workers(NAME).contains(&workers[0]));
    load.finish(&cluster);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_frozen_worker_is_killed_and_replaced() {
    let (cluster, load, workers) = loaded(3, 2);
    send(workers[1].pid, SIGSTOP);
    load.await_progress();
    assert_ne!(cluster.await_workers(NAME, 2)[1].node, workers[1].node);
    load.finish(&cluster);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn commits_wait_while_zookeeper_is_away() {
    let (cluster, load, workers) = loaded(3, 2);
    cluster.zookeeper.kill();
    sit_out(&cluster, &load);
    cluster.zookeeper.restart();
    load.await_progress();

    cluster.zookeeper.kill();
    let victim = cluster.await_workers(NAME, 2)[1];
    send(victim.pid, SIGKILL);
    until("it is restarted all the same", || cluster.await_workers(NAME, 2)[1] != victim);
    cluster.zookeeper.restart();
    load.await_progress();
    assert_eq!(nodes(&cluster.await_workers(NAME, 2)), nodes(&workers));

    // Sessions outlast so short an outage, and must still hear of changes.
    cluster.tine(&["rebalance", NAME, "-n", "1"]).succeeds();
    load.finish(&cluster);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn commits_wait_while_the_storage_is_away() {
    let (cluster, load, _) = loaded(2, 2);
    cluster.sandbox.rename("storage", "elsewhere");
    sit_out(&cluster, &load);
    assert!(!cluster.sandbox.path("storage").exists(), "it was made anew");
    cluster.sandbox.rename("elsewhere", "storage");
    load.finish(&cluster);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_rebalance_moves_state_and_source_positions() {
    let (cluster, load, _) = loaded(3, 1);
    for count in [3, 2] {
        cluster.tine(&["rebalance", NAME, "-n", &count.to_string()]).succeeds();
        let mut nodes = nodes(&cluster.await_workers(NAME, count));
        nodes.sort();
        nodes.dedup();
        assert_eq!(nodes.len(), count);
        load.await_progress();
    }
    load.finish(&cluster);
}
