use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error(
        "the disk is full, so Tine cannot {action}; all committed state is intact, and it resumes once there is room"
    )]
    Full { action: String },
    #[error("the state folder {0} is locked: another tine process is using it")]
    Locked(String),
    #[error("the state folder is damaged: {0}; restore it from a backup, or use an empty folder")]
    Damaged(String),
    #[error(
        "the state is in format {0}, and this tine reads up to format {current}; upgrade tine",
        current = crate::FORMAT_VERSION
    )]
    NewerFormat(u32),
    #[error("the backup {0}")]
    BadBackup(String),
    #[error("the state store stopped after an earlier failure: {0}")]
    Stopped(String),
}

impl Error {
    /// `action` completes the sentence "cannot …".
    pub fn io(action: String, source: io::Error) -> Self {
        match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full { action },
            _ => Self::Io { action, source },
        }
    }

    pub(crate) fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }
}

/// Names the action that an I/O error interrupted.
pub(crate) trait During<T> {
    fn during(self, action: impl FnOnce() -> String) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|source| Error::io(action(), source))
    }
}
