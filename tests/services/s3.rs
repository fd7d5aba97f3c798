//! File sources and sinks on SeaweedFS.

use std::io::Write;
use std::process::Command;

use flate2::write::GzEncoder;

use crate::chaos::Chaos;
use crate::daemon::{Daemon, free_port};
use crate::harness::{Ended, Process, Sandbox, until};

const SECRET: &str = "the-secret-key";

/// A server with the bucket `data`, and a place to run Tine.
pub struct S3 {
    pub server: Daemon,
    endpoint: String,
    sandbox: Sandbox,
}

/// The body, if the request succeeds.
fn request(url: &str, more: &[&str]) -> Option<String> {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail", "--max-time", "20", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
    curl.args(["--user", &format!("tester:{SECRET}"), "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", url]);
    let output = curl.args(more).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

impl S3 {
    pub fn start() -> Self {
        let identity = serde_json::json!({"identities": [
            {"name": "tester", "credentials": [{"accessKey": "tester", "secretKey": SECRET}], "actions": ["Admin"]}
        ]});
        let (sandbox, port) = (Sandbox::with(&[("weed/s3.json", &identity.to_string())]), free_port());
        let mut weed = Command::new(std::env::var("TINE_TEST_WEED").unwrap());
        weed.current_dir(sandbox.path("weed")).args(["server", "-dir=.", "-ip=127.0.0.1", "-master.peers=none"]);
        weed.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", &format!("-s3.port={port}")]);
        weed.args(["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=50"]);
        weed.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        let parts =
            ["master", "volume", "filer"].into_iter().flat_map(|it| [format!("{it}.port"), format!("{it}.port.grpc")]);
        weed.args(parts.chain(["s3.port.grpc".into()]).map(|option| format!("-{option}={}", free_port())));
        let endpoint = format!("http://127.0.0.1:{port}");
        let bucket = format!("{endpoint}/data");
        let server = Daemon::start(weed, sandbox.path("weed.log"), move || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok() && {
                request(&bucket, &["-X", "PUT"]);
                request(&format!("{bucket}/probe"), &["-X", "PUT", "--data", "up"]).is_some()
            }
        });
        Self { server, endpoint, sandbox }
    }

    /// Those with which Tine reaches it.
    pub fn variables(&self) -> [(String, String); 3] {
        [("AWS_ENDPOINT_URL", &*self.endpoint), ("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", SECRET)]
            .map(|(name, value)| (name.into(), value.into()))
    }

    pub fn request(&self, key: &str, more: &[&str]) -> String {
        request(&format!("{}/data/{key}", self.endpoint), more).unwrap_or_else(|| panic!("{key} {more:?} failed"))
    }

    fn put(&self, key: &str, content: impl AsRef<[u8]>) {
        self.sandbox.write("upload", content);
        self.request(key, &["--upload-file", self.sandbox.path("upload").to_str().unwrap()]);
    }

    fn start_with(&self, secret: &str, script: &str, more: &[&str]) -> Process {
        self.sandbox.write("job.sql", script);
        let mut tine = self.sandbox.command(&[&["run", "job.sql", "--format", "csv"], more].concat());
        tine.env_clear().envs(self.variables()).env("XDG_STATE_HOME", self.sandbox.path("home"));
        tine.env("AWS_SECRET_ACCESS_KEY", secret);
        Process::start(tine)
    }

    fn run(&self, script: &str) -> Ended {
        self.start_with(SECRET, script, &["--state", "state"]).finish()
    }

    /// How many values of `n` there are, how many differ, and their sum.
    fn tally(&self, options: &str) -> Ended {
        let script = format!(
            "CREATE SOURCE s (n BIGINT) WITH (connector = 'file', {options});
             SELECT count(*), count(DISTINCT n), sum(n) FROM s;"
        );
        self.start_with(SECRET, &script, &[]).finish()
    }
}

