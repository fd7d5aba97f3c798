use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Moment, Order};

/// What is known of a stream, so that operators on it can keep less state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traits {
    pub append_only: bool,
    /// Columns in which no two rows agree. No columns means that there is at most one row.
    pub unique: Option<Vec<usize>>,
    pub times: Vec<(usize, TimeRole)>,
    /// The sources and tables upstream.
    pub sources: BTreeSet<String>,
    /// The order in which its query listed it.
    pub order: Vec<Order>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TimeRole {
    /// The watermark follows this column, but rows may still be late.
    Event(Mark),
    /// No row changes once the watermark has reached the column's value plus the offset.
    Sealed { mark: Mark, offset_us: i64 },
}

/// Names a watermark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    Source(String),
    /// Processing time for the rows of these sources.
    Clock(Vec<String>),
    Earliest {
        marks: Vec<Mark>,
        skips_idle: bool,
    },
    /// A node of the same plan.
    Local(usize),
}

impl TimeRole {
    pub(crate) fn is_sealed(&self) -> bool {
        matches!(self, Self::Sealed { .. })
    }

    /// The role of a column that holds values of two others.
    pub(crate) fn with(self, other: &Self) -> Option<Self> {
        match (self, other.clone()) {
            (Self::Event(ours), Self::Event(theirs)) => Some(Self::Event(ours.earliest(theirs, true))),
            (Self::Sealed { mark, offset_us }, Self::Sealed { mark: other, offset_us: later }) => {
                Some(Self::Sealed { mark: mark.earliest(other, false), offset_us: offset_us.max(later) })
            }
            _ => None,
        }
    }
}

impl Mark {
    pub(crate) fn earliest(self, other: Self, skips_idle: bool) -> Self {
        if self == other { self } else { Self::Earliest { marks: vec![self, other], skips_idle } }
    }
}

impl Traits {
    pub(crate) fn time(&self, column: usize) -> Option<&TimeRole> {
        self.times.iter().find(|(own, _)| *own == column).map(|(_, role)| role)
    }

    /// The sealed column among the first `columns` that closes soonest.
    pub(crate) fn sealed(&self, columns: usize) -> Option<(Moment, Mark)> {
        let sealed =
            self.times.iter().filter(|(column, _)| *column < columns).filter_map(|(column, role)| match role {
                TimeRole::Sealed { mark, offset_us } => {
                    Some((Moment { column: *column, offset_us: *offset_us }, mark.clone()))
                }
                TimeRole::Event(_) => None,
            });
        sealed.min_by_key(|(moment, _)| moment.offset_us)
    }

    /// The traits of an output whose columns are copies of these, or `None` where they are not.
    pub(crate) fn through(&self, origins: &[Option<usize>]) -> Self {
        let moved = |column: usize| origins.iter().position(|origin| *origin == Some(column));
        let times =
            origins.iter().enumerate().filter_map(|(column, origin)| Some((column, self.time((*origin)?)?.clone())));
        Self {
            append_only: self.append_only,
            unique: self.unique.as_ref().and_then(|key| key.iter().map(|&column| moved(column)).collect()),
            times: times.collect(),
            sources: self.sources.clone(),
            order: self
                .order
                .iter()
                .map_while(|order| Some(Order { column: moved(order.column)?, ..*order }))
                .collect(),
        }
    }

    /// The traits of an operator's output that changes by whole keys, which are its first `keys` columns.
    pub(crate) fn keyed(&self, keys: usize) -> Self {
        let sealed = |(column, role): &&(usize, TimeRole)| *column < keys && role.is_sealed();
        Self {
            times: self.times.iter().filter(sealed).cloned().collect(),
            sources: self.sources.clone(),
            ..Self::default()
        }
    }
}
