use tine_runtime::Next;

use crate::harness::*;

#[test]
fn a_half_written_line_waits_for_its_end() {
    for (line, cut) in [("blue jay\n", 7), ("blue 새\n", 6)] {
        let folder = Folder::new();
        folder.write("log", [b"red fox\n", &line.as_bytes()[..cut]].concat());
        let mut run = folder.follow("log");
        assert_eq!(run.rows(), ["red fox"]);
        let mut spout = run.open();
        assert_eq!(run.txid(&mut spout).clean(), NOTHING);
        assert_eq!(folder.lines("log").after(&run).read().map(|seen| seen.rows.len() + seen.rejects.len()).unwrap(), 1);
        folder.append("log", &line.as_bytes()[cut..]);
        assert_eq!(run.txid(&mut spout).clean(), [line.trim_end()]);
        assert!(matches!(spout.next_split(&no_waker()).unwrap(), Next::Split(_) | Next::Dry(Some(_))));
    }
}

#[test]
fn truncation_and_rotation_lose_and_repeat_nothing() {
    for (path, restarts) in [("log", false), ("log", true), ("log*", false), ("", true)] {
        let folder = Folder::new();
        folder.write("log", "a\nb\n");
        let mut run = folder.follow(path);
        let mut spout = run.open();
        let mut poll = || if restarts { run.rows() } else { run.txid(&mut spout).clean() };
        assert_eq!(poll(), ["a", "b"]);
        folder.write("log", "c\nd\ne\n");
        assert_eq!(poll(), ["c", "d", "e"]);
        folder.append("log", "f\n");
        folder.rename("log", "log.1");
        folder.write("log", "g\n");
        assert_eq!(poll(), ["f", "g"]);
        folder.append("log.1", "late\n");
        assert_eq!(poll(), ["late"]);
        folder.append("log", "h\n");
        folder.compress("log.1", "log.2.gz");
        folder.compress("log", "log.1.gz");
        assert_eq!(poll(), ["h"]);
        assert_eq!(poll(), NOTHING);
    }
}

#[test]
fn a_rotation_by_copying_is_not_counted_twice_when_caught_halfway() {
    let folder = Folder::new();
    folder.write("log", "a\n");
    let mut run = folder.follow("");
    let mut spout = run.open();
    assert_eq!(run.txid(&mut spout).clean(), ["a"]);
    folder.write("log.1", "a\n");
    assert_eq!(run.txid(&mut spout).clean(), NOTHING);
    folder.write("log", "b\n");
    assert_eq!(run.txid(&mut spout).clean(), ["b"]);
}

#[test]
fn a_file_truncated_in_the_middle_of_a_backlog_is_followed_on() {
    let folder = Folder::new();
    folder.write("log", numbered(0..30_000));
    let mut run = folder.follow("log");
    let mut spout = run.open();
    run.txid_of(spout.as_mut(), 2).unwrap();
    folder.write("log", "new\n");
    assert_eq!(run.txid(&mut spout).clean(), ["new"]);
}

#[test]
fn csv_and_gzip_may_arrive_a_byte_at_a_time() {
    let text = "title\nid,note\n1,\"a\nb\"\n2,c\n";
    for bytes in [text.as_bytes().to_vec(), gzip(text)] {
        let folder = Folder::new();
        folder.write("in", "");
        let mut run = folder.source("in", &[("id", BIGINT), ("note", TEXT)], &[("format", "csv"), ("follow", "true")]);
        let mut spout = run.open();
        let rows = bytes.iter().flat_map(|&byte| {
            folder.append("in", [byte]);
            run.txid(&mut spout).clean()
        });
        assert_eq!(rows.collect::<Vec<_>>(), ["1|a\nb", "2|c"]);
    }
}

#[test]
fn a_followed_file_holds_the_watermark_until_it_goes_quiet() {
    let folder = Folder::new();
    folder.write("a", "1\n");
    folder.write("empty", "");
    for (timeout, holders) in [("1 h", 2), ("0 s", 0)] {
        let mut run = folder.source("", &[("line", TEXT)], &[("follow", "true"), ("idle_timeout", timeout)]);
        run.rows();
        assert_eq!(run.holding.len(), holders);
    }
}
