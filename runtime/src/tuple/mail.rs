//! What one task sends another at once: tuples to a bolt, or news of trees to a spout.

use std::sync::Arc;
use std::vec::IntoIter;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::acker::{Edge, Root};
use super::{Stream, TaskId, Tuple, Value};

/// Tuples lie end to end, so that none needs an allocation of its own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mail {
    pub from: TaskId,
    pub to: TaskId,
    pub heads: Vec<Head>,
    pub values: Vec<Value>,
    pub edges: Vec<Edge>,
    pub acks: Vec<Edge>,
    pub fails: Vec<Root>,
    pub resets: Vec<Root>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Head {
    /// Its position among the sender's streams.
    pub stream: u32,
    pub edges: u32,
}

impl Mail {
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty() && self.acks.is_empty() && self.fails.is_empty() && self.resets.is_empty()
    }

    /// Leaves room for as much again.
    pub fn take(&mut self) -> Self {
        let next = Self {
            from: self.from,
            to: self.to,
            heads: Vec::with_capacity(self.heads.len()),
            values: Vec::with_capacity(self.values.len()),
            edges: Vec::with_capacity(self.edges.len()),
            acks: Vec::with_capacity(self.acks.len()),
            ..Self::default()
        };
        std::mem::replace(self, next)
    }

    /// The tuples of a tree mostly travel side by side, so their news folds into one entry.
    #[inline]
    pub fn ack(&mut self, edge: Edge) {
        match self.acks.last_mut() {
            Some(last) if last.root == edge.root => last.id ^= edge.id,
            _ => self.acks.push(edge),
        }
    }
}

/// Unpacks the tuples of a mail.
#[derive(Default)]
pub(super) struct Opened {
    pub from: TaskId,
    heads: IntoIter<Head>,
    values: IntoIter<Value>,
    edges: Vec<Edge>,
    last_edges: std::ops::Range<usize>,
}

impl Opened {
    pub fn new(Mail { from, heads, values, edges, .. }: Mail) -> Self {
        Self { from, heads: heads.into_iter(), values: values.into_iter(), edges, last_edges: 0..0 }
    }

    pub fn is_empty(&self) -> bool {
        self.heads.len() == 0
    }

    #[inline]
    pub fn next(&mut self, streams: &[Arc<Stream>]) -> Option<Tuple> {
        let head = self.heads.next()?;
        let stream = streams[head.stream as usize].clone();
        self.last_edges = self.last_edges.end..self.last_edges.end + head.edges as usize;
        let mut values = SmallVec::new();
        self.values.by_ref().take(stream.fields.len()).for_each(|value| values.push(value));
        let edges = match self.last_edges() {
            &[edge] => SmallVec::from_buf([edge]),
            edges => SmallVec::from_slice(edges),
        };
        Some(Tuple { stream, task: self.from, values, edges })
    }

    /// The trees of the tuple last unpacked, which can so be failed after a bolt has taken it.
    #[inline]
    pub fn last_edges(&self) -> &[Edge] {
        &self.edges[self.last_edges.clone()]
    }
}
