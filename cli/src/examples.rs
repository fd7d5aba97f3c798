//! `tine examples`: the repository's scripts and their data, for those who have only the binary.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tine_server::control::Message;

use crate::Result;
use crate::console::Console;

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../examples/", $name)))),*]
    };
}

/// All but the programs in Rust, which only a checkout can build.
const FILES: &[(&str, &str)] = embed![
    "alerts.sql",
    "cluster.sh",
    "connectors/datagen.sql",
    "connectors/files.sql",
    "connectors/kafka.sql",
    "connectors/postgres.sql",
    "connectors/rabbitmq.sql",
    "connectors/redis.sql",
    "connectors/stdout.sql",
    "connectors/webhook.sql",
    "connectors/weblog.sql",
    "data/access.log",
    "data/documents/bees.txt",
    "data/documents/bread.txt",
    "data/documents/harbour.txt",
    "data/documents/moon.txt",
    "data/documents/train.txt",
    "data/follows.csv",
    "data/posts.jsonl",
    "data/sentences.txt",
    "data/shares.csv",
    "data/temperatures.csv",
    "multilang/function.sql",
    "multilang/split_sentence.py",
    "pageviews.sql",
    "reach.tine",
    "tfidf.sql",
    "tfidf.tine",
    "topwords.sql",
    "wordcount.sql",
    "wordcount.tine",
];

/// The scripts name their data from the working directory, so the files go into `folder/examples`, as in a checkout.
pub fn write(folder: &Path, console: &Console) -> Result {
    let examples = folder.join("examples");
    for (name, text) in FILES {
        let path = examples.join(name);
        let is_as_shipped =
            write_if_missing(&path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        if !is_as_shipped {
            console.show(Message::Warning(format!("kept {}, which differs from the shipped file", path.display())));
        }
    }
    let folder = folder.to_string_lossy();
    let folder = shlex::try_quote(&folder)?;
    console.print(|out| {
        writeln!(out, "The examples are in {}. Try:\n", examples.display())?;
        writeln!(out, "  cd {folder}")?;
        writeln!(out, "  tine run examples/wordcount.sql --state wc")?;
        writeln!(out, "  tine call words 'cat dog the man' --state wc")
    });
    Ok(())
}

/// Gives whether the file now holds `text`.
fn write_if_missing(path: &Path, text: &str) -> io::Result<bool> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mode = if text.starts_with("#!") { 0o777 } else { 0o666 };
    match File::options().write(true).create_new(true).mode(mode).open(path) {
        // A file cut short by a full disk would later be kept as the user's own.
        Ok(mut file) => file.write_all(text.as_bytes()).map(|()| true).inspect_err(|_| _ = fs::remove_file(path)),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(fs::read(path)? == text.as_bytes()),
        Err(error) => Err(error),
    }
}
