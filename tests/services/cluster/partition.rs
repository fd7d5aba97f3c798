//! A node is cut off. The whole cluster lives in two network namespaces, which only a cable between them leaves.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use super::harness::Cluster;
use super::load::{Load, NAME};
use crate::harness::until;

const HOSTS: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

/// The names of the mainland and the island.
struct Network([String; 2]);

fn ip(args: &str) {
    let output = Command::new("ip").args(args.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {args}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Network {
    /// Moves this thread to the mainland, and with it all that it starts.
    fn enter() -> Self {
        let network = Self(["mainland", "island"].map(|name| format!("tine-{name}-{}", std::process::id())));
        let [mainland, island] = &network.0;
        network.0.iter().for_each(|name| ip(&format!("netns add {name}")));
        ip(&format!("-n {mainland} link add cable type veth peer name cable netns {island}"));
        for (name, host) in network.0.iter().zip(HOSTS) {
            ip(&format!("-n {name} address add {host}/24 dev cable"));
            ["lo", "cable"].iter().for_each(|link| ip(&format!("-n {name} link set {link} up")));
        }
        let namespace = File::open(format!("/run/netns/{mainland}")).unwrap();
        // SAFETY: it touches no memory, and the file is open.
        assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
        network
    }

    fn set_cable(&self, state: &str) {
        ip(&format!("-n {} link set cable {state}", self.0[1]));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.0.iter().for_each(|name| _ = Command::new("ip").args(["netns", "delete", name]).status());
    }
}

#[test]
#[ignore = "needs ZooKeeper, and root; run tests/services/run"]
fn a_coordinator_that_is_cut_off_is_fenced() {
    let scenario = || {
        let network = Network::enter();
        let mut cluster = Cluster::empty(HOSTS[0]).with(0);
        let island = cluster.add_node(&["ip", "netns", "exec", &network.0[1]]);
        let load = Load::start(&cluster, 1);
        cluster.add_node(&[]);
        cluster.tine(&["rebalance", NAME, "-n", "2"]).succeeds();
        assert_eq!(cluster.await_workers(NAME, 2)[0].node, island);
        load.await_progress();

        // It still reaches the input, the sink's folder and the storage.
        network.set_cable("down");
        load.await_progress();
        network.set_cable("up");
        until("the island has no worker", || cluster.workers(NAME).iter().all(|worker| worker.node != island));
        load.await_progress();

        cluster.tine(&["rebalance", NAME, "-n", "3"]).succeeds();
        assert!(cluster.await_workers(NAME, 3).iter().any(|worker| worker.node == island), "it has not rejoined");
        load.finish(&cluster);
    };
    // The test's own thread may go on to run others.
    std::thread::spawn(scenario).join().unwrap();
}
