//! One thread that keeps many connections busy, each with one request at a time, and checks every answer.
//! Every server gets this same client, so that the client's cost is the same for all.
//!
//! `load WORK PORT CONNECTIONS SECONDS KEYS RATE` prints requests a second, then the median and the 99th percentile in
//! seconds. With a RATE above 0, requests fall due at that rate, and each is timed from when it was due.

mod http;
mod postgres;
mod redis;

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use mio::{Events, Interest, Poll, Token};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

trait Work {
    fn greet(&self, _stream: &mut TcpStream) -> Result<()> {
        Ok(())
    }

    fn request(&self, key: u32, out: &mut BytesMut) -> Result<()>;

    /// Whether the answer is all there. A wrong one is an error.
    fn is_answered(&self, key: u32, answer: &[u8]) -> Result<bool>;
}

/// What every store holds for a key.
fn value_of(key: u32) -> String {
    (u64::from(key) * 7).to_string()
}

fn expect(holds: bool, answer: &[u8]) -> Result<bool> {
    if holds { Ok(true) } else { Err(format!("a wrong answer: {}", answer.escape_ascii()).into()) }
}

struct Connection {
    stream: mio::net::TcpStream,
    unsent: BytesMut,
    answer: Vec<u8>,
    key: u32,
    since: Instant,
}

impl Connection {
    fn send(&mut self) -> Result<()> {
        while !self.unsent.is_empty() {
            match self.stream.write(&self.unsent) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                sent => drop(self.unsent.split_to(sent?)),
            }
        }
        Ok(())
    }

    /// Answers are far smaller than the buffer, so one read takes all that has come.
    fn receive(&mut self, buffer: &mut [u8]) -> Result<()> {
        match self.stream.read(buffer) {
            Ok(0) => return Err("the server closed a connection".into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            read => self.answer.extend_from_slice(&buffer[..read?]),
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [work, port, connections, seconds, keys, rate] = &arguments[..] else {
        return Err("usage: load WORK PORT CONNECTIONS SECONDS KEYS RATE".into());
    };
    let (port, token) = (port.parse()?, std::env::var("TINE_TOKEN").unwrap_or_default());
    let work: Box<dyn Work> = match work.split_once(':').unwrap_or((work, "")) {
        ("redis-get", _) => Box::new(redis::Get),
        ("http-get", _) => Box::new(http::Get),
        ("http-ingest", rows) => Box::new(http::Ingest { rows: rows.parse()?, token }),
        (verb @ ("pg-select" | "pg-write"), sql) => {
            Box::new(postgres::Prepared { sql: sql.into(), writes: verb == "pg-write", password: token })
        }
        _ => return Err(format!("unknown work {work}").into()),
    };
    let (duration, gap) =
        (Duration::from_secs_f64(seconds.parse()?), Duration::from_secs(1).checked_div(rate.parse()?));
    let mut latencies = drive(&*work, port, connections.parse()?, duration, keys.parse()?, gap)?;
    latencies.sort_unstable();
    let percentile = |share: usize| latencies[latencies.len() * share / 100].as_secs_f64();
    println!("{} {} {}", latencies.len() as f64 / duration.as_secs_f64(), percentile(50), percentile(99));
    Ok(())
}

fn drive(
    work: &dyn Work,
    port: u16,
    count: usize,
    duration: Duration,
    keys: u32,
    gap: Option<Duration>,
) -> Result<Vec<Duration>> {
    let (mut poll, mut connections) = (Poll::new()?, Vec::new());
    for number in 0..count {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        work.greet(&mut stream)?;
        stream.set_nonblocking(true)?;
        let mut stream = mio::net::TcpStream::from_std(stream);
        poll.registry().register(&mut stream, Token(number), Interest::READABLE | Interest::WRITABLE)?;
        connections.push(Connection {
            stream,
            unsent: BytesMut::new(),
            answer: Vec::new(),
            key: 0,
            since: Instant::now(),
        });
    }
    let (mut events, mut buffer, mut latencies) = (Events::with_capacity(count), vec![0; 1 << 16], Vec::new());
    let (start, mut idle) = (Instant::now(), (0..count).collect::<Vec<_>>());
    let mut due = start;
    while start.elapsed() < duration {
        while let Some(number) = idle.pop_if(|_| due <= Instant::now()) {
            let connection = &mut connections[number];
            (connection.key, connection.since) = (fastrand::u32(..keys), gap.map_or_else(Instant::now, |_| due));
            due += gap.unwrap_or_default();
            work.request(connection.key, &mut connection.unsent)?;
            connection.send()?;
        }
        poll.poll(
            &mut events,
            Some(if idle.is_empty() { duration } else { due.saturating_duration_since(Instant::now()) }),
        )?;
        for event in &events {
            let connection = &mut connections[event.token().0];
            connection.send()?;
            if event.is_readable() {
                connection.receive(&mut buffer)?;
                if work.is_answered(connection.key, &connection.answer)? {
                    latencies.push(connection.since.elapsed());
                    connection.answer.clear();
                    idle.push(event.token().0);
                }
            }
        }
    }
    Ok(latencies)
}
