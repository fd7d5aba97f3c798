//! One connection of a source: which partitions there are, where they end, and their messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use tine_runtime::Positions;

use super::client::Client;
use super::fetcher::Fetcher;
use super::partition::{Partition, Position, lost};
use super::source::{Scan, Topics};
use super::topics::Topic;
use crate::Fault;
use crate::format::Messages;
use crate::position::{Tag, decode, encode};
use crate::service::{Polled, Reach};

const POLL_BYTES: usize = 1 << 20;
const POLL_TIME: Duration = Duration::from_millis(100);
/// How often to ask where the partitions end while messages are waiting. Otherwise it is once in a `POLL_TIME`.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// A position that says that the source has started, so that any partition found later is read from its beginning.
const STARTED: &[u8] = b"";

pub struct Reader {
    scan: Arc<Scan>,
    /// Questions have their own connection, since on the fetcher's they would wait behind its long polls.
    scout: Client,
    fetcher: Fetcher,
    /// By the fetcher's slots.
    partitions: Vec<Partition>,
    /// Each topic's number, which is the high half of its partitions' ids, and Kafka's id for it.
    topics: BTreeMap<String, (u64, [i64; 2])>,
    is_finite: bool,
    is_new: bool,
    is_drained: bool,
    surveyed_at: Instant,
    discovered_at: Instant,
}

fn places<'a>(positions: impl IntoIterator<Item = &'a Position>) -> Vec<(&'a str, i32)> {
    positions.into_iter().map(|position| (&*position.topic, position.number)).collect()
}

impl Reader {
    pub fn open(scan: Arc<Scan>, positions: &Positions, until: Option<&Positions>) -> Result<Self, Fault> {
        let stored = until.unwrap_or(positions).iter().filter(|(key, _)| key.as_slice() != STARTED);
        let mut stored: Vec<Position> =
            stored.map(|(_, value)| decode(Tag::Kafka, value).map_err(Fault::fatal)).collect::<Result<_, _>>()?;
        let mut reader = Self {
            scout: Client::new(&scan.config)?,
            fetcher: Fetcher::new(&scan.config)?,
            partitions: Vec::new(),
            topics: stored.iter().map(|it| (it.topic.clone(), (it.id >> 32, it.topic_id))).collect(),
            is_finite: until.is_some() || scan.stop.is_some(),
            is_new: positions.is_empty(),
            is_drained: true,
            surveyed_at: Instant::now(),
            discovered_at: Instant::now(),
            scan,
        };
        if until.is_some() {
            reader.describe(Vec::new(), &stored)?;
            reader.add(stored, true)?;
        } else {
            stored.retain(|position| reader.scan.topics.include(&position.topic));
            let found = reader.discover(&stored, if reader.is_new { reader.scan.start } else { Offset::Beginning })?;
            reader.add(stored.into_iter().chain(found).collect(), false)?;
        }
        Ok(reader)
    }

    /// Describes these topics and those that were read, which must be the same as ever.
    fn describe(&self, mut names: Vec<String>, known: &[Position]) -> Result<BTreeMap<String, Topic>, Fault> {
        names.extend(known.iter().map(|position| position.topic.clone()));
        names.sort();
        names.dedup();
        let topics = self.scout.describe(&names)?;
        for Position { topic, topic_id, .. } in known {
            match topics.get(topic) {
                None => return Err(lost(&format!("topic '{topic}' was deleted, perhaps with messages unread"))),
                Some(now) if now.id != *topic_id && *topic_id != [0; 2] => {
                    return Err(lost(&format!("topic '{topic}' is not the one that was read: it was created again")));
                }
                Some(_) => {}
            }
        }
        Ok(topics)
    }

    /// The partitions besides the `known` ones, each at `start`.
    fn discover(&mut self, known: &[Position], start: Offset) -> Result<Vec<Position>, Fault> {
        let names = match &self.scan.topics {
            Topics::Named(names) => names.clone(),
            pattern => self.scout.topic_names()?.into_iter().filter(|name| pattern.include(name)).collect(),
        };
        let (topics, mut found) = (self.describe(names.clone(), known)?, Vec::new());
        // A live source waits for its topic, which a sink beside it may be about to create.
        let absent = if self.is_finite { Fault::Fatal } else { Fault::Outage };
        if let Some(name) = names.iter().find(|name| !topics.contains_key(*name)) {
            return Err(absent(format!("topic '{name}' does not exist")));
        } else if topics.is_empty() && self.is_finite {
            return Err(absent("no topic matches the pattern".into()));
        }
        let known: BTreeSet<_> = places(known).into_iter().collect();
        for (name, topic) in &topics {
            let count = self.topics.len() as u64;
            let (high, topic_id) = *self.topics.entry(name.clone()).or_insert((count, topic.id));
            for number in (0..topic.partitions).filter(|&number| !known.contains(&(name.as_str(), number))) {
                let (topic, id) = (name.clone(), high << 32 | number as u64);
                found.push(Position { topic, topic_id, number, id, first: 0, next: 0, messages: 0, last: None });
            }
        }
        // The ends come first, or a message that arrived between the two questions would be skipped.
        let ends = self.scout.offsets(&places(&found), Offset::End)?;
        let starts = self.scout.offsets(&places(&found), start)?;
        for (position, (start, end)) in found.iter_mut().zip(starts.into_iter().zip(ends)) {
            let first = if start == i64::MAX { end } else { start };
            (position.first, position.next) = (first, first);
        }
        self.discovered_at = Instant::now();
        Ok(found)
    }

