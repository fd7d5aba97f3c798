//! Standard input and named pipes. A thread reads ahead, because a read may block for ever.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use parking_lot::Mutex;
use tine_runtime::{Backlog, Cut, Failure, Next, Positions, Spout, Waker};

use crate::Error;
use crate::format::{Chunk, Format, Origin, Plan, Sequence};
use crate::input::{Content, Ending, Reader};
use crate::position::{self, Tag};

/// When this many chunks are waiting, the thread waits too.
const QUEUE_CHUNKS_MAX: usize = 64;
const SPLIT_CHUNKS_MAX: usize = 8;

/// The pipes being read, by path; `None` is standard input. They outlive their spouts, so that what was
/// read ahead is not lost when a topology is rebuilt.
static PIPES: Mutex<BTreeMap<Option<String>, Arc<Pipe>>> = Mutex::new(BTreeMap::new());

struct Pipe {
    source_name: String,
    /// `None` is the end.
    chunks: Receiver<Result<Option<Chunk>, Error>>,
    waker: Arc<Mutex<Waker>>,
}

fn label(path: Option<&str>) -> &str {
    path.unwrap_or("stdin")
}

pub fn open(path: Option<&str>, plan: Arc<Plan>, positions: &Positions) -> Result<Box<dyn Spout>, Error> {
    let is_recorded = positions.contains_key(&[][..]);
    Ok(Box::new(PipeSpout { is_recorded, ..PipeSpout::new(path, plan) }))
}

pub fn replay(path: Option<&str>, plan: Arc<Plan>, positions: &Positions) -> Result<Box<dyn Spout>, Error> {
    if !positions.is_empty() {
        return Err(Error::HistoryGone(format!("{} can be read only once", label(path))));
    }
    Ok(Box::new(PipeSpout { has_ended: true, ..PipeSpout::new(path, plan) }))
}

impl Pipe {
    fn attach(path: &Option<String>, format: &Arc<Format>, waker: &Waker) -> Result<Arc<Self>, Error> {
        let (mut pipes, label) = (PIPES.lock(), label(path.as_deref()));
        if let Some(pipe) = pipes.get(path) {
            if pipe.source_name != format.source_name {
                let reason = format!("source {} is already reading it", pipe.source_name);
                return Err(Error::Unreadable { path: label.into(), reason });
            }
            *pipe.waker.lock() = waker.clone();
            return Ok(pipe.clone());
        }
        let (sender, chunks) = crossbeam_channel::bounded(QUEUE_CHUNKS_MAX);
        let waker = Arc::new(Mutex::new(waker.clone()));
        let pipe = Arc::new(Self { source_name: format.source_name.clone(), chunks, waker: waker.clone() });
        let (own_path, format) = (path.clone(), format.clone());
        let thread = std::thread::Builder::new().name("tine-pipe".into());
        thread
            .spawn(move || read_ahead(own_path.as_deref(), format, &sender, &waker))
            .map_err(|error| Error::io(label, error))?;
        pipes.insert(path.clone(), pipe.clone());
        Ok(pipe)
    }
}

fn read_ahead(
    path: Option<&str>,
    format: Arc<Format>,
    sender: &Sender<Result<Option<Chunk>, Error>>,
    waker: &Mutex<Waker>,
) {
    let send = |message| {
        // The registry keeps the receiver until the last message has been taken.
        drop(sender.send(message));
        let waker = waker.lock().clone();
        waker();
    };
    let read_all = || {
        let raw: io::Result<Box<dyn Read + Send>> = match path {
            Some(path) => File::open(path).map(|file| Box::new(file) as _),
            None => Ok(Box::new(io::stdin())),
        };
        let content =
            raw.and_then(|raw| Content::live(raw, format.charset)).map_err(|error| Error::io(label(path), error))?;
        let origin = Origin::unnamed(&format.disguise.label(label(path)));
        let mut reader = Reader::new(content, format, origin, Ending::Final);
        while !reader.is_done() {
            let mut chunk = Chunk::default();
            reader.read(&mut chunk)?;
            if !chunk.segments.is_empty() {
                send(Ok(Some(chunk)));
            }
        }
        Ok(None)
    };
    send(read_all());
}

struct PipeSpout {
    path: Option<String>,
    plan: Arc<Plan>,
    /// Attached at the first call for a split, so that a spout that never runs consumes nothing.
    pipe: Option<Arc<Pipe>>,
    sequence: Sequence,
    read_bytes: u64,
    /// The positions already say that something was consumed.
    is_recorded: bool,
    has_ended: bool,
}

impl PipeSpout {
    fn new(path: Option<&str>, plan: Arc<Plan>) -> Self {
        let (path, sequence) = (path.map(str::to_owned), Sequence::default());
        Self { path, plan, pipe: None, sequence, read_bytes: 0, is_recorded: false, has_ended: false }
    }
}

impl Spout for PipeSpout {
    fn next_split(&mut self, waker: &Waker) -> Result<Next, Failure> {
        let mut chunks = Vec::new();
        while !self.has_ended && chunks.len() < SPLIT_CHUNKS_MAX {
            let pipe = match &self.pipe {
                Some(pipe) => pipe,
                None => self.pipe.insert(Pipe::attach(&self.path, &self.plan.format, waker)?),
            };
            match pipe.chunks.try_recv() {
                Ok(Ok(Some(chunk))) => chunks.push(chunk),
                Err(TryRecvError::Empty) => break,
                last => {
                    PIPES.lock().remove(&self.path);
                    self.has_ended = true;
                    last.unwrap_or_else(|_| Err(Error::Abandoned("the thread that read the pipe has gone".into())))?;
                }
            }
        }
        self.read_bytes += chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum::<u64>();
        Ok(match (chunks.is_empty(), self.has_ended) {
            (false, _) => Next::Split(self.plan.split(chunks, &mut self.sequence)),
            (true, false) => Next::Dry(None),
            (true, true) => Next::Ended,
        })
    }

    fn cut(&mut self, _txid: u64) -> Result<Cut, Failure> {
        let mut cut = Cut { holding: if self.has_ended { vec![] } else { vec![0] }, ..Cut::default() };
        if self.read_bytes > 0 && !std::mem::replace(&mut self.is_recorded, true) {
            cut.positions.insert(Vec::new(), Some(position::encode(Tag::Pipe, &())));
        }
        Ok(cut)
    }

    fn ack(&mut self, _txid: u64) {}

    fn is_finite(&self) -> bool {
        true
    }

    fn backlog(&self) -> Backlog {
        Backlog { read_bytes: self.read_bytes, total_bytes: self.has_ended.then_some(self.read_bytes) }
    }
}
