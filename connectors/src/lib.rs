//! Spouts and formats.
//!
//! A [`Source`] is a checked description of some input, and opens it as a spout. Bytes pass through
//! three layers, each ignorant of the one before: a connector (`file`, `pipe`, `fixed`) finds
//! them, `input` cuts them into chunks of whole records, and `format` turns chunks into Arrow batches.

mod datagen;
mod decoder;
mod disguise;
pub mod encode;
mod error;
mod file;
mod fixed;
mod format;
mod input;
mod kafka;
mod options;
mod pipe;
mod position;
mod postgres;
mod rabbitmq;
mod redis;
mod registry;
mod service;
mod shell;
mod sink;
mod source;
mod stdout;
mod supplied;
mod webhook;

pub use decoder::Decoder;
pub use error::{Error, SpecError};
pub use file::s3::{Address as S3Address, fault as s3_fault};
pub use format::Inferred;
pub use service::{Fault, Inlet, Intake, Polled, Reach, Retry, Sample, Secrets, Start, Warn};
pub use sink::{Gathering, Marker, Outlet, Piece, Pieces, Publisher, Sink, SinkSpec};
pub use source::{Source, SourceColumn, SourceSpec};
pub use supplied::SUPPLIED;
