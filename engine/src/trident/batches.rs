//! The steps that work within one batch or one window.

use std::time::Duration;

use tine_planner::Error;

use super::text::{Site, owned, quoted};
use super::{Aggregation, Stream};

/// The length of a window, or how far it slides.
#[derive(Clone, Copy, Debug)]
pub enum Window {
    /// This many tuples.
    Count(u64),
    /// By the field that has a watermark, or else by the clock.
    Duration(Duration),
}

/// Which tuples without a match a join keeps.
#[derive(Clone, Copy, Debug)]
pub enum JoinType {
    /// None.
    Inner,
    /// Those of the stream that `join` is called on. Trident's `[INNER, OUTER]`.
    Left,
    /// Those of the other. Trident's `[OUTER, INNER]`.
    Right,
    /// All. Trident's `OUTER`.
    Full,
}

pub(super) fn interval(length: Duration) -> String {
    format!("INTERVAL '{} microseconds'", length.as_micros())
}

/// Several aggregators over the same tuples.
#[must_use = "end it with chain_end or persistent_chain_end"]
pub struct ChainedAgg {
    pub(super) stream: Stream,
    pub(super) items: Vec<String>,
    pub(super) outputs: Vec<String>,
}

impl ChainedAgg {
    /// Adds one. Its `outputs` come after those of the ones before.
    #[track_caller]
    pub fn aggregate<'a>(
        mut self,
        inputs: impl IntoIterator<Item = &'a str>,
        aggregator: impl Into<Aggregation>,
        outputs: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let (site, outputs) = (Site::of("aggregate"), owned(outputs));
        self.items.push(self.stream.apply(site, aggregator.into().0, &self.stream.known(site, inputs), &outputs));
        self.outputs.extend(outputs);
        self
    }

    /// Aggregates each batch or window, by group after `group_by`.
    #[track_caller]
    pub fn chain_end(self) -> Stream {
        let (text, fields) = (format!("aggregate({})", self.items.join(", ")), self.stream.groups.clone());
        let next = self.stream.step(Site::of("aggregate"), text, [fields, self.outputs].concat());
        Stream::ungrouped(next)
    }
}

impl Stream {
    pub(super) fn ungrouped(mut self) -> Self {
        (self.groups, self.window) = Default::default();
        self
    }

    /// Aggregates each batch or window, and remembers nothing. Gives the keys of any `group_by`, then `outputs`.
    #[track_caller]
    pub fn aggregate<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a str>,
        aggregator: impl Into<Aggregation>,
        outputs: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        self.chained_agg().aggregate(inputs, aggregator, outputs).chain_end()
    }

    /// The same as [`aggregate`](Self::aggregate): no result depends on how a batch is shared among workers.
    #[track_caller]
    pub fn partition_aggregate<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a str>,
        aggregator: impl Into<Aggregation>,
        outputs: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        self.aggregate(inputs, aggregator, outputs)
    }

    /// Starts a list of aggregators.
    pub fn chained_agg(&self) -> ChainedAgg {
        ChainedAgg { stream: self.clone(), items: Vec::new(), outputs: Vec::new() }
    }

    /// The tuples of this stream and the others, field by field in order, under this one's names.
    #[track_caller]
    pub fn merge<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Self {
        let site = Site::of("merge");
        let name = |other: &Self| {
            let (ours, theirs) = (self.fields.len(), other.fields.len());
            if ours != theirs {
                self.check::<()>(site, Err(Error::new(format!("one stream has {ours} fields, and another {theirs}"))));
            }
            quoted(&other.relation(site, self))
        };
        self.plain_step(site, format!("merge({})", others.into_iter().map(name).collect::<Vec<_>>().join(", ")))
    }

    /// Joins within each batch, where `keys` equal `other_keys`. Gives `keys`, then each side's other fields.
    #[track_caller]
    pub fn join<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a str>,
        other: &Self,
        other_keys: impl IntoIterator<Item = &'a str>,
        kind: JoinType,
    ) -> Self {
        let site = Site::of("join");
        let (ours, theirs) = (self.known(site, keys), other.known(site, other_keys));
        if ours.is_empty() || ours.len() != theirs.len() {
            self.check::<()>(site, Err(Error::new("both sides need the same number of keys, and at least one")));
        }
        let fields = [ours.clone(), without(&self.fields, &ours), without(&other.fields, &theirs)].concat();
        let (name, kind) = (quoted(&other.relation(site, self)), format!("{kind:?}").to_uppercase());
        self.step(site, format!("join({name}, {}, {kind})", pairs(&ours, &theirs)), fields)
    }

    /// Has the next aggregate work on windows that do not overlap.
    #[track_caller]
    pub fn tumbling_window(&self, length: Window) -> Self {
        self.windowed(Site::of("tumbling_window"), "tumblingWindow", &[length])
    }

    /// Has the next aggregate work on windows of `length`, one for each `slide`.
    #[track_caller]
    pub fn sliding_window(&self, length: Window, slide: Window) -> Self {
        let site = Site::of("sliding_window");
        if std::mem::discriminant(&length) != std::mem::discriminant(&slide) {
            self.check::<()>(site, Err(Error::new("the length and the slide must both be counts, or both durations")));
        }
        self.windowed(site, "slidingWindow", &[length, slide])
    }

    fn windowed(&self, site: Site, step: &str, lengths: &[Window]) -> Self {
        let text = |length: &Window| match length {
            Window::Count(count) => count.to_string(),
            Window::Duration(length) => interval(*length),
        };
        let by_time = matches!(lengths[0], Window::Duration(_));
        let window = owned(by_time.then_some("window_start").into_iter().chain(["window_end"]));
        let text = format!("{step}({})", lengths.iter().map(text).collect::<Vec<_>>().join(", "));
        let mut next = self.step(site, text, [self.fields.clone(), window.clone()].concat());
        next.window = window;
        next
    }
}

pub(super) fn without(fields: &[String], keys: &[String]) -> Vec<String> {
    fields.iter().filter(|field| !keys.contains(field)).cloned().collect()
}

/// `a AS x, b AS y`
pub(super) fn pairs(firsts: &[String], seconds: &[String]) -> String {
    let pair = |(first, second): (&String, &String)| format!("{} AS {}", quoted(first), quoted(second));
    firsts.iter().zip(seconds).map(pair).collect::<Vec<_>>().join(", ")
}
