//! Follows a table: a snapshot, and then the changes from the slot that was made with it.
//!
//! A position is stored only once the snapshot is whole. Without one, the slot is made afresh, and the new snapshot
//! begins by clearing whatever an earlier one had given.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::new_null_array;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tine_runtime::{Batch, Failure, Output, Split};

use super::address::Address;
use super::changes::Stream;
use super::pgoutput::Value;
use super::session::Session;
use super::slot::{Slot, log_end};
use super::snapshot::Snapshot;
use super::table::Table;
use crate::format::{FieldFormat, FieldRows, Message, Meta};
use crate::options::Options;
use crate::service::{Inlet, Intake, Polled, Reach, Sample, Start};
use crate::{Error, Fault, SourceColumn, SourceSpec, SpecError};

pub const POLL_BYTES: usize = 1 << 20;
/// How often the table's shape is checked, and the slot is moved past other tables' changes.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const POSITION: &[u8] = b"postgres";

#[derive(Serialize, Deserialize)]
struct Position {
    lsn: u64,
    /// See [`Table::shape`].
    shape: u64,
}

#[derive(Clone)]
struct Definition {
    address: Address,
    format: Arc<FieldFormat>,
    /// Of all the columns, metadata too.
    types: Vec<DataType>,
    fields: Vec<SourceColumn>,
    /// Among `fields`.
    key: Vec<usize>,
}

pub fn new(spec: &SourceSpec, options: &Options) -> Result<Arc<dyn Inlet>, SpecError> {
    options.choice("decoding.plugin.name", &[("pgoutput", ())])?;
    // Flink requires it. Here the slot's name comes from the state, so that no two sources can share one.
    options.text("slot.name");
    let fields: Vec<_> = spec.columns.iter().filter(|column| column.metadata.is_none()).cloned().collect();
    let place = |&column: &usize| fields.iter().position(|field| field.name == spec.columns[column].name);
    let key = spec.key.iter().map(place).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty() || fields.is_empty());
    let key = key.ok_or_else(|| {
        SpecError::new("connector", "a PostgreSQL source needs the PRIMARY KEY of its table")
            .hint("declare it, or leave out all the columns")
    })?;
    Ok(Arc::new(Definition {
        address: Address::new(&spec.name, options)?,
        format: FieldFormat::new(spec, options, &[("op_ts", Meta::Timestamp), ("lsn", Meta::Offset)])?,
        types: spec.columns.iter().map(|column| column.data_type.clone()).collect(),
        fields,
        key,
    }))
}

impl Definition {
    fn table(&self, session: &Session, slot: &Slot) -> Result<Table, Fault> {
        Table::describe(session, &self.address.table, &slot.0)?.narrowed(&self.fields, &self.key)
    }
}

impl Inlet for Definition {
    fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault> {
        let (session, slot) = (Session::open(&self.address.server)?, Slot::of(&start.identity));
        let mut table = self.table(&session, &slot)?;
        let stored = start.positions.get(POSITION).map(|bytes| postcard::from_bytes::<Position>(bytes));
        let phase = match stored.transpose().map_err(|_| Fault::fatal(Error::Positions))? {
            Some(Position { lsn, shape }) if shape == table.shape() => {
                Phase::Stream(Stream::new(slot.stream(&session, lsn)?, lsn))
            }
            _ => {
                slot.publish(&session, &table)?;
                table = self.table(&session, &slot)?;
                Phase::Snapshot(Snapshot::take(&session, &table, &slot)?)
            }
        };
        let (definition, wanted) = (self.clone(), start.wanted.clone());
        let (is_new, told, kept_up) = (true, 0, Instant::now());
        Ok(Box::new(Reader { phase, session, definition, table, slot, wanted, is_new, told, kept_up }))
    }

    fn sample(&self) -> Result<Sample, Fault> {
        let table = Table::describe(&Session::open(&self.address.server)?, &self.address.table, "")?;
        table.inferred().map(|(columns, key)| Sample::Columns(columns, key))
    }

    fn signature(&self) -> String {
        self.format.signature()
    }

    fn is_finite(&self) -> bool {
        false
    }

    fn forgets(&self) -> Option<&'static str> {
        Some("PostgreSQL does not keep the changes that have been read")
    }

    fn consumes(&self) -> bool {
        true
    }

    fn release(&self, identity: &str) -> Result<(), Fault> {
        let slot = Slot::of(identity);
        let removed = Session::open(&self.address.server).and_then(|session| slot.remove(&session));
        removed.map_err(|why| Fault::Fatal(format!("{why}; drop the replication slot and the publication {}", slot.0)))
    }
}

enum Phase {
    Snapshot(Snapshot),
    Stream(Stream),
}

