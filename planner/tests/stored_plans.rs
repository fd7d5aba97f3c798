//! A stored plan names its view's state, so it must come back the same, and change only when it has to.

use tine_planner::{Catalog, Definition, Parameters, Planner, parse};

fn view(query: &str) -> Definition {
    let script = format!("CREATE TABLE t (k INT, v DOUBLE); CREATE MATERIALIZED VIEW x AS {query}");
    let statements = parse("test.sql", &script, &Parameters::new()).unwrap();
    let mut catalog = Catalog::default();
    catalog.insert(Planner::new(&catalog, &statements[0]).define().unwrap());
    Planner::new(&catalog, &statements[1]).define().unwrap()
}

#[test]
fn a_plan_survives_being_stored_with_its_names() {
    let original = view("SELECT k % 2 AS odd, sum(v * 1.5) AS total FROM t WHERE k IN (1, 2, 3, 4) GROUP BY 1");
    let stored: Definition = serde_json::from_str(&serde_json::to_string(&original).unwrap()).unwrap();
    let lines = |view: &Definition| view.relation().unwrap().plan.describe(|_| vec!["k".into(), "v".into()]);
    assert_eq!(stored, original);
    assert_eq!(lines(&stored), lines(&original));
}

#[test]
fn renaming_within_a_query_keeps_its_plan() {
    let original = view("SELECT max(n) AS most FROM (SELECT count(*) AS n FROM t GROUP BY k)").body;
    assert_eq!(view("SELECT max(size) AS most FROM (SELECT count(*) AS size FROM t u GROUP BY u.k)").body, original);
    assert_ne!(view("SELECT max(n) AS most FROM (SELECT count(v) AS n FROM t GROUP BY k)").body, original);
}
