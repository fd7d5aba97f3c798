use std::io::Write;
use std::sync::Arc;

use tine_connectors::Error;
use tine_runtime::{Next, Spout, Waker};

use crate::harness::*;

#[test]
fn a_pipe_delivers_each_line_as_it_comes_and_survives_a_new_spout() {
    let folder = Folder::new();
    assert!(std::process::Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success());
    let (wake, woken) = crossbeam_channel::unbounded();
    let waker: Waker = Arc::new(move || _ = wake.send(()));
    let next_rows = |spout: &mut Box<dyn Spout>| loop {
        let mut seen = Seen::default();
        match spout.next_split(&waker).unwrap() {
            Next::Split(split) => break split.read(&mut seen).map(|()| seen.clean()).ok(),
            Next::Ended => break None,
            _ => woken.recv().unwrap(),
        }
    };
    let mut run = folder.lines("pipe");
    let mut spout = run.open();
    assert!(matches!(spout.next_split(&waker).unwrap(), Next::Dry(None)));
    let mut writer = std::fs::File::create(folder.path("pipe")).unwrap();
    writer.write_all(b"a\n").unwrap();
    assert_eq!(next_rows(&mut spout).unwrap(), ["a"]);
    run.commit(spout.as_mut()).unwrap();
    writer.write_all(b"b").unwrap();
    drop(writer);
    spout = run.open();
    assert_eq!(next_rows(&mut spout).unwrap(), ["b"]);
    assert_eq!(next_rows(&mut spout), None);
    assert!(matches!(run.source.replay(&run.wanted, run.positions), Err(Error::HistoryGone(_))));
    assert_says(folder.follow("pipe").read().unwrap_err(), "leave out follow");
}

#[test]
fn stdin_has_an_empty_history_until_it_is_read() {
    assert_eq!(Run::new(&[("line", TEXT)], &[("connector", "stdin")]).replay().unwrap().clean(), NOTHING);
}
