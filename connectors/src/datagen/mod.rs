//! Made-up rows. Each value follows from the seed, its column's name and its row's number, so the position is a count.

mod field;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, NullArray};
use serde::{Deserialize, Serialize};
use tine_runtime::{Batch, Failure, Output, Positions, Split};

use crate::options::{Options, own};
use crate::position::{self, Tag};
use crate::service::{Inlet, Intake, Polled, Reach, Service, Start};
use crate::{Fault, SourceSpec, SpecError};
use field::{Clock, Field};

pub(crate) const SERVICE: Service = Service {
    names: &["datagen"],
    options: &[own(&["rows-per-second", "rate"]), own(&["number-of-rows", "rows"]), own(&["seed"]), own(&["fields.*"])],
    inlet: Some(Generator::inlet),
    outlet: None,
};

const SPLIT_BYTES: u64 = 1 << 20;
const BATCH_ROWS: u64 = 4096;
/// How long it sleeps when it is ahead of its rate.
const TICK: Duration = Duration::from_millis(10);

struct Generator {
    fields: Vec<Field>,
    rows_per_second: u64,
    rows: Option<u64>,
    signature: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Position {
    rows: u64,
    /// The time of row 0.
    origin_us: i64,
}

impl Position {
    fn find(positions: &Positions) -> Result<Option<Self>, Fault> {
        position::only(Tag::Datagen, positions).map_err(Fault::fatal)
    }
}

impl Generator {
    fn inlet(spec: &SourceSpec, options: &Options) -> Result<Arc<dyn Inlet>, SpecError> {
        let count = |name| options.parse(name, "a whole number", |it| it.parse::<u64>().ok());
        let rate = options.positive("rows-per-second")?;
        let (rows_per_second, seed) = (rate.unwrap_or(10_000), count("seed")?.unwrap_or(0));
        let settings = options.family("fields.*");
        let fields = field::all(&spec.columns, &settings, seed)?;
        let rows = fields.iter().filter_map(Field::rows).chain(count("number-of-rows")?).min();
        // A sequence's end only says when to stop.
        let shaping: Vec<_> = settings.iter().filter(|(key, _)| !key.ends_with(".end")).collect();
        let pace = fields.iter().any(Field::follows_clock).then_some(rows_per_second);
        let signature = format!("seed={seed} fields={shaping:?} rows-per-second={}", pace.unwrap_or(0));
        Ok(Arc::new(Arc::new(Self { fields, rows_per_second, rows, signature })))
    }
}

impl Inlet for Arc<Generator> {
    fn connect(&self, start: &Start) -> Result<Box<dyn Intake>, Fault> {
        let until = start.until.as_ref().map(Position::find).transpose()?;
        let origin_us = until.flatten().map_or_else(|| chrono::Utc::now().timestamp_micros(), |it| it.origin_us);
        let at = Position::find(&start.positions)?.unwrap_or(Position { rows: 0, origin_us });
        Ok(Box::new(Run {
            generator: self.clone(),
            wanted: start.wanted.clone().into(),
            at,
            end: until.map(|until| until.map_or(0, |it| it.rows)).or(self.rows),
            began: until.is_none().then(|| (Instant::now(), at.rows)),
        }))
    }

    fn signature(&self) -> String {
        self.signature.clone()
    }

    fn is_finite(&self) -> bool {
        self.rows.is_some()
    }

    fn forgets(&self) -> Option<&'static str> {
        None
    }

    fn consumes(&self) -> bool {
        false
    }
}

struct Run {
    generator: Arc<Generator>,
    wanted: Arc<[bool]>,
    at: Position,
    end: Option<u64>,
    /// When, and at which row. A replay keeps to no rate.
    began: Option<(Instant, u64)>,
}

impl Run {
    /// How many rows there should be by now.
    fn due(&self) -> u64 {
        let paced = self.began.map_or(u64::MAX, |(began, rows)| {
            rows.saturating_add((began.elapsed().as_secs_f64() * self.generator.rows_per_second as f64).ceil() as u64)
        });
        paced.min(self.end.unwrap_or(u64::MAX)).max(self.at.rows)
    }
}

impl Intake for Run {
    fn poll(&mut self) -> Result<Polled, Fault> {
        let row_bytes = self.generator.fields.iter().map(Field::bytes).sum::<u64>().max(1);
        let (first, rows_max) = (self.at.rows, (SPLIT_BYTES / row_bytes).max(1));
        if self.due() - first < rows_max && self.end.is_none_or(|end| self.due() < end) {
            std::thread::sleep(TICK);
        }
        let due = self.due();
        self.at.rows = due.min(first.saturating_add(rows_max));
        let reach = match self.end {
            Some(end) if self.at.rows >= end => Reach::Ended,
            None if self.at.rows == due => Reach::CaughtUp,
            _ => Reach::Behind,
        };
        let mut polled = Polled { holding: vec![0], reach, lag_records: Some(due - self.at.rows), ..Polled::default() };
        if self.at.rows > first {
            let clock = Clock { origin_us: self.at.origin_us, rows_per_second: self.generator.rows_per_second };
            let (generator, wanted) = (self.generator.clone(), self.wanted.clone());
            polled.split = Some(Box::new(Rows { generator, wanted, clock, rows: first..self.at.rows }));
            polled.bytes = (self.at.rows - first) * row_bytes;
            polled.positions.insert(Vec::new(), Some(position::encode(Tag::Datagen, &self.at)));
        }
        Ok(polled)
    }
}

struct Rows {
    generator: Arc<Generator>,
    wanted: Arc<[bool]>,
    clock: Clock,
    rows: Range<u64>,
}

impl Split for Rows {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        for first in self.rows.clone().step_by(BATCH_ROWS as usize) {
            let len = BATCH_ROWS.min(self.rows.end - first);
            let column = |(field, wanted): (&Field, &bool)| match wanted {
                true => field.values(first..first + len, self.clock),
                false => Ok(Arc::new(NullArray::new(len as usize)) as ArrayRef),
            };
            let columns = self.generator.fields.iter().zip(&*self.wanted).map(column).collect::<Result<_, _>>()?;
            out.emit(Batch::new(columns, len as usize))?;
        }
        Ok(())
    }
}
