use arrow::datatypes::{DataType, Field, Schema};

use super::*;

/// A folder in which a later connection stages a file as soon as the marker has been written.
struct Overtaken(Local);

impl Folder for Overtaken {
    fn read_marker(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        self.0.read_marker()
    }

    fn replace_marker(&mut self, bytes: Vec<u8>) -> Result<(), Fault> {
        self.0.replace_marker(bytes).and_then(|()| self.0.stage("later.staged", Vec::new()))
    }

    fn stage(&self, name: &str, bytes: Vec<u8>) -> Result<(), Fault> {
        self.0.stage(name, bytes)
    }

    fn staged(&self) -> Result<Vec<String>, Fault> {
        self.0.staged()
    }

    fn discard(&self, name: &str) -> Result<(), Fault> {
        self.0.discard(name)
    }

    fn reveal(&self, moves: &[Move]) -> Result<(), Fault> {
        self.0.reveal(moves)
    }
}

#[test]
fn a_connection_deletes_what_earlier_ones_staged_and_nothing_of_a_later_one() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().to_str().unwrap();
    let spec = SinkSpec {
        name: "out".into(),
        options: [("path".into(), path.into()), ("format".into(), "json".into())].into(),
        secrets: Default::default(),
        schema: Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, true)])),
        key: None,
        is_append_only: true,
    };
    let sink = Files::new(&spec, &Options::with(&spec.options, SERVICE.options).unwrap()).unwrap();
    let folder = Local::new(path, "own").unwrap();
    ["earlier.staged", "marker.staged"].iter().for_each(|name| folder.stage(name, Vec::new()).unwrap());
    let mut writer = Writer { sink, identity: "own".into(), connection: 1, folder: Box::new(Overtaken(folder)) };
    assert!(writer.marker().unwrap() == Marker::Absent);
    assert_eq!(writer.folder.staged().unwrap(), ["later.staged"]);
}
