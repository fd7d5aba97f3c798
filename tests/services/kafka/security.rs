use super::Broker;
use super::broker::{PASSWORD, USER};
use super::source::totals;
use crate::harness::{Sandbox, until};

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn tls_and_sasl_work_in_both_directions_and_a_refusal_is_final() {
    let broker = Broker::shared();
    let trust = format!(", 'properties.ssl.ca.location' = '{}'", broker.folder.path("certificate.pem").display());
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let untrusting = format!(
            "connector = 'kafka', brokers = '{}', topic = '{mechanism}', 'properties.security.protocol' = 'SASL_SSL',
             'properties.sasl.mechanism' = '{mechanism}', 'properties.sasl.username' = '{USER}',
             'properties.sasl.password' = '${{env:KAFKA_PASSWORD}}'",
            broker.secure_address
        );
        let options = untrusting.clone() + &trust;
        let run = |script: &str, password| {
            let arguments = ["run", "job.sql", "--state", "state", "--format", "csv"];
            let ended = Sandbox::with(&[("job.sql", script)]).tine_with(&[("KAFKA_PASSWORD", password)], &arguments);
            assert!(!ended.stderr.contains(password), "{ended:?}");
            ended
        };
        let write = format!(
            "CREATE TABLE t (n INT); CREATE SINK s FROM t WITH ({options}, primary_key = 'n'); INSERT INTO t VALUES (7); FLUSH;"
        );
        run(&write, PASSWORD).succeeds();
        until("the row is committed", || broker.read(mechanism).len() == 1);
        assert_eq!(run(&totals(&options), PASSWORD).rows(), ["1,7"]);
        run(&totals(&options), "not-the-word").fails(&["Authentication failed"]);
        run(&write, "not-the-word").fails(&["Authentication failed"]);
        run(&totals(&untrusting), PASSWORD).fails(&["certificate verify failed"]);
    }
}
