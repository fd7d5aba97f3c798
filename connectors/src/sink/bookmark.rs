//! For a far side that keeps no marker.

use parking_lot::Mutex;
use tine_state::Txid;

use super::Piece;

/// A row's txid, its piece's number, and its index in that.
pub(crate) type Place = (Txid, u32, usize);

/// The last row that the far side has taken. It outlasts connections, so that a receiver which turns some away for a
/// while is not sent the whole range again each time, and never its end.
#[derive(Default)]
pub(crate) struct Bookmark(Mutex<Option<(String, Place)>>);

impl Bookmark {
    /// How many of the piece's rows have been taken.
    pub fn taken(&self, identity: &str, piece: &Piece) -> usize {
        match self.0.lock().as_ref().filter(|(own, _)| own == identity) {
            Some(&(_, (txid, number, row))) if (txid, number) == (piece.txid, piece.number) => row + 1,
            Some(&(_, place)) if place > (piece.txid, piece.number, 0) => piece.rows.num_rows(),
            _ => 0,
        }
    }

    pub fn set(&self, identity: &str, place: Place) {
        *self.0.lock() = Some((identity.into(), place));
    }
}