fn csv(numbers: std::ops::Range<usize>, padding: usize) -> String {
    let padding = "x".repeat(padding);
    numbers.fold("padding;N\n".to_owned(), |text, n| text + &format!("\"{padding}\n\";{n}\n"))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[test]
#[ignore = "needs SeaweedFS; run tests/services/run"]
fn objects_are_read_once_and_mistakes_are_explained() {
    let s3 = S3::start();
    s3.put("in/a.csv", csv(0..10, 1));
    s3.put("in/deep/b%20c.csv.gz", gzip(&csv(10..20, 1)));
    s3.put("in/.hidden.csv", csv(0..1, 1));
    s3.put("inner.csv", csv(0..1, 1));
    assert_eq!(s3.tally("path = 's3://data/in/', format = 'csv'").rows(), ["20,20,190"]);
    assert_eq!(s3.tally("path = 's3://data/in/*.csv'").rows(), ["10,10,45"]);
    assert_eq!(s3.tally("path = 's3://data/in/deep/b c.csv.gz'").rows(), ["10,10,145"]);
    let inferred = "CREATE SOURCE s WITH (connector = 'file', path = 's3://data/in/**/*.gz', format = 'csv'); SELECT sum(n) FROM s";
    assert_eq!(s3.start_with(SECRET, inferred, &[]).finish().rows(), ["145"]);
    s3.tally("path = 's3://data/none.csv'").fails(&["no file matches s3://data/none.csv"]);
    s3.tally("path = 's3://dada/in.csv'").fails(&["NoSuchBucket"]);
    s3.tally("path = 's3://data/in/a.csv', credentials = 'anonymous'").fails(&["403"]);

    let script = "CREATE SOURCE s (n BIGINT, file TEXT METADATA FROM 'file_name')
                    WITH (connector = 'file', path = 's3://data/in', format = 'csv');
                  CREATE MATERIALIZED VIEW files AS SELECT file, count(*) AS n FROM s GROUP BY file;";
    s3.start_with("", script, &[]).finish().fails(&["no credentials", "AWS_ACCESS_KEY_ID"]);
    let refused = s3.start_with("a-wrong-key", script, &[]).finish();
    refused.fails(&["SignatureDoesNotMatch"]);
    assert!(!refused.stderr.contains("a-wrong-key"));
    s3.run(script).succeeds();
    s3.put("in/renamed.csv", csv(0..10, 1));
    s3.request("in/a.csv", &["-X", "DELETE"]);
    s3.put("in/new.csv", csv(20..21, 1));
    let script = format!("{script} CREATE MATERIALIZED VIEW added AS SELECT count(*) AS n FROM s;");
    s3.run(&script).succeeds();
    assert_eq!(s3.sandbox.query("SELECT * FROM files ORDER BY 1"), ["a.csv,10", "deep/b c.csv.gz,10", "new.csv,1"]);
    assert_eq!(s3.sandbox.query("SELECT * FROM added"), ["21"]);
    s3.put("in/new.csv", csv(20..22, 1));
    s3.run(&script).fails(&["s3://data/in/new.csv has changed", "--reset"]);
}

/// Large CSV objects become Parquet objects, which a second source reads back.
#[test]
#[ignore = "needs SeaweedFS; run tests/services/run"]
fn kills_of_either_side_leave_each_row_once() {
    const ROWS: usize = 3000;
    let s3 = S3::start();
    let script = "
        SET batch_time_ms = 0;
        CREATE SOURCE numbers (n BIGINT) WITH (connector = 'file', path = 's3://data/in', format = 'csv', poll_interval = '20 ms');
        CREATE SINK out AS SELECT n, 'a/' || (n % 2) AS half FROM numbers WITH (connector = 'file', path = 's3://data/out',
          format = 'parquet', partition_by = 'half', roll_interval = '50 ms');
        CREATE SOURCE written (n BIGINT) WITH (connector = 'file', path = 's3://data/out/**/*.parquet', poll_interval = '20 ms');
        CREATE MATERIALIZED VIEW seen AS SELECT count(*) AS n FROM written;
        SUBSCRIBE TO seen;";
    let chaos = Chaos {
        kills: 6,
        start: &mut || s3.start_with(SECRET, script, &["--state", "state"]),
        crash: &mut || s3.server.restart(),
        feed: &mut |piece| {
            let text = csv(piece * ROWS..(piece + 1) * ROWS, 1000);
            s3.put(&format!("in/{piece:05}"), if piece % 3 == 0 { gzip(&text) } else { text.into() });
        },
        await_piece: &mut |tine, piece| {
            let count = |line: String| line.split_once(",1,")?.1.parse::<usize>().ok();
            until("the piece is read back", || count(tine.line()).is_some_and(|count| count >= (piece + 1) * ROWS));
        },
    };
    let (pieces, tine) = chaos.run();
    assert_ne!(tine.stop(libc::SIGTERM).status, Some(1));
    let rows = pieces * ROWS;
    assert_eq!(s3.sandbox.query("SELECT * FROM seen"), [rows.to_string()]);
    let expected = format!("{rows},{rows},{}", rows * (rows - 1) / 2);
    assert_eq!(s3.tally("path = 's3://data/out', format = 'parquet'").rows(), [expected]);
    let hidden = s3.request("?list-type=2&prefix=out%2F.tine%2F", &[]);
    assert!(hidden.contains("/marker<") && !hidden.contains(".staged"), "{hidden}");
}