struct Reader {
    phase: Phase,
    session: Session,
    definition: Definition,
    table: Table,
    slot: Slot,
    wanted: Vec<bool>,
    is_new: bool,
    /// The last position that this connection gave.
    told: u64,
    kept_up: Instant,
}

impl Reader {
    fn polled(&mut self, clears: bool, rows: FieldRows, position: Option<u64>, reach: Reach) -> Polled {
        let bytes = rows.bytes() as u64;
        let mut split = (!rows.is_empty()).then(|| self.definition.format.split(&self.wanted, rows));
        if clears {
            let null = |(of, &is_wanted)| new_null_array(if is_wanted { of } else { &DataType::Null }, 1);
            let nulls = self.definition.types.iter().zip(&self.wanted).map(null).collect();
            split = Some(Box::new(Clearing(Batch::weighted(nulls, vec![Batch::CLEAR]), split)));
        }
        self.told = position.unwrap_or(self.told);
        let stored = position.map(|lsn| {
            let position = postcard::to_stdvec(&Position { lsn, shape: self.table.shape() });
            (POSITION.to_vec(), Some(position.expect("positions are plain data")))
        });
        let holding = if reach == Reach::Behind { vec![0] } else { Vec::new() };
        Polled {
            split,
            batch: None,
            bytes,
            positions: stored.into_iter().collect(),
            receipt: position,
            holding,
            reach,
            lag_records: None,
        }
    }

    fn check_shape(&mut self) -> Result<(), Fault> {
        self.kept_up = Instant::now();
        match self.definition.table(&self.session, &self.slot)?.shape() == self.table.shape() {
            true => Ok(()),
            false => Err(Fault::Outage(format!("{} was altered, so it must be read afresh", self.table.name))),
        }
    }
}

impl Intake for Reader {
    fn poll(&mut self) -> Result<Polled, Fault> {
        let (session, table, mut rows) = (&self.session, &self.table, FieldRows::default());
        match &mut self.phase {
            Phase::Snapshot(snapshot) => {
                let (lsn, clears) = (snapshot.position, std::mem::take(&mut self.is_new));
                let is_whole = snapshot.read(session, |row| {
                    let fields = (0..row.len()).map(|column| row.get(column).map(str::as_bytes));
                    push(&mut rows, table, fields, false, lsn, None);
                    rows.bytes() < POLL_BYTES
                })?;
                if is_whole {
                    self.phase = Phase::Stream(Stream::new(self.slot.stream(session, lsn)?, lsn));
                }
                let mut polled = self.polled(clears, rows, is_whole.then_some(lsn), Reach::Behind);
                polled.positions.entry(POSITION.into()).or_insert(None);
                Ok(polled)
            }
            Phase::Stream(stream) => {
                let goal = log_end(session)?;
                let (changes, lsn) = (stream.read(session, table, goal), stream.position);
                let is_due = self.kept_up.elapsed() >= UPKEEP_INTERVAL;
                // A change of shape explains a failure better.
                if is_due || matches!(changes, Err(Fault::Fatal(_))) {
                    self.check_shape()?;
                }
                let changes = changes?;
                for row in &changes.rows {
                    let fields =
                        row.values.iter().map(|it| if let Value::Text(text) = it { Some(&**text) } else { None });
                    push(&mut rows, &self.table, fields, row.is_delete, row.commit.lsn, Some(row.commit.time_us));
                }
                let position = (lsn > self.told && (is_due || !changes.is_empty())).then_some(lsn);
                let reach = if lsn >= goal { Reach::CaughtUp } else { Reach::Behind };
                Ok(self.polled(changes.clears, rows, position, reach))
            }
        }
    }

    fn committed(&mut self, position: u64) -> Result<(), Fault> {
        if let Phase::Stream(stream) = &self.phase {
            stream.confirm(position);
        }
        Ok(())
    }
}

fn push<'a>(
    rows: &mut FieldRows,
    table: &Table,
    fields: impl Iterator<Item = Option<&'a [u8]>>,
    is_delete: bool,
    lsn: u64,
    timestamp_us: Option<i64>,
) {
    let about = Message { value: None, key: None, partition: 0, offset: lsn as i64, timestamp_us, label: &table.name };
    let respelt = fields.zip(&table.columns).map(|(field, column)| {
        field.map(|text| column.respelling.map_or(Cow::Borrowed(text), |respelling| respelling.apply(text).into()))
    });
    rows.push(respelt.collect::<Vec<_>>().iter().map(Option::as_deref), is_delete, about);
}

/// Removes every row, and then gives any new ones.
struct Clearing(Batch, Option<Box<dyn Split>>);

impl Split for Clearing {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        out.emit(self.0)?;
        self.1.map_or(Ok(()), |rows| rows.read(out))
    }
}