    /// Starts to fetch from these positions, or for a replay up to them.
    fn add(&mut self, positions: Vec<Position>, is_replay: bool) -> Result<(), Fault> {
        let places = places(&positions);
        let beginnings = self.scout.offsets(&places, Offset::Beginning)?;
        let ends = self.scout.offsets(&places, Offset::End)?;
        let stops = self.scan.stop.map(|stop| self.scout.offsets(&places, stop)).transpose()?;
        for (at, position) in positions.into_iter().enumerate() {
            let stop = stops.as_ref().map_or(i64::MAX, |stops| stops[at].min(ends[at]));
            let (has_moved, heard_at) = (position.last.is_none(), Instant::now());
            let mut partition = Partition { position, end: ends[at], stop, goal: None, has_moved, heard_at };
            if is_replay {
                let goal = partition.position.clone();
                partition.position = Position { next: goal.first, messages: 0, last: None, ..goal.clone() };
                partition.stop = goal.last.map_or(goal.first, |(offset, _)| offset + 1);
                partition.goal = Some(goal);
            }
            let offset = partition.resume_at(beginnings[at])?;
            self.fetcher.start(&partition.position.topic, partition.position.number, offset)?;
            self.partitions.push(partition);
        }
        Ok(())
    }

    /// Asks Kafka what it has, if that is due. This is also how an outage is noticed.
    fn survey(&mut self) -> Result<bool, Fault> {
        if self.surveyed_at.elapsed() < if self.is_drained { POLL_TIME } else { SURVEY_INTERVAL } {
            return Ok(false);
        }
        self.surveyed_at = Instant::now();
        if self.discovered_at.elapsed() >= self.scan.discovery_interval {
            let known: Vec<_> = self.partitions.iter().map(|partition| partition.position.clone()).collect();
            if self.is_finite {
                self.describe(Vec::new(), &known)?;
                self.discovered_at = Instant::now();
            } else {
                let found = self.discover(&known, Offset::Beginning)?;
                self.add(found, false)?;
            }
        }
        let ends = self.scout.offsets(&places(self.partitions.iter().map(|it| &it.position)), Offset::End)?;
        self.partitions.iter_mut().zip(ends).for_each(|(partition, end)| partition.end = end);
        Ok(true)
    }

    fn lag(&self) -> u64 {
        self.partitions.iter().map(Partition::lag).sum()
    }

    fn has_ended(&self) -> bool {
        self.is_finite && self.partitions.iter().all(Partition::is_done)
    }

    /// Adds to `messages`, and gives all of a poll but its split.
    pub fn read(&mut self, messages: &mut Messages, idle_timeout: Duration) -> Result<Polled, Fault> {
        let (is_surveyed, before) = (self.survey()?, messages.bytes());
        let (deadline, mut patience) = (Instant::now() + POLL_TIME, Duration::ZERO);
        self.is_drained = false;
        while messages.bytes() - before < POLL_BYTES && !self.has_ended() && Instant::now() < deadline {
            self.is_drained = !self.fetcher.fetch(patience, |slot, run| self.partitions[slot].take(run, messages))?;
            patience = Duration::ZERO;
            if self.is_drained {
                let mut passed = self.partitions.iter_mut().zip(self.fetcher.passed());
                passed.try_for_each(|(partition, offset)| offset.map_or(Ok(()), |offset| partition.pass(offset)))?;
                // After a survey it waits for what Kafka had, or under steady traffic it would never have caught up.
                if !messages.is_empty() && (!is_surveyed || self.lag() == 0) {
                    break;
                }
                patience = deadline.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            }
        }
        // The fetcher's own connection may be the only one that fails.
        let heard = self.fetcher.client.listen();
        if messages.is_empty() && self.lag() > 0 {
            heard.check()?
        } else {
            heard.forget()
        }
        let reach = match self.lag() {
            _ if self.has_ended() => Reach::Ended,
            0 if is_surveyed => Reach::CaughtUp,
            _ => Reach::Behind,
        };
        let holds = |it: &&Partition| it.lag() > 0 || (!it.is_done() && it.heard_at.elapsed() < idle_timeout);
        Ok(Polled {
            bytes: (messages.bytes() - before) as u64,
            holding: self.partitions.iter().filter(holds).map(|partition| partition.position.id).collect(),
            lag_records: Some(self.lag()),
            positions: self.moves(),
            reach,
            ..Polled::default()
        })
    }

    fn moves(&mut self) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
        let mut moves = BTreeMap::new();
        if std::mem::take(&mut self.is_new) {
            moves.insert(STARTED.into(), Some(encode(Tag::Kafka, &())));
        }
        for Partition { position, has_moved, .. } in &mut self.partitions {
            if std::mem::take(has_moved) {
                moves.insert(position.id.to_be_bytes().into(), Some(encode(Tag::Kafka, position)));
            }
        }
        moves
    }
}
