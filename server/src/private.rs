//! Files that only their owner can read.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Puts a new file in place of `path` in one step. It is locked for as long as it stays open.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<File> {
    let draft = path.with_extension("new");
    // A draft that a crash left may have other permissions.
    _ = fs::remove_file(&draft);
    let mut file = File::options().append(true).create_new(true).mode(0o600).open(&draft)?;
    file.lock()?;
    file.write_all(content)?;
    fs::rename(&draft, path)?;
    Ok(file)
}
