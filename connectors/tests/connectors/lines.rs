use crate::harness::*;

#[test]
fn text_drops_the_bom_and_crlf_and_keeps_empty_lines() {
    let rows = decode(&[("line", TEXT)], &[], "\u{feff}one\r\n\r\n 새 \nlast").unwrap().clean();
    assert_eq!(rows, ["one", "", " 새 ", "last"]);
}

#[test]
fn other_encodings_and_line_ends_are_named_not_guessed() {
    let read = |options: Pairs, bytes: &[u8]| decode(&[("line", TEXT)], options, bytes);
    assert_says(&read(&[], b"caf\xe9\n").unwrap().rejects[0].reason, "encoding =");
    assert_eq!(read(&[("encoding", "latin-1")], b"caf\xe9\n").unwrap().clean(), ["café"]);
    assert_eq!(read(&[], b"\xff\xfea\0\n\0\xe9\0").unwrap().clean(), ["a", "é"]);
    assert_says(read(&[], b"a\rb\r").unwrap_err(), "line_ending = 'cr'");
    assert_eq!(read(&[("line_ending", "cr")], b"a\rb\r").unwrap().clean(), ["a", "b"]);
}

#[test]
fn an_overlong_record_is_rejected_alone() {
    let seen = decode(&[("line", TEXT)], &[], format!("a\n{}\nb\n", "x".repeat(66 << 20))).unwrap();
    assert_eq!(seen.rows, ["a", "b"]);
    assert_eq!(seen.rejected_lines(), [2]);
    assert_says(&seen.rejects[0].reason, "64 MiB");
}

#[test]
fn regex_groups_fill_columns_by_name_or_position() {
    let columns = [("size", BIGINT), ("path", TEXT)];
    let named: Pairs = &[("pattern", r"^(GET|PUT) (?<Path>\S+) (?<size>\S+)$"), ("null_literal", "-")];
    let seen = decode(&columns, named, "GET /a 10\nGET /cut\n\nPUT /b -\n").unwrap();
    assert_eq!(seen.rows, ["10|/a", "NULL|/b"]);
    assert_eq!(seen.rejected_lines(), [2]);
    assert_eq!(decode(&columns, &[("pattern", r"(\d+)(?: (.+))?")], "1 x\n2\n").unwrap().clean(), ["1|x", "2|NULL"]);
}
