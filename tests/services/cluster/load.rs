//! The topology `load`, under a steady flow of input and of reads, and the result that it must end with.
//!
//! Its events are the lines 1, 2, 3… of a followed file, and the acknowledged writes -1, -2, -3….

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::harness::{Cluster, TOKEN, ask};
use crate::harness::until;

pub const NAME: &str = "load";
const SCRIPT: &str = "
    CREATE SOURCE lines (n BIGINT) WITH (connector = 'file', path = 'HERE/in', format = 'csv', header = false, follow = true);
    CREATE TABLE writes (n BIGINT);
    CREATE VIEW events AS SELECT n FROM lines UNION ALL SELECT n FROM writes;
    CREATE MATERIALIZED VIEW few AS SELECT n % 7 AS k, count(*) AS c, sum(n) AS s FROM events GROUP BY n % 7;
    CREATE MATERIALIZED VIEW many AS SELECT n % 1009 AS k, count(*) AS c, sum(n) AS s FROM events GROUP BY n % 1009;
    CREATE SINK copy AS SELECT n FROM lines WITH (connector = 'file', path = 'HERE/out', roll_interval = '200 ms');";
const TOTALS: &str = "
    SELECT few.c, few.s, many.c, many.s, writes.c
    FROM (SELECT coalesce(sum(c), 0) AS c, coalesce(sum(s), 0) AS s FROM few) AS few,
         (SELECT coalesce(sum(c), 0) AS c, coalesce(sum(s), 0) AS s FROM many) AS many,
         (SELECT count(*) AS c FROM writes) AS writes";
const LINES_AT_ONCE: i64 = 20;
const PAUSE: Duration = Duration::from_millis(50);
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);

pub struct Load {
    flow: Arc<Flow>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Flow {
    nimbus: Mutex<String>,
    is_ending: AtomicBool,
    is_abandoned: AtomicBool,
    lines_written: AtomicI64,
    lines_seen: AtomicI64,
    writes_acknowledged: AtomicI64,
    last_refusal: Mutex<String>,
}

impl Load {
    /// Returns once input comes through.
    pub fn start(cluster: &Cluster, workers: usize) -> Self {
        cluster.sandbox.write("in/lines.csv", "");
        let here = cluster.sandbox.path("").display().to_string();
        cluster.submit(NAME, &SCRIPT.replace("HERE/", &here), workers);
        let mut file = File::options().append(true).open(cluster.sandbox.path("in/lines.csv")).unwrap();
        let mut load = Self { flow: Arc::default(), threads: Vec::new() };
        load.turn_to(&cluster.nimbus().address);
        load.repeat(move |flow| flow.append(&mut file));
        load.repeat(Flow::write);
        load.repeat(Flow::read);
        load.await_progress();
        load
    }

    fn repeat(&mut self, mut step: impl FnMut(&Flow) + Send + 'static) {
        let flow = self.flow.clone();
        self.threads.push(thread::spawn(move || {
            while !flow.is_ending.load(SeqCst) {
                step(&flow);
                thread::sleep(PAUSE);
            }
        }));
    }

    /// Sends its requests to this Nimbus from now on.
    pub fn turn_to(&self, address: &str) {
        *self.flow.nimbus.lock() = address.into();
    }

    pub fn writes_acknowledged(&self) -> i64 {
        self.flow.writes_acknowledged.load(SeqCst)
    }

    pub fn lines_written(&self) -> i64 {
        self.flow.lines_written.load(SeqCst)
    }

    /// Waits until a line and a write that are yet to be made have come through.
    pub fn await_progress(&self) {
        let (lines, writes) = (self.lines_written() + LINES_AT_ONCE, self.writes_acknowledged() + 1);
        until("input comes through", || {
            assert!(!self.threads.iter().any(JoinHandle::is_finished), "a check has failed");
            self.flow.lines_seen.load(SeqCst) > lines && self.writes_acknowledged() > writes
        });
    }

