use std::io::{Read, Write};

use postgres::Client;

use super::{Bank, refusal, rows, sqlstate};

fn copy_in(client: &mut Client, sql: &str, data: &str) -> Result<u64, postgres::Error> {
    let mut copy = client.copy_in(sql)?;
    // The server may already have refused it.
    _ = copy.write_all(data.as_bytes());
    copy.finish()
}

fn copy_out(client: &mut Client, sql: &str) -> String {
    let mut data = String::new();
    client.copy_out(sql).unwrap().read_to_string(&mut data).unwrap();
    data
}

#[test]
fn the_formats_and_their_options_are_postgresqls() {
    let bank = Bank::open();
    let mut client = bank.client();
    let notes = ["1|a\tb\\\n\"c\",", "2|", "3|NULL"];
    let layouts = [
        ("", "1\ta\\tb\\\\\\n\"c\",\n2\t\n3\t\\N\n"),
        ("(DELIMITER ',', NULL 'nil')", "1,a\\tb\\\\\\n\"c\"\\,\n2,\n3,nil\n"),
        ("WITH CSV HEADER", "id,note\n1,\"a\tb\\\n\"\"c\"\",\"\n2,\"\"\n3,\n"),
        ("(FORMAT csv, DELIMITER E'\\t', ESCAPE '\\', NULL '-')", "1\t\"a\tb\\\\\n\\\"c\\\",\"\n2\t\n3\t-\n"),
    ];
    for (options, data) in layouts {
        client.batch_execute("DELETE FROM notes").unwrap();
        assert_eq!(copy_in(&mut client, &format!("COPY notes FROM STDIN {options}"), data).unwrap(), 3);
        assert_eq!(rows(&mut client, "SELECT * FROM notes ORDER BY id"), notes, "{options}");
        assert_eq!(copy_out(&mut client, &format!("COPY (SELECT * FROM notes ORDER BY id) TO STDOUT {options}")), data);
    }
    copy_in(&mut client, "COPY notes (note, id) FROM STDIN", "\\x41\\102\t1\r\n\\.\n").unwrap();
    copy_in(&mut client, "COPY notes FROM STDIN (FORMAT csv, FORCE_NULL (note))", "2,\"\"").unwrap();
    copy_in(&mut client, "COPY notes FROM STDIN CSV FORCE NOT NULL note", "3,\r\n").unwrap();
    assert_eq!(rows(&mut client, "SELECT * FROM notes ORDER BY id"), ["1|AB", "2|NULL", "3|"]);
    assert_eq!(copy_out(&mut client, "COPY total (accounts) TO STDOUT (FORMAT csv, FORCE_QUOTE *)"), "\"2\"\n");
}

#[test]
fn a_large_copy_is_all_or_nothing() {
    let bank = Bank::open();
    let (mut client, sql) = (bank.client(), "COPY notes FROM STDIN CSV");
    let data: String = (0..30_000).map(|id| format!("{id},\"{id:>50}\n{id:>50}\"\n")).collect();
    for (bad, code, context) in [
        ("x,y\n", "22P02", "COPY notes, line 30001, column id"),
        ("1\n", "22P04", "COPY notes, line 30001"),
        ("1,2,3\n", "22P04", "COPY notes, line 30001"),
        ("1,\"open\n", "22P04", "COPY notes, line 30001"),
    ] {
        let error = refusal(copy_in(&mut client, sql, &format!("{data}{bad}")));
        assert_eq!((error.code().code(), error.where_()), (code, Some(context)), "{bad}");
    }
    client.copy_in(sql).unwrap().write_all(data.as_bytes()).unwrap();
    assert_eq!(rows(&mut client, "SELECT count(*) FROM notes"), ["0"]);
    let mut copy = client.copy_in(sql).unwrap();
    data.as_bytes().chunks(4999).for_each(|chunk| copy.write_all(chunk).unwrap());
    assert_eq!(copy.finish().unwrap(), 30_000);
    assert_eq!(rows(&mut client, "SELECT count(*) FROM notes WHERE length(note) = 101"), ["30000"]);
}

#[test]
fn what_cannot_be_copied_is_refused() {
    let bank = Bank::open();
    let mut client = bank.client();
    for (sql, code) in [
        ("COPY absent FROM STDIN", "42P01"),
        ("COPY total FROM STDIN", "42809"),
        ("COPY notes (absent) FROM STDIN", "42703"),
        ("COPY notes FROM 'notes.txt'", "42601"),
        ("COPY notes TO STDOUT (FORMAT xml)", "22023"),
    ] {
        assert_eq!(sqlstate(client.batch_execute(sql)), code, "{sql}");
    }
    assert_eq!(sqlstate(copy_in(&mut client, "COPY notes FROM STDIN (HEADER match)", "note\tid\n")), "22P04");
}
