//! Made-up rows.

use crate::harness::{Sandbox, example};

fn source(columns: &str, options: &str) -> String {
    format!("CREATE SOURCE s ({columns}) WITH (connector = 'datagen', {options});")
}

#[test]
fn the_example_totals_its_orders() {
    let rows = Sandbox::new().tine(&["run", &example("connectors/datagen.sql"), "--format", "csv"]).rows();
    let orders = rows.iter().map(|row| row.split(',').nth(1).unwrap().parse::<u32>().unwrap());
    assert_eq!((rows.len(), orders.sum()), (5, 1000));
}

#[test]
fn values_keep_to_their_settings() {
    let source = source(
        "id TEXT, n SMALLINT, d DECIMAL(5, 2), f REAL, word TEXT, b BOOLEAN, ts TIMESTAMP, day DATE, t TIME, z TIMESTAMPTZ",
        "'rows-per-second' = 1000000, 'fields.id.kind' = 'sequence', 'fields.id.start' = 1, 'fields.id.end' = 10000,
         'fields.n.min' = '-2', 'fields.n.max' = 2, 'fields.n.null-rate' = '0.5', 'fields.d.min' = '0.5', 'fields.d.max' = 1,
         'fields.f.min' = 3, 'fields.f.max' = 4, 'fields.word.length' = 20, 'fields.word.var-len' = true,
         'fields.ts.start' = '2024-03-01 00:00:00', 'fields.day.start' = '2024-03-01'",
    );
    let facts = "SELECT count(DISTINCT id), max(id::INT), min(n), max(n), round(count(n) / 1000.0)::INT, min(d), max(d),
                        min(f) >= 3 AND max(f) <= 4, min(length(word)), max(length(word)), count(DISTINCT b), max(ts), max(day),
                        count(t), count(z) FROM s;";
    let expected = "10000,10000,-2,2,5,0.50,1.00,true,1,20,2,2024-03-01 00:00:00.009999,2024-03-01,10000,10000";
    assert_eq!(Sandbox::new().run(&format!("{source} {facts}")).rows(), [expected]);
}

#[test]
fn rows_are_the_same_when_resumed_or_replayed_and_differ_by_seed() {
    let script = |rows: u32, seed: u8, views: &[&str]| {
        let view =
            |name| format!("CREATE MATERIALIZED VIEW {name} AS SELECT count(*), sum(n), min(word), max(ts) FROM s;");
        source("n INT, word TEXT, ts TIMESTAMP", &format!("rows = {rows}, seed = {seed}, rate = 1000000"))
            + &views.iter().map(view).collect::<String>()
    };
    let resumed = Sandbox::new();
    resumed.run(&script(5000, 1, &["a"])).succeeds();
    resumed.run(&script(20_000, 1, &["a", "b"])).succeeds();
    assert_eq!(resumed.query("SELECT * FROM a"), resumed.query("SELECT * FROM b"));
    let timeless = |sandbox: &Sandbox| sandbox.query("SELECT * FROM a")[0].rsplit_once(',').unwrap().0.to_owned();
    for seed in [1, 2] {
        let straight = Sandbox::new();
        straight.run(&script(20_000, seed, &["a"])).succeeds();
        assert_eq!(timeless(&straight) == timeless(&resumed), seed == 1);
    }
}

#[test]
fn an_endless_source_goes_on() {
    let script = source("n BIGINT", "rate = 100, 'fields.n.kind' = 'sequence'")
        + "CREATE SINK out FROM s WITH (connector = 'stdout');";
    let sandbox = Sandbox::new();
    let mut tine = sandbox.start(&script, &[]);
    (0..10).for_each(|n| assert_eq!(tine.line(), format!(r#"{{"n":{n}}}"#)));
}

#[test]
fn a_faulty_setting_is_named() {
    for (setting, complaint) in [
        ("'fields.amont.min' = 1", "did you mean 'amount'?"),
        ("'fields.amount.maxx' = 1", "did you mean 'max'?"),
        ("'fields.amount.max' = 40000", "a number that the column can hold"),
        ("'fields.amount.min' = 2, 'fields.amount.max' = 1", "is less than 'min'"),
        ("'fields.amount.length' = 2", "does not apply"),
        ("'rows-per-second' = 0", "above 0"),
    ] {
        Sandbox::new().run(&source("amount SMALLINT", setting)).fails(&[complaint]);
    }
}