    /// Ends the input, and checks that each event is in each view once, and each line in the sink.
    pub fn finish(mut self, cluster: &Cluster) {
        self.await_progress();
        self.flow.is_ending.store(true, SeqCst);
        until("the last write is acknowledged", || self.threads.iter().all(JoinHandle::is_finished));
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        let (lines, writes) = (self.lines_written(), self.writes_acknowledged());
        until("every line is published", || published(cluster).len() as i64 >= lines);
        for (view, modulus) in [("few", 7), ("many", 1009)] {
            let mut groups = BTreeMap::new();
            for n in (1..=lines).chain(-writes..0) {
                let (count, sum) = groups.entry(n % modulus).or_insert((0, 0));
                (*count, *sum) = (*count + 1, *sum + n);
            }
            let expected: Vec<String> = groups.iter().map(|(k, (count, sum))| format!("{k},{count},{sum}")).collect();
            assert_eq!(cluster.query(&format!("SELECT k, c, s FROM {view} ORDER BY k")), expected);
        }
        assert_eq!(published(cluster), (1..=lines).collect::<Vec<_>>());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        [&self.flow.is_ending, &self.flow.is_abandoned].iter().for_each(|flag| flag.store(true, SeqCst));
        if thread::panicking() {
            eprintln!("the last refusal: {}", self.flow.last_refusal.lock());
        }
    }
}

/// The lines in the sink's finished files, in order.
pub fn published(cluster: &Cluster) -> Vec<i64> {
    let entries = fs::read_dir(cluster.sandbox.path("out")).into_iter().flatten().map(|entry| entry.unwrap().path());
    let text: String = entries.filter(|path| path.is_file()).map(|path| fs::read_to_string(path).unwrap()).collect();
    let number = |line| serde_json::from_str::<Value>(line).unwrap()["n"].as_i64().unwrap();
    let mut numbers: Vec<i64> = text.lines().map(number).collect();
    numbers.sort();
    thread::sleep(PAUSE);
    numbers
}

impl Flow {
    fn append(&self, file: &mut File) {
        let last = self.lines_written.fetch_add(LINES_AT_ONCE, SeqCst);
        let text: String = (1..=LINES_AT_ONCE).map(|n| format!("{}\n", last + n)).collect();
        file.write_all(text.as_bytes()).unwrap();
    }

    /// One that fails may have been made, so it is repeated under the same key.
    fn write(&self) {
        let n = self.writes_acknowledged.load(SeqCst) + 1;
        let headers = format!("Content-Type: application/json\r\nIdempotency-Key: write-{n}\r\n");
        while self.post("ingest/writes", &headers, &format!("{{\"n\": -{n}}}")).is_none() {
            if self.is_abandoned.load(SeqCst) {
                return;
            }
            thread::sleep(PAUSE);
        }
        self.writes_acknowledged.store(n, SeqCst);
    }

    fn read(&self) {
        let acknowledged = self.writes_acknowledged.load(SeqCst);
        let Some(answer) = self.post("sql", "", TOTALS) else { return };
        let answer = &answer["results"][0]["rows"][0];
        let [count, sum, count_again, sum_again, writes]: [i64; 5] = serde_json::from_value(answer.clone()).unwrap();
        let lines = count - writes;
        assert_eq!([count, sum], [count_again, sum_again], "half a txid");
        assert_eq!(sum, (lines * (lines + 1) - writes * (writes + 1)) / 2, "a gap or a repeat: {answer}");
        assert!(writes >= acknowledged, "{acknowledged} writes were acknowledged before {answer}");
        assert!(self.lines_seen.swap(lines, SeqCst) <= lines, "lines that were shown are gone from {answer}");
        thread::sleep(PAUSE * 2);
    }

    fn post(&self, route: &str, headers: &str, body: &str) -> Option<Value> {
        let address = self.nimbus.lock().clone();
        let head =
            format!("POST /{route}?topology={NAME} HTTP/1.0\r\nHost: {address}\r\nConnection: close\r\n{headers}");
        let request = format!("{head}Authorization: Bearer {TOKEN}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let response = ask(&address, &request, REQUEST_PATIENCE)?;
        match response.split_once("\r\n\r\n") {
            Some((head, body)) if head.split(' ').nth(1) == Some("200") => serde_json::from_str(body).ok(),
            _ => {
                *self.last_refusal.lock() = response;
                None
            }
        }
    }
}
