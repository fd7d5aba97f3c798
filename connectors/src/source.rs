//! Checks a source's definition, and opens it.

mod sample;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use tine_runtime::crew::Unpack;
use tine_runtime::{Idle, Positions, Spout};

use crate::file::{self, FileOptions};
use crate::fixed::{self, FixedOptions};
use crate::format::{self, Format, Plan};
use crate::options::{Options, choose, missing};
use crate::service::{Inlet, Intake, Pump, SERVICES, Service, Start};
use crate::supplied::SuppliedInlet;
use crate::{Error, Fault, Retry, Secrets, SpecError, Warn, pipe};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct SourceSpec {
    pub name: String,
    /// Keys are in lower case, and include `connector`.
    pub options: BTreeMap<String, String>,
    /// If all of them are metadata, the source is made only to be sampled.
    pub columns: Vec<SourceColumn>,
    /// The columns that make up the primary key. A row of weight -1 deletes its key, and may be NULL elsewhere.
    pub key: Vec<usize>,
    /// Whether the columns came from [`Source::infer`].
    pub is_inferred: bool,
    /// What to store and show in place of the option `path`, which may hold a secret.
    pub shown_path: Option<String>,
    pub secrets: Secrets,
}

#[derive(Clone, Debug)]
pub struct SourceColumn {
    pub name: String,
    pub data_type: DataType,
    pub not_null: bool,
    /// The key of `METADATA FROM`, if the value does not come from the record.
    pub metadata: Option<String>,
}

impl SourceColumn {
    /// One that records fill, and may leave NULL.
    pub(crate) fn plain(name: String, data_type: DataType) -> Self {
        Self { name, data_type, not_null: false, metadata: None }
    }
}

/// The connectors whose input is a stream of bytes in some format.
#[derive(Clone)]
enum Bytes {
    File(FileOptions),
    Stdin,
    Http,
    Fixed(Arc<FixedOptions>),
}

#[derive(Clone)]
enum Connector {
    Bytes(Bytes, Arc<Format>),
    Service(Arc<dyn Inlet>),
}

/// A valid definition. Making one touches no file and no network.
#[derive(Clone)]
pub struct Source {
    name: String,
    connector: Connector,
    secrets: Secrets,
    idle_timeout: Duration,
    max_future: Duration,
    identity: String,
    warn: Warn,
}

#[derive(Clone, Copy)]
enum Named {
    Bytes(&'static str),
    Service(&'static Service),
}

impl Named {
    fn options(self, spec: &SourceSpec) -> Result<Options<'_>, SpecError> {
        Options::with(&spec.options, if let Self::Service(service) = self { service.options } else { &[] })
    }

    fn of(spec: &SourceSpec) -> Result<Self, SpecError> {
        let own = [("file", "file"), ("filesystem", "file"), ("stdin", "stdin"), ("fixed", "fixed"), ("http", "http")];
        let services = SERVICES.iter().filter(|service| service.inlet.is_some());
        let choices =
            services.flat_map(|service| service.names.iter().map(move |name| (*name, Self::Service(service))));
        let choices: Vec<_> = own.into_iter().map(|(name, kind)| (name, Self::Bytes(kind))).chain(choices).collect();
        match spec.options.get("connector") {
            Some(name) => choose("connector", "connector", name, &choices).map(|named| match named {
                Self::Bytes("file") if file::objects::covers(spec) => Self::Service(&file::objects::SERVICE),
                named => named,
            }),
            None => Options::new(&spec.options).and(Err(missing("connector", "file"))),
        }
    }
}

impl Bytes {
    fn connector(kind: &str, spec: &SourceSpec, options: &Options) -> Result<Connector, SpecError> {
        let implied = match kind {
            "file" => format::implied_by_path(options.required("path", "data/events.csv")?),
            "fixed" if !format::is_one_text(&spec.columns) => Some("csv"),
            "http" if !format::is_one_text(&spec.columns) => Some("json"),
            _ => None,
        };
        let format = Arc::new(Format::new(spec, options, kind, implied)?);
        let bytes = match kind {
            "file" if !matches!(options.text("path"), Some("-" | "/dev/stdin")) => {
                Self::File(FileOptions::new(options)?)
            }
            "fixed" => Self::Fixed(Arc::new(FixedOptions::new(options, &format)?)),
            "http" => Self::Http,
            _ => Self::Stdin,
        };
        Ok(Connector::Bytes(bytes, format))
    }
}

impl Source {
    pub fn new(spec: SourceSpec) -> Result<Source, SpecError> {
        let named = Named::of(&spec)?;
        let options = named.options(&spec)?;

        let idle_timeout = options.duration("scan.watermark.idle-timeout")?.unwrap_or(IDLE_TIMEOUT);
        let max_future = options.duration("scan.watermark.max-future")?.unwrap_or(Duration::from_secs(86_400));
        let connector = match named {
            Named::Bytes(kind) => Bytes::connector(kind, &spec, &options)?,
            Named::Service(service) => {
                let inlet = service.inlet.expect("only such services are offered")(&spec, &options)?;
                options.refuse_unread(&format!("a '{}' source as it is defined here", service.names[0]))?;
                Connector::Service(inlet)
            }
        };
        let SourceSpec { name, secrets, .. } = spec;
        Ok(Source {
            name,
            connector,
            secrets,
            idle_timeout,
            max_future,
            identity: String::new(),
            warn: Arc::new(|_| {}),
        })
    }

