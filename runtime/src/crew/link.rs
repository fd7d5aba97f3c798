//! Messages between the coordinator and a hand.
//!
//! ```text
//! frame = message length:u64, payload length:u64, message, payload
//! ```
//!
//! The message is postcard. An empty frame is a heartbeat, which timely's own connections lack.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEARTBEAT: Duration = Duration::from_millis(500);
const SILENCE_MAX: Duration = Duration::from_secs(4);

type Frame = [Vec<u8>; 2];

/// Sending never blocks. What is queued is bounded by credit for input, and by the txids that may be uncommitted.
#[derive(Clone)]
pub(super) struct Link(Sender<Frame>);

pub(super) struct Incoming(BufReader<TcpStream>);

impl Link {
    pub fn over(stream: TcpStream) -> io::Result<(Self, Incoming)> {
        stream.set_read_timeout(Some(SILENCE_MAX))?;
        let (outgoing, (sender, frames)) = (BufWriter::new(stream.try_clone()?), unbounded());
        // A failure to write shows as one to read.
        std::thread::Builder::new().name("tine-link".into()).spawn(move || write(outgoing, &frames))?;
        Ok((Self(sender), Incoming(BufReader::new(stream))))
    }

    pub fn send(&self, message: &impl Serialize, payload: Vec<u8>) {
        _ = self.0.send([postcard::to_stdvec(message).expect("messages hold only numbers, text and bytes"), payload]);
    }
}

fn write(mut out: BufWriter<TcpStream>, frames: &Receiver<Frame>) -> io::Result<()> {
    loop {
        let frame = match frames.recv_timeout(HEARTBEAT) {
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            frame => frame.unwrap_or_default(),
        };
        frame.iter().try_for_each(|part| out.write_all(&(part.len() as u64).to_le_bytes()))?;
        frame.iter().try_for_each(|part| out.write_all(part))?;
        if frames.is_empty() {
            out.flush()?;
        }
    }
}

impl Incoming {
    /// The error completes a sentence about the other side.
    pub fn next<T: DeserializeOwned>(&mut self) -> Result<(T, Vec<u8>), String> {
        loop {
            let [message, payload] = self.frame().map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => format!("has been silent for {SILENCE_MAX:?}"),
                _ => "has gone".into(),
            })?;
            if !message.is_empty() {
                return Ok((postcard::from_bytes(&message).map_err(|_| "runs another build of Tine")?, payload));
            }
        }
    }

    fn frame(&mut self) -> io::Result<Frame> {
        let mut lengths = [[0; 8]; 2];
        self.0.read_exact(lengths.as_flattened_mut())?;
        let mut frame = Frame::default();
        for (part, len) in frame.iter_mut().zip(lengths.map(u64::from_le_bytes)) {
            part.try_reserve_exact(len as usize)?;
            if ((&mut self.0).take(len).read_to_end(part)? as u64) < len {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(frame)
    }
}
