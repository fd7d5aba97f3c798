//! Nimbuses, supervisors and workers as processes, with a real ZooKeeper.

mod harness;
