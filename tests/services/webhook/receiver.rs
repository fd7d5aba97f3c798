//! An HTTP server that notes each request, and answers as it is told.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::daemon::free_port;

#[derive(Clone, Debug)]
pub struct Request {
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub at: Instant,
}

#[derive(Default)]
struct Shared {
    requests: Mutex<Vec<Request>>,
    answers: Mutex<VecDeque<String>>,
    is_down: AtomicBool,
    tls: Option<Arc<ServerConfig>>,
}

pub struct Receiver {
    pub url: String,
    port: u16,
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Receiver {
    /// Each answer is a status and any headers. After them, it answers 204.
    pub fn start(answers: &[&str], tls: Option<ServerConfig>) -> Self {
        let (port, scheme) = (free_port(), if tls.is_some() { "https" } else { "http" });
        let answers = Mutex::new(answers.iter().map(|answer| answer.to_string()).collect());
        let shared = Arc::new(Shared { answers, tls: tls.map(Arc::new), ..Shared::default() });
        let receiver =
            Self { url: format!("{scheme}://127.0.0.1:{port}/hook"), port, shared, thread: Mutex::default() };
        receiver.listen();
        receiver
    }

    pub fn listen(&self) {
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", self.port)).unwrap(), self.shared.clone());
        shared.is_down.store(false, Ordering::SeqCst);
        *self.thread.lock() = Some(std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.is_down.load(Ordering::SeqCst)) {
                _ = match shared.tls.clone() {
                    Some(tls) => shared.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream)),
                    None => shared.serve(stream),
                };
            }
        }));
    }

    /// A request that is under way is taken and not answered, and the port is closed.
    pub fn crash(&self) {
        if let Some(thread) = self.thread.lock().take() {
            self.shared.is_down.store(true, Ordering::SeqCst);
            _ = TcpStream::connect(("127.0.0.1", self.port));
            thread.join().unwrap();
        }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().clone()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.crash();
    }
}

impl Shared {
    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").ok_or(io::ErrorKind::UnexpectedEof)?.parse().unwrap()];
        stream.read_exact(&mut body)?;
        let (line, body) = (head[0].clone(), String::from_utf8(body).unwrap());
        self.requests.lock().push(Request { line, headers, body, at: Instant::now() });
        if self.is_down.load(Ordering::SeqCst) {
            return Ok(());
        }
        let answer = self.answers.lock().pop_front().unwrap_or("204".into());
        let answer = format!("HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        stream.get_mut().write_all(answer.as_bytes()).and_then(|()| stream.get_mut().flush())
    }
}
