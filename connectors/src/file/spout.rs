//! Hands out what is unread in a set of files: one after another, or in step by event time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tine_runtime::{Backlog, Cut, Failure, Next, Positions, Split, Spout, Waker};

use super::FileOptions;
use super::entry::{Entries, Entry, Whereabouts};
use super::listing::{Found, Listing};
use super::promise::{Awaited, promise};
use super::reading::Task;
use super::splits::{FilesSplit, Ranges};
use super::survey::{Pair, Purpose, Survey};
use crate::Error;
use crate::format::{Chunk, Plan, Sequence};
use crate::input::{CHUNK_BYTES, Reader};

const SPLIT_FILES_MAX: usize = 512;
/// How many large files are read in step at once.
const OPEN_FILES_MAX: usize = 64;
/// A file that is written without pause would otherwise be surveyed without pause.
const BUSY_SURVEYS_MAX: u32 = 8;
/// Looking at a file takes a few microseconds, so this keeps polling to a few percent of a core.
const POLL_INTERVAL_PER_FILE: Duration = Duration::from_micros(100);

pub fn open(
    options: &FileOptions,
    plan: Arc<Plan>,
    idle_timeout: Duration,
    positions: &Positions,
) -> Result<Box<dyn Spout>, Error> {
    let (path, follows) = (options.path.clone(), options.poll_interval.is_some());
    let files = match Listing::of(&path)? {
        // A followed file may be between its rotation and its first new line.
        Listing::Missing(error) if !follows || positions.is_empty() => return Err(Error::io(path, error)),
        Listing::Glob(files) if files.is_empty() && !follows => return Err(Error::NoFiles(path)),
        Listing::Literal(files) if files.is_empty() && !follows && positions.is_empty() => {
            return Err(Error::Unreadable {
                path,
                reason: "the folder has no files; to wait for some, set follow = true".into(),
            });
        }
        listing => listing.into_files(),
    };
    let entries = Entries::load(positions, &plan.format.disguise)?;
    let mut spout = FileSpout::new(plan, if follows { Purpose::Follow } else { Purpose::Read }, entries);
    spout.watch = options.poll_interval.map(|interval| Watch {
        path,
        interval,
        idle_timeout,
        busy_surveys: 0,
        live: BTreeMap::new(),
    });
    spout.survey(files)?;
    if let Some(watch) = &mut spout.watch {
        // Files that were read before get the same time to speak as new ones.
        let listed = spout.entries.by_id.iter().filter(|(_, entry)| entry.whereabouts == Whereabouts::Listed);
        watch.live.extend(listed.map(|(id, _)| (*id, Instant::now())));
    }
    Ok(Box::new(spout))
}

pub fn replay(options: &FileOptions, plan: Arc<Plan>, positions: &Positions) -> Result<Box<dyn Spout>, Error> {
    let gone = |_| Error::HistoryGone("the earlier input did not come from files".into());
    let (entries, charset) =
        (Entries::load(positions, &plan.format.disguise).map_err(gone)?.by_id, plan.format.charset);
    let mut spout = FileSpout::new(plan, Purpose::Replay, Entries::default());
    let files = if entries.is_empty() { Vec::new() } else { Listing::of(&options.path)?.into_files() };
    let mut pairs = Survey::run(&entries, files, charset, Purpose::Replay)?.pairs;
    for (id, entry) in entries {
        let gone = || Error::HistoryGone(format!("{} has been deleted, replaced or changed", entry.path.display()));
        let found = pairs.remove(&id).ok_or_else(gone)?.found;
        spout.enqueue(id, found, entry);
    }
    Ok(Box::new(spout))
}

struct FileSpout {
    plan: Arc<Plan>,
    purpose: Purpose,
    entries: Entries,
    queue: VecDeque<Task>,
    /// The large file that is being handed out.
    current: Option<Current>,
    /// Others that are open, but are ahead of it in event time.
    waiting: Vec<Current>,
    /// What the splits of small files will have read.
    reports: Vec<Awaited<Vec<(u64, Entry)>>>,
    sequence: Sequence,
    watch: Option<Watch>,
    read_bytes: u64,
    total_bytes: u64,
}

struct Current {
    task: Arc<Task>,
    reader: Reader,
    /// While present, it is ahead of the reader.
    ranges: Option<Ranges>,
    start_offset: u64,
    /// The greatest event time that its rows are known to have reached.
    time: Option<i64>,
}

