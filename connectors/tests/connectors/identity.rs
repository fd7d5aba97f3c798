//! Which files count as read, from one run to the next.

use crate::harness::*;

/// What a second run reads once a file has been overwritten.
fn after_overwriting(before: &str, after: &str) -> Result<Vec<String>, tine_runtime::Failure> {
    let folder = Folder::new();
    folder.write("file", before);
    let mut run = folder.lines("file");
    run.rows();
    folder.write("file", after);
    run.read().map(Seen::clean)
}

#[test]
fn renamed_moved_or_compressed_files_are_not_counted_again() {
    for text in ["a\n".to_owned(), numbered(0..30), numbered(0..30_000)] {
        let folder = Folder::new();
        folder.write("one/x", &text);
        let mut run = folder.lines("one");
        assert_eq!(run.rows().len(), text.lines().count());
        assert_eq!(run.rows(), NOTHING);
        folder.rename("one/x", "one/y");
        folder.append("one/y", "more\n");
        assert_eq!(run.rows(), ["more"]);
        folder.append("one/y", "yet more\n");
        folder.compress("one/y", "two/z.gz");
        assert_eq!(folder.lines("two/z.gz").after(&run).rows(), ["yet more"]);
    }
}

#[test]
fn identical_files_side_by_side_are_two_inputs() {
    let folder = Folder::new();
    folder.write("b", "same\n");
    let mut run = folder.lines("b");
    assert_eq!(run.rows(), ["same"]);
    folder.write("a", "same\n");
    assert_eq!(folder.lines("a").after(&run).rows(), ["same"]);
    folder.write("c", "same\n");
    let mut run = folder.lines("").after(&run);
    assert_eq!(run.rows(), ["same", "same"]);
    assert_eq!(run.rows(), NOTHING);
}

#[test]
fn another_path_does_not_read_on_in_the_old_file() {
    let folder = Folder::new();
    folder.write("a", "1\n");
    folder.write("b", "2\n");
    let mut run = folder.lines("a");
    run.rows();
    folder.append("a", "3\n");
    let mut other = folder.lines("b").after(&run);
    assert_eq!(other.rows(), ["2"]);
    assert_eq!(other.replay().unwrap().clean(), ["1", "2"]);
    assert_eq!(run.after(&other).rows(), ["3"]);
}

#[test]
fn wholly_new_content_is_new_input() {
    assert_eq!(after_overwriting("a\nb\n", "c\n").unwrap(), ["c"]);
    assert_eq!(after_overwriting("a\nb\n", "").unwrap(), NOTHING);
    let with_banner = |numbers| format!("started\nlistening\n{}", numbered(numbers));
    assert_eq!(after_overwriting(&with_banner(0..50), &with_banner(50..100)).unwrap().len(), 52);
}

#[test]
fn an_edit_of_the_consumed_part_names_reset() {
    let (small, large, one_line) = (numbered(0..100), numbered(0..30_000), numbered(0..200).replace('\n', " "));
    let edits = [
        ("a\nb\n", "a\nx\n".to_owned()),
        ("a\nb\n", "x\nb\nc\n".to_owned()),
        ("a\nb\nc\nd\n", "a\n".to_owned()),
        (&small, small.replace("50 ", "5x ")),
        (&small, numbered(1..101)),
        (&large, large.replace("\n9000 ", "\n9xxx ")),
        (&large, large.replace("\n20000 ", "\n")),
        (&large, large.replace("29999", "2xxxx")),
        (&one_line, format!("x{one_line}")),
    ];
    for (before, after) in edits {
        assert_says(after_overwriting(before, &after).unwrap_err(), "--reset");
    }
}

#[test]
fn a_shared_header_does_not_make_two_csv_files_one() {
    let folder = Folder::new();
    folder.write("day.csv", "id,name\n");
    let mut run = folder.source("day.csv", &[("id", BIGINT)], &[]);
    assert_eq!(run.rows(), NOTHING);
    folder.write("day.csv", "id,name\n1,a\n");
    assert_eq!(run.rows(), ["1"]);
    folder.write("day.csv", "id,name\n2,b\n3,c\n");
    assert_eq!(run.rows(), ["2", "3"]);
    folder.write("day.csv", "id,name\n2,b\n4,c\n");
    assert_says(run.read().unwrap_err(), "--reset");
}

#[test]
fn an_unterminated_last_line_is_never_two_records() {
    let folder = Folder::new();
    folder.write("log", "red fox\nblue ja");
    let mut run = folder.lines("log");
    assert_eq!(run.rows(), ["red fox", "blue ja"]);
    folder.append("log", "y\nowl");
    let seen = run.read().unwrap();
    assert_eq!((seen.rejected_lines(), &*seen.rejects[0].raw), (vec![2], "y"));
    assert_eq!(seen.rows, ["owl"]);
    folder.append("log", "\r\nelk\n");
    assert_eq!(run.rows(), ["elk"]);
    assert_eq!(run.replay().unwrap().rows, ["red fox", "blue ja", "owl", "elk"]);
}
