//! The sink that prints each change.

use std::io::Write;
use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use tine_state::Txid;

use crate::service::Service;
use crate::sink::Outlet;
use crate::{Fault, Marker, Pieces, Publisher};

pub(crate) const SERVICE: Service =
    Service { names: &["stdout", "print"], options: &[], inlet: None, outlet: Some(|_, _| Ok(Arc::new(Stdout))) };

struct Stdout;

impl Outlet for Stdout {
    fn connect(&self, _: &str) -> Result<Box<dyn Publisher>, Fault> {
        Ok(Box::new(Self))
    }
}

impl Publisher for Stdout {
    fn marker(&mut self) -> Result<Marker, Fault> {
        Ok(Marker::NotKept)
    }

    fn publish(&mut self, _: Marker, _: Txid, pieces: Pieces) -> Result<(), Fault> {
        for piece in pieces {
            let (piece, mut text) = (piece?, String::new());
            for row in 0..piece.rows.num_rows() {
                let values = piece.rows.columns().iter().map(|column| array_value_to_string(column, row));
                let values = values.collect::<Result<Vec<_>, _>>().map_err(Fault::fatal)?;
                text += &format!("{} {}\n", if piece.is_retraction { '-' } else { '+' }, values.join(","));
            }
            std::io::stdout().write_all(text.as_bytes()).map_err(Fault::fatal)?;
        }
        Ok(())
    }
}