    /// Gives it the name that it goes by at the far side, and someone to tell of outages.
    pub fn known_as(self, identity: &str, warn: Warn) -> Self {
        Self { identity: identity.into(), warn, ..self }
    }

    /// Gives a source whose connector is [`SUPPLIED`](crate::SUPPLIED) its code.
    pub fn supplied_by(
        self,
        connect: impl Fn(&Start) -> Result<Box<dyn Intake>, Fault> + Send + Sync + 'static,
    ) -> Self {
        let inlet = SuppliedInlet { connect: Box::new(connect), is_finite: self.is_finite() };
        Self { connector: Connector::Service(Arc::new(inlet)), ..self }
    }

    pub fn is_finite(&self) -> bool {
        match &self.connector {
            Connector::Bytes(Bytes::File(file), _) => file.poll_interval.is_none(),
            Connector::Bytes(Bytes::Stdin, _) => true,
            Connector::Bytes(Bytes::Http, _) => false,
            Connector::Bytes(Bytes::Fixed(fixed), _) => !fixed.cycle,
            Connector::Service(inlet) => inlet.is_finite(),
        }
    }

    /// Whether its rows are sent to Tine, in place of being read by a spout of its own.
    pub fn is_pushed(&self) -> bool {
        matches!(self.connector, Connector::Bytes(Bytes::Http, _))
    }

    /// Whether reading it uses it up.
    pub fn is_pipe(&self) -> bool {
        match &self.connector {
            Connector::Bytes(Bytes::File(file), _) => file.is_pipe(),
            other => matches!(other, Connector::Bytes(Bytes::Stdin, _)),
        }
    }

    /// Whether reading it changes something at the far side for good, so that its rows must be kept.
    pub fn needs_state(&self) -> bool {
        matches!(&self.connector, Connector::Service(inlet) if inlet.consumes())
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
        match &self.connector {
            Connector::Bytes(_, format) => format.signature(),
            Connector::Service(inlet) => inlet.signature(),
        }
    }

    /// Reads on from `positions`. A column that is not `wanted` is checked, but comes as a `NullArray`.
    pub fn open(&self, wanted: &[bool], positions: Positions) -> Result<Box<dyn Spout>, Error> {
        let (bytes, plan) = match &self.connector {
            Connector::Bytes(bytes, format) => (bytes, Plan::new(format.clone(), wanted)),
            Connector::Service(inlet) => return Ok(self.pump(inlet, wanted, positions, None)),
        };
        plan.format.clone().disguise.cover(match bytes {
            Bytes::File(file) if file.is_pipe() => {
                file.refuse_to_follow().and_then(|()| pipe::open(Some(&file.path), plan, &positions))
            }
            Bytes::File(file) => file::open(file, plan, self.idle_timeout, &positions),
            Bytes::Stdin => pipe::open(None, plan, &positions),
            Bytes::Http => Ok(Box::new(Idle)),
            Bytes::Fixed(fixed) => fixed::open(fixed.clone(), plan, &positions),
        })
    }

    /// Reads exactly the records that were consumed up to `positions`, rejected ones included, and ends.
    pub fn replay(&self, wanted: &[bool], positions: Positions) -> Result<Box<dyn Spout>, Error> {
        let (bytes, plan) = match &self.connector {
            Connector::Bytes(bytes, format) => (bytes, Plan::new(format.clone(), wanted)),
            Connector::Service(inlet) if let Some(why) = inlet.forgets() => return Err(Error::HistoryGone(why.into())),
            Connector::Service(inlet) => return Ok(self.pump(inlet, wanted, Positions::new(), Some(positions))),
        };
        plan.format.clone().disguise.cover(match bytes {
            Bytes::File(file) if file.is_pipe() => pipe::replay(Some(&file.path), plan, &positions),
            Bytes::File(file) => file::replay(file, plan, &positions),
            Bytes::Stdin => pipe::replay(None, plan, &positions),
            Bytes::Http => Err(Error::HistoryGone("rows that were sent over HTTP are not kept".into())),
            Bytes::Fixed(fixed) => fixed::replay(fixed.clone(), plan, &positions),
        })
    }

    /// For a process that is dealt this source's records.
    pub fn unpacker(&self, wanted: &[bool]) -> Option<Unpack> {
        match &self.connector {
            Connector::Bytes(_, format) => Some(Plan::new(format.clone(), wanted).unpacker()),
            Connector::Service(inlet) => inlet.unpacker(wanted),
        }
    }

    fn pump(
        &self,
        inlet: &Arc<dyn Inlet>,
        wanted: &[bool],
        positions: Positions,
        until: Option<Positions>,
    ) -> Box<dyn Spout> {
        let (name, secrets, warn) = (self.name.clone(), self.secrets.clone(), self.warn.clone());
        let start = Start {
            wanted: wanted.into(),
            positions,
            until,
            identity: self.identity.clone(),
            idle_timeout: self.idle_timeout,
            log: Arc::new(move |text| warn(&format!("source {name}: {}", secrets.hidden(text.into())))),
        };
        let retry = Retry::new(format!("source {}", self.name), self.warn.clone());
        Box::new(Pump::new(inlet.clone(), start, self.secrets.clone(), retry))
    }

    /// Removes what it made at the far side.
    pub fn release(&self) -> Result<(), Fault> {
        let Connector::Service(inlet) = &self.connector else { return Ok(()) };
        inlet.release(&self.identity).map_err(|fault| self.secrets.hide(fault))
    }
}
