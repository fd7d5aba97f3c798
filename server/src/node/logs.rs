//! How the nodes' logs reach a Nimbus. It knocks, and sends the number of the last line that it has. The supervisor
//! then sends each later one as JSON, and empty lines to show that it is there.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tine_cluster::{Cluster, Door, Errand, Node, Picture, Secret, Spec};

use crate::{Line, Logs};

const ROUND: Duration = Duration::from_millis(200);
/// After so long a silence, either side hangs up.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn serve(door: Door, logs: Arc<Logs>) {
    door.attend(move |errand, stream| {
        if errand == Errand::Logs {
            _ = send(&logs, stream);
        }
    })
}

fn send(logs: &Logs, mut stream: TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE)))?;
    let mut after = [0; 8];
    stream.read_exact(&mut after)?;
    let mut after = u64::from_le_bytes(after);
    loop {
        let lines = logs.read(None, after, "", usize::MAX);
        after = lines.last().map_or(after, |line| line.seq);
        let text: String = lines.iter().map(|line| format!("{}\n", serde_json::json!(line))).collect();
        stream.write_all((text + "\n").as_bytes())?;
        std::thread::sleep(ROUND);
    }
}

/// Copies the lines of all nodes into `logs`, for ever.
pub(crate) fn collect_logs(cluster: Cluster, logs: Arc<Logs>) {
    // By node. A thread lasts for one connection, and gives the number of the last line that it copied.
    let mut copiers: BTreeMap<String, JoinHandle<u64>> = BTreeMap::new();
    let mut purges = Purges::default();
    loop {
        let picture = cluster.zookeeper.picture();
        purges.forget(&picture, &logs);
        for node in picture.all::<Node>() {
            if copiers.get(&node.key).is_none_or(JoinHandle::is_finished) {
                let mut after = copiers.remove(&node.key).and_then(|copier| copier.join().ok()).unwrap_or(0);
                let (secret, logs) = (cluster.secret.clone(), logs.clone());
                let copier = std::thread::spawn(move || {
                    _ = copy(&secret, node.record.address, &mut after, &logs);
                    after
                });
                copiers.insert(node.key, copier);
            }
        }
        std::thread::sleep(ROUND);
    }
}

fn copy(secret: &Secret, address: SocketAddr, after: &mut u64, logs: &Logs) -> io::Result<()> {
    let mut stream = secret.knock(address, &Errand::Logs)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(&after.to_le_bytes())?;
    for text in BufReader::new(stream).lines() {
        if let Ok(Line { seq, time_us, level, topology, text }) = serde_json::from_str(&text?) {
            logs.write_at(time_us, topology.as_deref(), level, &text);
            *after = seq;
        }
    }
    Ok(())
}

/// Notices that topologies have been purged. It holds the name of each that was last seen, by id.
#[derive(Default)]
pub(super) struct Purges(BTreeMap<String, String>);

impl Purges {
    pub fn forget(&mut self, picture: &Picture, logs: &Logs) {
        let present = picture.all::<Spec>().into_iter().map(|spec| (spec.record.id, spec.record.name)).collect();
        let seen = std::mem::replace(&mut self.0, present);
        seen.iter().filter(|(id, _)| !self.0.contains_key(*id)).for_each(|(_, name)| logs.forget(name));
    }
}
