//! Connections between nodes. Each side proves that it has the token before anything else is said.
//!
//! ```text
//! host:  version[32] nonce[32]
//! guest: nonce[32] length:u16 errand  HMAC("guest", all of the above)
//! host:  HMAC("host", the same)
//! ```
//!
//! The guest goes first, so a stranger who connects learns nothing with which to test guesses.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::secret::random;
use crate::{Cluster, Secret};

const PATIENCE: Duration = Duration::from_secs(3);
/// Connections beyond this many unproven ones are closed.
const STRANGERS_MAX: usize = 512;
const VERSION: &str = concat!("tine ", env!("CARGO_PKG_VERSION"));
const FIELD_BYTES: usize = 32;

/// What a connection is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Errand {
    /// A client's connection, which Nimbus passes on to the coordinator of the topology with this id.
    Http(String),
    Postgres(String),
    /// To a supervisor, for its node's log.
    Logs,
    /// A worker, to its coordinator.
    Join {
        topology: String,
        epoch: u64,
        index: usize,
        address: SocketAddr,
    },
    /// One of timely's connections, for one dataflow.
    Mesh {
        topology: String,
        dataflow: u64,
        from: usize,
    },
}

/// A port on this node's address, chosen by the kernel.
pub struct Door {
    listener: TcpListener,
    secret: Secret,
    pub address: SocketAddr,
}

impl Door {
    pub fn open(cluster: &Cluster) -> io::Result<Self> {
        let listener = TcpListener::bind((cluster.host, 0))?;
        Ok(Self { address: listener.local_addr()?, listener, secret: cluster.secret.clone() })
    }

    /// From now on, gives each proven connection to `receive`, on a thread of its own.
    pub fn attend(self, receive: impl Fn(Errand, TcpStream) + Send + Sync + 'static) {
        let (receive, strangers) = (Arc::new(receive), Arc::new(()));
        std::thread::spawn(move || {
            for stream in self.listener.incoming() {
                let Ok(mut stream) = stream.inspect_err(|_| std::thread::sleep(PATIENCE / 100)) else { continue };
                let (receive, secret, stranger) = (receive.clone(), self.secret.clone(), strangers.clone());
                if Arc::strong_count(&stranger) <= STRANGERS_MAX {
                    _ = std::thread::Builder::new().spawn(move || {
                        let proven = briefly(&mut stream, |stream| admit(&secret, stream));
                        drop(stranger);
                        proven.map(|errand| receive(errand, stream))
                    });
                }
            }
        });
    }
}

impl Secret {
    /// Connects to another node's door.
    pub fn knock(&self, address: SocketAddr, errand: &Errand) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        briefly(&mut stream, |stream| {
            let mut said = Vec::new();
            if hear(stream, 2 * FIELD_BYTES, &mut said)?[..FIELD_BYTES] != version() {
                return Err(io::Error::other(format!("what answers at {address} is not {VERSION}")));
            }
            let errand = postcard::to_stdvec(errand).map_err(io::Error::other)?;
            let own = [&random::<FIELD_BYTES>()[..], &(errand.len() as u16).to_le_bytes(), &errand].concat();
            said.extend(&own);
            stream.write_all(&[&own, self.sign("guest", &said).as_ref()].concat())?;
            check(self, "host", &said, stream)
        })?;
        Ok(stream)
    }
}

fn admit(secret: &Secret, stream: &mut TcpStream) -> io::Result<Errand> {
    let mut said = [version(), random()].concat();
    stream.write_all(&said)?;
    let head = hear(stream, FIELD_BYTES + 2, &mut said)?;
    let errand = hear(stream, u16::from_le_bytes([head[FIELD_BYTES], head[FIELD_BYTES + 1]]).into(), &mut said)?;
    check(secret, "guest", &said, stream)?;
    stream.write_all(secret.sign("host", &said).as_ref())?;
    postcard::from_bytes(&errand).map_err(io::Error::other)
}

fn version() -> [u8; FIELD_BYTES] {
    std::array::from_fn(|at| VERSION.as_bytes().get(at).copied().unwrap_or(b' '))
}

fn hear(stream: &mut TcpStream, len: usize, said: &mut Vec<u8>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    stream.read_exact(&mut bytes)?;
    said.extend(&bytes);
    Ok(bytes)
}

fn check(secret: &Secret, side: &str, said: &[u8], stream: &mut TcpStream) -> io::Result<()> {
    let is_proven = secret.verify(side, said, &hear(stream, FIELD_BYTES, &mut Vec::new())?);
    is_proven.then_some(()).ok_or_else(|| io::Error::new(io::ErrorKind::PermissionDenied, "it has another token"))
}

fn briefly<T>(stream: &mut TcpStream, talk: impl FnOnce(&mut TcpStream) -> io::Result<T>) -> io::Result<T> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let outcome = talk(stream)?;
    stream.set_read_timeout(None).map(|()| outcome)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_with_the_token_gets_in() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (arrived, arrivals)) = (listener.local_addr().unwrap(), std::sync::mpsc::channel());
        Door { listener, address, secret: Secret::new("ours") }.attend(move |errand, _| arrived.send(errand).unwrap());
        assert!(Secret::new("theirs").knock(address, &Errand::Http("stranger".into())).is_err());
        Secret::new("ours").knock(address, &Errand::Logs).unwrap();
        assert_eq!(arrivals.recv().unwrap(), Errand::Logs);
    }

    #[test]
    fn a_host_without_the_token_is_found_out() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let impostor = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            stream.write_all(&[version(), random(), random()].concat()).unwrap();
            stream
        });
        let refusal = Secret::new("ours").knock(address, &Errand::Logs).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::PermissionDenied);
        drop(impostor.join());
    }
}
