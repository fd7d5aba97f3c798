//! Checks a source's definition, and opens it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use tine_runtime::{Idle, Positions, Spout};

use crate::file::{self, FileOptions};
use crate::fixed::{self, FixedOptions};
use crate::format::{self, Format, Plan};
use crate::options::{Options, choose, missing};
use crate::{Error, SpecError, pipe};

#[derive(Clone, Debug)]
pub struct SourceSpec {
    pub name: String,
    /// Keys are in lower case, and include `connector`.
    pub options: BTreeMap<String, String>,
    pub columns: Vec<SourceColumn>,
    /// What to store and show in place of the option `path`, which may hold a secret.
    pub shown_path: Option<String>,
}

#[derive(Clone, Debug)]
pub struct SourceColumn {
    pub name: String,
    pub data_type: DataType,
    pub not_null: bool,
    /// The key of `METADATA FROM`, if the value does not come from the record.
    pub metadata: Option<String>,
}

#[derive(Clone, Debug)]
enum Connector {
    File(FileOptions),
    Stdin,
    Http,
    Fixed(Arc<FixedOptions>),
}

/// A valid definition. Making one touches no file.
#[derive(Clone, Debug)]
pub struct Source {
    connector: Connector,
    format: Arc<Format>,
    idle_timeout: Duration,
    max_future: Duration,
}

impl Source {
    pub fn new(spec: SourceSpec) -> Result<Source, SpecError> {
        let connectors =
            [("file", "file"), ("filesystem", "file"), ("stdin", "stdin"), ("fixed", "fixed"), ("http", "http")];
        // Another connector's options would all be unknown, which would hide the real cause.
        let named = spec.options.get("connector").map(|name| choose("connector", "connector", name, &connectors));
        let named = named.transpose()?;
        let options = Options::new(&spec.options)?;
        let kind = named.ok_or_else(|| missing("connector", "file"))?;
        let implied = match kind {
            "file" => format::implied_by_path(options.required("path", "data/events.csv")?),
            "fixed" if !format::is_one_text(&spec.columns) => Some("csv"),
            "http" if !format::is_one_text(&spec.columns) => Some("json"),
            _ => None,
        };
        let format = Arc::new(Format::new(&spec, &options, kind, implied)?);
        let connector = match kind {
            "file" if !matches!(options.text("path"), Some("-" | "/dev/stdin")) => {
                Connector::File(FileOptions::new(&options)?)
            }
            "fixed" => Connector::Fixed(Arc::new(FixedOptions::new(&options, &format)?)),
            "http" => Connector::Http,
            _ => Connector::Stdin,
        };
        Ok(Source {
            connector,
            format,
            idle_timeout: options.duration("scan.watermark.idle-timeout")?.unwrap_or(Duration::from_secs(60)),
            max_future: options.duration("scan.watermark.max-future")?.unwrap_or(Duration::from_secs(86_400)),
        })
    }

    pub fn is_finite(&self) -> bool {
        match &self.connector {
            Connector::File(file) => file.poll_interval.is_none(),
            Connector::Stdin => true,
            Connector::Http => false,
            Connector::Fixed(fixed) => !fixed.cycle,
        }
    }

    /// Whether its rows are sent to Tine, in place of being read by a spout of its own.
    pub fn is_pushed(&self) -> bool {
        matches!(self.connector, Connector::Http)
    }

    /// Whether reading it uses it up.
    pub fn is_pipe(&self) -> bool {
        match &self.connector {
            Connector::File(file) => file.is_pipe(),
            Connector::Stdin => true,
            Connector::Http | Connector::Fixed(_) => false,
        }
    }

    /// How long a live partition may be quiet and still hold the watermark back.
    pub fn idle_timeout(&self) -> Duration {
        self.idle_timeout
    }

    /// How far ahead of the clock an event time may be.
    pub fn max_future(&self) -> Duration {
        self.max_future
    }

    /// Canonical text of the options that change what rows given bytes decode to.
    pub fn decoding_signature(&self) -> String {
        self.format.signature()
    }

    /// Reads on from `positions`. A column that is not `wanted` is checked, but comes as a `NullArray`.
    pub fn open(&self, wanted: &[bool], positions: Positions) -> Result<Box<dyn Spout>, Error> {
        let plan = Plan::new(self.format.clone(), wanted);
        self.format.disguise.cover(match &self.connector {
            Connector::File(file) if file.is_pipe() => {
                file.refuse_to_follow().and_then(|()| pipe::open(Some(&file.path), plan, &positions))
            }
            Connector::File(file) => file::open(file, plan, self.idle_timeout, &positions),
            Connector::Stdin => pipe::open(None, plan, &positions),
            Connector::Http => Ok(Box::new(Idle)),
            Connector::Fixed(fixed) => fixed::open(fixed.clone(), plan, &positions),
        })
    }

    /// Reads exactly the records that were consumed up to `positions`, rejected ones included, and ends.
    /// Its cuts carry no positions.
    pub fn replay(&self, wanted: &[bool], positions: Positions) -> Result<Box<dyn Spout>, Error> {
        let plan = Plan::new(self.format.clone(), wanted);
        self.format.disguise.cover(match &self.connector {
            Connector::File(file) if file.is_pipe() => pipe::replay(Some(&file.path), plan, &positions),
            Connector::File(file) => file::replay(file, plan, &positions),
            Connector::Stdin => pipe::replay(None, plan, &positions),
            Connector::Http => Err(Error::HistoryGone("rows that were sent over HTTP are not kept".into())),
            Connector::Fixed(fixed) => fixed::replay(fixed.clone(), plan, &positions),
        })
    }
}

pub fn check_sink(options: &BTreeMap<String, String>) -> Result<(), SpecError> {
    let connector = options.get("connector").ok_or_else(|| missing("connector", "blackhole"))?;
    choose("connector", "sink connector", connector, &[("blackhole", ())])?;
    match options.keys().find(|key| *key != "connector") {
        Some(key) => Err(SpecError::new(key, format!("connector 'blackhole' takes no option '{key}'"))),
        None => Ok(()),
    }
}