struct Watch {
    path: String,
    interval: Duration,
    idle_timeout: Duration,
    /// How many surveys in a row have found something.
    busy_surveys: u32,
    /// The files that have not been quiet for long, and when each last changed.
    live: BTreeMap<u64, Instant>,
}

impl FileSpout {
    fn new(plan: Arc<Plan>, purpose: Purpose, entries: Entries) -> Self {
        let (queue, current, waiting, reports, sequence, watch) = Default::default();
        Self {
            plan,
            purpose,
            entries,
            queue,
            current,
            waiting,
            reports,
            sequence,
            watch,
            read_bytes: 0,
            total_bytes: 0,
        }
    }

    fn enqueue(&mut self, id: u64, found: Found, entry: Entry) {
        if let Some(watch) = &mut self.watch {
            watch.live.insert(id, Instant::now());
        }
        let task = Task { id, found, entry, purpose: self.purpose };
        self.total_bytes += task.bytes();
        self.queue.push_back(task);
    }

    /// Queues whatever is unread. Known files go first, so that a rotated log precedes its successor.
    fn survey(&mut self, files: Vec<Found>) -> Result<(), Error> {
        let mut survey = Survey::run(&self.entries.by_id, files, self.plan.format.charset, self.purpose)?;
        survey.check_for_edits()?;
        if self.purpose == Purpose::Follow {
            survey.postpone_copies()?;
        }
        let Survey { pairs, unpaired, .. } = survey;
        self.entries.lose(|id| !pairs.contains_key(&id));
        for (id, Pair { found, has_more }) in pairs {
            let known = &self.entries.by_id[&id];
            let whereabouts = known.whereabouts_as(&found);
            let is_to_read = has_more && whereabouts != Whereabouts::Outside;
            if !is_to_read
                && (known.stamp, known.whereabouts, &known.path) == (Some(found.stamp), whereabouts, &found.path)
            {
                continue;
            }
            let (path, inode, stamp) =
                (found.path.clone(), found.stamp.inode, found.trusted_stamp().filter(|_| !has_more));
            let entry = Entry { path, inode, stamp, whereabouts, ..known.clone() };
            self.entries.put(id, entry.clone());
            if is_to_read {
                self.enqueue(id, found, entry);
            }
        }
        for found in unpaired {
            let (id, entry) = (self.entries.new_id(), Entry::new(&found, &self.plan.format.disguise));
            self.enqueue(id, found, entry);
        }
        Ok(())
    }

    /// Brings the entries up to all that has been handed out.
    fn settle(&mut self) -> Result<(), Error> {
        for report in self.reports.drain(..) {
            report.wait()?.iter().for_each(|(id, entry)| self.entries.put(*id, entry.clone()));
        }
        for Current { task, reader, ranges, .. } in self.current.iter().chain(&self.waiting) {
            let tally = ranges.as_ref().map_or(Ok(&reader.tally), |ranges| ranges.tally.wait())?;
            self.entries.put(task.id, task.progress(tally));
        }
        Ok(())
    }

    /// Turns to an unopened file, or else to the one that is furthest behind, since that holds the watermark.
    fn keep_in_step(&mut self) {
        self.waiting.extend(self.current.take_if(|current| current.time.is_some()));
        if self.current.is_none() && (self.queue.is_empty() || self.waiting.len() >= OPEN_FILES_MAX) {
            let behind = (0..self.waiting.len()).min_by_key(|&position| self.waiting[position].time);
            self.current = behind.map(|position| self.waiting.swap_remove(position));
        }
    }

    fn next_queued(&mut self) -> Result<Option<Box<dyn Split>>, Error> {
        self.keep_in_step();
        while self.current.is_none() {
            let (mut tasks, mut bytes) = (Vec::new(), 0);
            while tasks.len() < SPLIT_FILES_MAX
                && let Some(task) = self.queue.pop_front_if(|task| bytes + task.bytes() <= CHUNK_BYTES as u64)
            {
                bytes += task.bytes();
                tasks.push(task);
            }
            if !tasks.is_empty() {
                let (entries, report) = promise();
                self.reports.push(report);
                self.read_bytes += bytes;
                let (plan, sequence) = (self.plan.clone(), self.sequence.next_split());
                return Ok(Some(Box::new(FilesSplit { plan, tasks, sequence, entries })));
            }
            let Some(task) = self.queue.pop_front() else { return Ok(None) };
            self.current = task.start(&self.plan.format)?.map(|reader| Current {
                task: Arc::new(task),
                start_offset: reader.tally.offset(),
                reader,
                ranges: None,
                time: None,
            });
            self.keep_in_step();
        }
        self.next_of_current()
    }

