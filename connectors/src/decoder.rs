use std::io::Cursor;
use std::sync::Arc;

use tine_runtime::{Failure, Output};

use crate::format::{Chunk, Format, Origin, Plan, is_one_text};
use crate::input::{Content, Ending, Reader};
use crate::options::Options;
use crate::{Error, SourceSpec, SpecError};

/// Decodes bytes that are already in memory, just as a file that holds them would be decoded.
#[derive(Clone)]
pub struct Decoder(Arc<Plan>);

impl Decoder {
    /// Takes the options of a format. `connector` is not needed, and is ignored.
    pub fn new(spec: &SourceSpec) -> Result<Self, SpecError> {
        let format =
            Format::new(spec, &Options::new(&spec.options)?, "http", (!is_one_text(&spec.columns)).then_some("json"))?;
        Ok(Self(Plan::new(Arc::new(format), &vec![true; spec.columns.len()])))
    }

    /// `label` stands where a file's path would in positions and messages.
    pub fn decode(&self, label: &str, bytes: Vec<u8>, out: &mut dyn Output) -> Result<(), Failure> {
        let format = &self.0.format;
        let content = Content::stream(Cursor::new(bytes), format.charset).map_err(|error| Error::io(label, error))?;
        let mut reader = Reader::new(content, format.clone(), Origin::unnamed(label), Ending::Final);
        let mut sequence = 0;
        while !reader.is_done() {
            let mut chunk = Chunk::default();
            reader.read(&mut chunk)?;
            self.0.decode(chunk, &mut sequence, out)?;
        }
        Ok(())
    }
}
