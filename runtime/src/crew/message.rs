//! What the coordinator and a hand say to each other. Bulk rides in a frame's payload.

use std::net::SocketAddr;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tine_state::disk::Extent;
use tine_state::{Handover, MergeOrder, News, Txid};

use crate::{Activity, NodeId, Reject, SpoutBatch};

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Follow(News),
    Ask(u64, Question),
    /// Runs what was last built.
    Start {
        dataflow: u64,
        addresses: Vec<SocketAddr>,
        threads: usize,
    },
    Open {
        txid: Txid,
        clock_us: i64,
    },
    /// Part of a split of the open txid. One thread gets all of its parts, so that they keep their order.
    Deal {
        thread: usize,
        spout: NodeId,
        split: u32,
        piece: Piece,
    },
    Cut(Vec<SpoutBatch>),
    Halt,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Build(Bytes),
    Merge(MergeOrder),
    Read { id: u64, extent: Extent, range: Range<u64> },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Piece {
    /// The payload is Arrow IPC.
    Rows,
    /// The payload is records, and this is what their spout says of them.
    Records(Bytes),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Answer {
        question: u64,
        failure: Option<String>,
    },
    /// A thread has worked through a piece.
    Taken {
        thread: usize,
        txid: Txid,
        load: Load,
    },
    Sealed {
        txid: Txid,
        load: Load,
        states: Vec<Handover>,
        rejects: Vec<Reject>,
        wake_at_us: Option<i64>,
        activity: Vec<Activity>,
    },
    Failed(String),
    /// It will say no more of this dataflow.
    Halted,
}

/// What a txid has come to on a hand since it last said.
#[derive(Serialize, Deserialize)]
pub(super) struct Load {
    pub exchanged_bytes: usize,
    /// It holds as much as it may.
    pub is_full: bool,
    pub observations: Vec<(NodeId, u64, i64)>,
}
