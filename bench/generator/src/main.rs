//! `nexmark-events COUNT FOLDER` writes Nexmark events as JSON Lines, to `FOLDER/{person,auction,bid}/{0,1}.json`.
//!
//! The two files of a kind take events in turn, like the partitions of a queue, so both span all of event time.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::{env, thread};

use chrono::DateTime;
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Event, EventType};
use serde_json::{Value, to_value};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const KINDS: [(&str, EventType); 3] =
    [("person", EventType::Person), ("auction", EventType::Auction), ("bid", EventType::Bid)];
const FILES_PER_KIND: u64 = 2;
const EVENTS_PER_SECOND: usize = 10_000;
/// 2015-07-15 00:00:00 UTC.
const START_MS: u64 = 1_436_918_400_000;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [count, folder] = arguments.as_slice() else {
        return Err("usage: nexmark-events COUNT FOLDER".into());
    };
    let (count, folder) = (count.parse()?, Path::new(folder));
    thread::scope(|scope| {
        let writers: Vec<_> =
            (0..FILES_PER_KIND).map(|part| scope.spawn(move || write_part(folder, part, count))).collect();
        writers.into_iter().try_for_each(|writer| writer.join().expect("a writer panicked"))
    })
}

fn config() -> NexmarkConfig {
    NexmarkConfig {
        // The default is the present, which would give other data on every run.
        base_time: START_MS,
        first_rate: EVENTS_PER_SECOND,
        next_rate: EVENTS_PER_SECOND,
        // The defaults are in lower case, which q3 would never match.
        us_states: ["AZ", "CA", "ID", "OR", "WA", "WY"].map(String::from).into(),
        ..NexmarkConfig::default()
    }
}

/// Writes one file of each kind, from the first `count` events.
fn write_part(folder: &Path, part: u64, count: u64) -> Result<()> {
    for (name, kind) in KINDS {
        let folder = folder.join(name);
        fs::create_dir_all(&folder)?;
        let mut file = BufWriter::with_capacity(1 << 20, File::create(folder.join(format!("{part}.json")))?);
        let mut events =
            EventGenerator::new(config()).with_type_filter(kind).with_offset(part).with_step(FILES_PER_KIND);
        while events.global_offset() < count {
            let event = events.next().expect("the generator is endless");
            serde_json::to_writer(&mut file, &record(event)?)?;
            file.write_all(b"\n")?;
        }
        file.flush()?;
    }
    Ok(())
}

/// The event's fields, with its times as text.
fn record(event: Event) -> Result<Value> {
    let mut record = match event {
        Event::Person(person) => to_value(person),
        Event::Auction(auction) => to_value(auction),
        Event::Bid(bid) => to_value(bid),
    }?;
    for field in ["date_time", "expires"] {
        if let Some(value) = record.get_mut(field) {
            let time = value.as_i64().and_then(DateTime::from_timestamp_millis).ok_or("a time is out of range")?;
            *value = time.naive_utc().format("%Y-%m-%d %H:%M:%S%.3f").to_string().into();
        }
    }
    Ok(record)
}
