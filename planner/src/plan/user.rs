use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::Column;

/// A call of a user's function. A plan holds its name and types, and never its code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UserCall {
    pub name: String,
    pub role: Role,
    /// What each argument is called in the tuple that the function sees.
    pub fields: Vec<String>,
    pub outputs: Vec<Column>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// One value for each row. A filter is one that gives a boolean.
    Scalar,
    /// Any number of rows for each row.
    Table,
    /// A table function that a script defines with `LANGUAGE SHELL`.
    Shell,
    Combiner,
    Reducer,
    /// Any number of rows for each group, as a list.
    Aggregator,
}

impl Role {
    pub(crate) fn is_table(self) -> bool {
        matches!(self, Self::Table | Self::Shell)
    }

    pub(crate) fn is_aggregate(self) -> bool {
        matches!(self, Self::Combiner | Self::Reducer | Self::Aggregator)
    }
}

impl UserCall {
    /// The type of the call as an expression.
    pub(crate) fn result(&self) -> DataType {
        let row = match self.outputs.as_slice() {
            [only] => only.data_type.clone(),
            several => {
                DataType::Struct(several.iter().map(|it| Field::new(&it.name, it.data_type.clone(), true)).collect())
            }
        };
        if self.role.is_table() || self.role == Role::Aggregator { DataType::new_list(row, true) } else { row }
    }
}
