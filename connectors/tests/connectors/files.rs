use std::sync::Mutex;

use tine_connectors::Error;
use tine_runtime::Next;

use crate::harness::*;

#[test]
fn folders_and_globs_are_read_in_order_of_name() {
    let folder = Folder::new();
    for name in ["b.txt", "a/z.txt", "a/deep/y.log", ".hidden.txt", ".git/x.txt"] {
        folder.write(name, "x\n");
    }
    std::os::unix::fs::symlink(folder.path(""), folder.path("a/loop")).unwrap();
    let names = |path| folder.source(path, &[("@file_name", TEXT)], &[("format", "text")]).rows();
    assert_eq!(names(""), ["a/deep/y.log", "a/z.txt", "b.txt"]);
    assert_eq!(names("*"), ["b.txt"]);
    assert_eq!(names("**/*.txt"), ["a/z.txt", "b.txt"]);
    assert_eq!(names("a/d*/?.log"), ["deep/y.log"]);
    assert_eq!(names("a/z.txt"), ["z.txt"]);
}

#[test]
fn missing_input_is_an_error_unless_it_is_awaited() {
    let folder = Folder::new();
    assert_says(folder.lines("gone.txt").read().unwrap_err(), "gone.txt: No such file");
    assert_says(folder.follow("gone.txt").read().unwrap_err(), "gone.txt: No such file");
    assert_says(folder.lines("*.txt").read().unwrap_err(), "no file matches");
    assert_says(folder.lines("").read().unwrap_err(), "has no files");
    assert_eq!(folder.follow("*.txt").rows(), NOTHING);
}

#[test]
fn compressed_files_are_unpacked_and_broken_ones_are_named() {
    let folder = Folder::new();
    folder.write("a", [gzip("one\n"), gzip(numbered(0..20_000))].concat());
    folder.write("b.zst", zstd::encode_all(&b"last"[..], 1).unwrap());
    let rows = folder.lines("").rows();
    assert_eq!((rows.len(), &*rows[0], &*rows[20_001]), (20_002, "one", "last"));
    for length in [12, 500] {
        folder.write("cut.gz", &gzip(numbered(0..20_000))[..length]);
        assert_says(folder.lines("cut.gz").read().unwrap_err(), "cannot read");
    }
}

#[test]
fn small_files_share_batches_and_a_rerun_changes_only_what_is_new() {
    let folder = Folder::new();
    (0..100).for_each(|number| folder.write(&format!("{number:03}"), format!("{number}\n")));
    let mut run = folder.source("", &[("n", BIGINT), ("@partition", BIGINT)], &[("format", "text")]);
    let mut spout = run.open();
    let seen = run.txid(&mut spout);
    assert_eq!((seen.batches.len(), &*seen.rows[42], run.changes), (1, "42|42", 100));
    run.txid(&mut spout);
    assert_eq!(run.changes, 0);
    folder.append("007", "8\n");
    folder.write("000a", "9\n");
    assert_eq!(run.rows(), ["8|7", "9|100"]);
}

#[test]
fn workers_share_a_large_file_and_agree_on_lines_and_order() {
    let folder = Folder::new();
    folder.write("big", format!("{}{}\n{}", numbered(1..20_000), "x".repeat(2 << 20), numbered(20_001..40_000)));
    let mut run =
        folder.source("big", &[("@sequence", BIGINT), ("n", BIGINT), ("@line_number", BIGINT)], &[("format", "text")]);
    let spout = Mutex::new(run.open());
    let next = || spout.lock().unwrap().next_split(&no_waker()).unwrap();
    let work = || {
        let mut seen = Seen::default();
        while let Next::Split(split) = next() {
            split.read(&mut seen).unwrap();
        }
        seen
    };
    let seen = std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(work)).map(|worker| worker.join().unwrap()));
    let numbers = |row: &String| row.split('|').map(|value| value.parse().unwrap()).collect::<Vec<u64>>();
    let mut rows: Vec<_> = seen.iter().flat_map(|seen| &seen.rows).map(numbers).collect();
    rows.sort();
    assert!(rows.iter().map(|row| (row[1], row[2])).eq((1..40_000).filter(|&n| n != 20_000).map(|n| (n, n))));
    assert_eq!(seen.iter().flat_map(Seen::rejected_lines).collect::<Vec<_>>(), [20_000]);
    run.commit(spout.into_inner().unwrap().as_mut()).unwrap();
    folder.append("big", "7\n");
    assert_eq!(run.rows(), ["0|7|40000"]);
}

#[test]
fn a_restart_after_any_txid_loses_and_repeats_nothing() {
    let (folder, text) = (Folder::new(), numbered(0..30_000));
    folder.write("a", &text);
    folder.write("b", "small\n");
    let mut run = folder.lines("");
    let mut rows = run.txid_of(run.open().as_mut(), 2).unwrap().clean();
    assert_eq!(run.holding, [0, 1]);
    assert_eq!(run.replay().unwrap().clean(), rows);
    while !run.holding.is_empty() {
        rows.extend(run.txid_of(run.open().as_mut(), 2).unwrap().clean());
    }
    assert!(rows.iter().eq(text.lines().chain(["small"])));
}

#[test]
fn a_dropped_split_fails_those_after_it_instead_of_blocking_them() {
    let folder = Folder::new();
    folder.write("big", numbered(0..30_000));
    let mut spout = folder.lines("big").open();
    let [_, dropped, last] = [(); 3].map(|()| match spout.next_split(&no_waker()).unwrap() {
        Next::Split(split) => split,
        _ => panic!("the file has more splits than this"),
    });
    drop(dropped);
    assert!(last.read(&mut Seen::default()).is_err());
    assert!(spout.cut(1).is_err());
}

#[test]
fn replay_gives_exactly_what_was_consumed() {
    let folder = Folder::new();
    folder.write("log", "a\nhalf");
    let mut run = folder.source("", &[("line", TEXT), ("@file_name", TEXT), ("@line_number", BIGINT)], &[]);
    assert_eq!(run.replay().unwrap().clean(), NOTHING);
    let mut rows = run.rows();
    folder.append("log", "way\nb\n");
    folder.compress("log", "log.1.gz");
    rows.extend(run.read().unwrap().rows);
    assert_eq!(rows, ["a|log|1", "half|log|2", "b|log|3"]);
    folder.append("log.1.gz", gzip("unread\n"));
    folder.write("unread", "unread\n");
    assert_eq!(run.replay().unwrap().rows, rows);
    folder.remove("log.1.gz");
    let Err(Error::HistoryGone(reason)) = run.source.replay(&run.wanted, run.positions) else { panic!("it is gone") };
    assert_says(reason, "log.1.gz");
}
