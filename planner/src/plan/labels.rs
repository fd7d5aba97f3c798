use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// What the script called some of a node's columns, for EXPLAIN.
///
/// All labels are equal, so that renaming neither keeps two nodes apart nor costs a view its state.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
pub struct Labels(pub(crate) BTreeMap<usize, String>);

impl PartialEq for Labels {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Labels {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
