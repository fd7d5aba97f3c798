//! Tracks each tree of tuples in constant memory.
//!
//! Every tuple in a tree has a random 64-bit id, which is XORed into the tree's checksum once when
//! the tuple is emitted and once when it is acked. A task reports a child's birth no later than its
//! parent's ack, so the checksum is zero only when all are acked, but for a chance of 1 in 2^64.
//! Each spout task is its own acker, which saves two of Storm's hops.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use serde::{Deserialize, Serialize};

use super::{MessageId, TaskId};

/// A tree fails at the first sweep after this many, so at most a quarter later than its timeout.
pub(super) const SWEEPS_PER_TIMEOUT: u32 = 4;

/// Names one attempt at a spout's tuple: a serial number, and the spout's task in the low 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Root(u64);

impl Root {
    #[inline]
    pub fn spout(self) -> TaskId {
        (self.0 as u16).into()
    }
}

/// A tuple's id within a tree, or the XOR of several.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Edge {
    pub root: Root,
    pub id: u64,
}

struct Tree {
    checksum: u64,
    sweeps: u32,
    message: MessageId,
}

pub(super) struct Acker {
    trees: HashMap<Root, Tree>,
    last: Root,
}

impl Acker {
    pub fn new(spout: TaskId) -> Self {
        Self { trees: HashMap::new(), last: Root(spout as u64) }
    }

    pub fn next_root(&mut self) -> Root {
        self.last.0 = self.last.0.wrapping_add(1 << 16);
        self.last
    }

    pub fn track(&mut self, Edge { root, id }: Edge, message: MessageId) {
        self.trees.insert(root, Tree { checksum: id, sweeps: 0, message });
    }

    /// Gives the tree's message if this completes it. News of a tree that has failed is ignored.
    pub fn ack(&mut self, Edge { root, id }: Edge) -> Option<MessageId> {
        let Entry::Occupied(mut tree) = self.trees.entry(root) else { return None };
        tree.get_mut().checksum ^= id;
        (tree.get().checksum == 0).then(|| tree.remove().message)
    }

    pub fn fail(&mut self, root: Root) -> Option<MessageId> {
        self.trees.remove(&root).map(|tree| tree.message)
    }

    pub fn reset_timeout(&mut self, root: Root) {
        self.trees.entry(root).and_modify(|tree| tree.sweeps = 0);
    }

    /// Ages every tree, gives those that have timed out, oldest first, and frees spare memory.
    pub fn sweep(&mut self) -> impl Iterator<Item = MessageId> + use<> {
        self.remove(|tree| {
            tree.sweeps += 1;
            tree.sweeps > SWEEPS_PER_TIMEOUT
        })
    }

    pub fn abandon(&mut self) -> impl Iterator<Item = MessageId> + use<> {
        self.remove(|_| true)
    }

    fn remove(&mut self, mut is_over: impl FnMut(&mut Tree) -> bool) -> std::vec::IntoIter<MessageId> {
        let mut over: Vec<_> = self.trees.extract_if(|_, tree| is_over(tree)).collect();
        over.sort_unstable_by_key(|(root, _)| *root);
        self.trees.shrink_to(2 * self.trees.len());
        over.into_iter().map(|(_, tree)| tree.message).collect::<Vec<_>>().into_iter()
    }

    pub fn pending(&self) -> usize {
        self.trees.len()
    }

    pub fn bytes(&self) -> usize {
        self.trees.allocation_size()
    }
}
