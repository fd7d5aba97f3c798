//! Nimbuses, supervisors and workers as processes, with a real ZooKeeper.

mod answers;
mod clients;
mod commands;
mod faults;
mod harness;
mod load;
mod nodes;
mod partition;
mod programs;
mod storage;
