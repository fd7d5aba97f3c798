/// Why a topology cannot be built, started, found or stopped.
#[derive(Debug, thiserror::Error)]
pub enum TopologyError {
    /// A component, or the way it is wired, is wrong.
    #[error("component {component:?}: {problem}")]
    Component {
        /// Its id.
        component: String,
        /// What is wrong.
        problem: String,
    },
    /// The topology as a whole, or its configuration, is wrong.
    #[error("{0}")]
    Invalid(String),
    /// A spout could not be opened, or a bolt prepared.
    #[error(transparent)]
    Start(#[from] crate::Error),
    /// The name is taken.
    #[error("a topology named {0:?} is already running")]
    AlreadyAlive(String),
    /// The name is unknown.
    #[error("no topology named {0:?} is running")]
    NotAlive(String),
    /// The topology was killed, but these tasks have not returned from a call. Each ends when it does.
    #[error("these tasks are still busy: {}", .0.join(", "))]
    Stuck(Vec<String>),
}