    fn next_of_current(&mut self) -> Result<Option<Box<dyn Split>>, Error> {
        let Some(Current { task, reader, ranges, .. }) = &mut self.current else { return Ok(None) };
        if let Some(ranges) = ranges
            && let Some(split) = ranges.next(task, &self.plan, &mut self.sequence)?
        {
            return Ok(Some(Box::new(split)));
        }
        if let Some(ranges) = ranges.take() {
            reader.catch_up(ranges.tally.wait()?.clone());
        }
        let mut chunk = Chunk::default();
        reader.read(&mut chunk)?;
        if reader.is_done() {
            self.entries.put(task.id, task.finish(reader)?);
            self.read_bytes += task.bytes();
            self.current = None;
        } else {
            *ranges = Ranges::new(reader);
        }
        Ok(Some(self.plan.split(vec![chunk], &mut self.sequence)))
    }

    /// Looks at the followed files again, now that all that was known has been handed out.
    fn poll(&mut self) -> Result<Next, Error> {
        self.settle()?;
        let Some(watch) = &mut self.watch else { return Ok(Next::Ended) };
        let busy_surveys = std::mem::take(&mut watch.busy_surveys);
        if busy_surveys == BUSY_SURVEYS_MAX {
            return Ok(Next::Dry(Some(watch.interval)));
        }
        let live_count = watch.live.len();
        watch.live.retain(|_, changed| changed.elapsed() < watch.idle_timeout);
        let has_gone_quiet = watch.live.len() < live_count;
        let files = Listing::of(&watch.path)?.into_files();
        let interval = watch.interval.max(POLL_INTERVAL_PER_FILE * files.len() as u32);
        self.survey(files)?;
        let split = self.next_queued()?;
        if let (Some(watch), Some(_)) = (&mut self.watch, &split) {
            watch.busy_surveys = busy_surveys + 1;
        }
        // An empty split opens a txid, whose cut lets the watermark past the file that went quiet.
        let split = split.or_else(|| has_gone_quiet.then(|| self.plan.split(Vec::new(), &mut self.sequence)));
        Ok(split.map_or(Next::Dry(Some(interval)), Next::Split))
    }

    fn holding(&self) -> Vec<u64> {
        let is_started = |task: &&Task| self.purpose != Purpose::Replay && task.entry.consumed.has_records();
        let mut ids: BTreeSet<_> = self.queue.iter().filter(is_started).map(|task| task.id).collect();
        // One file that has delivered no rows holds the watermark as firmly as all of them.
        ids.extend(self.queue.iter().find(|task| !is_started(task)).map(|task| task.id));
        ids.extend(self.current.iter().chain(&self.waiting).map(|current| current.task.id));
        if let Some(watch) = &self.watch {
            let is_listed =
                |id| self.entries.by_id.get(id).is_some_and(|entry| entry.whereabouts == Whereabouts::Listed);
            let live =
                watch.live.iter().filter(|(id, changed)| is_listed(*id) && changed.elapsed() < watch.idle_timeout);
            ids.extend(live.map(|(id, _)| id));
        }
        ids.into_iter().collect()
    }
}

impl Spout for FileSpout {
    fn next_split(&mut self, _waker: &Waker) -> Result<Next, Failure> {
        Ok(match self.next_queued()? {
            Some(split) => Next::Split(split),
            None if self.is_finite() => Next::Ended,
            None => self.poll()?,
        })
    }

    fn cut(&mut self, _txid: u64) -> Result<Cut, Failure> {
        self.settle()?;
        let positions = if self.purpose == Purpose::Replay {
            BTreeMap::new()
        } else {
            self.entries.take_changes(&self.plan.format.disguise)
        };
        Ok(Cut { positions, holding: self.holding() })
    }

    fn observe(&mut self, partition: u64, time: i64) {
        let open = self.current.iter_mut().chain(&mut self.waiting).find(|open| open.task.id == partition);
        open.into_iter().for_each(|open| open.time = open.time.max(Some(time)));
    }

    fn ack(&mut self, _txid: u64) {}

    fn is_finite(&self) -> bool {
        self.watch.is_none()
    }

    fn backlog(&self) -> Backlog {
        let partial =
            self.current.iter().chain(&self.waiting).map(|Current { task, reader, ranges, start_offset, .. }| {
                (ranges.as_ref().map_or(reader.tally.offset(), Ranges::offset) - start_offset).min(task.bytes())
            });
        Backlog { read_bytes: self.read_bytes + partial.sum::<u64>(), total_bytes: Some(self.total_bytes) }
    }
}
