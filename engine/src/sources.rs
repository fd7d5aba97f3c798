//! From a definition to its connector.

use tine_connectors::{Decoder, Secrets, Sink, SinkSpec, Source, SourceColumn, SourceSpec, SpecError};
use tine_planner::plan::Op;
use tine_planner::{Body, Definition, Feed, Inferred, InputColumn, Options, Relation, resolve_secrets};
use tine_runtime::Positions;
use tine_state::{Snapshot, StateId};

use crate::{Error, Result};

/// An option's value, with each secret left as its name.
fn shown(template: &str) -> String {
    resolve_secrets(template, |name| Ok(format!("${{env:{name}}}"))).unwrap_or_default()
}

fn spec_error(SpecError { subject, message, hint }: SpecError, options: &Options) -> Error {
    // The message may quote any part of the value.
    let secret =
        subject.as_ref().and_then(|key| options.get_key_value(key)).filter(|(_, value)| value.contains("${env:"));
    let (message, hint) = match secret {
        Some((key, value)) => (format!("option '{key}' cannot take the value of '{}'", shown(value)), None),
        None => (message, hint),
    };
    let error = hint.into_iter().fold(tine_planner::Error::new(message), tine_planner::Error::hint);
    subject.into_iter().fold(error, tine_planner::Error::about).into()
}

/// Secrets are read from the environment each time, and are never stored.
fn resolved(options: &Options) -> Result<(Options, Secrets)> {
    let mut secrets = Secrets::default();
    let mut secret = |name: &str| {
        let unset = |_| tine_planner::Error::new(format!("the environment variable {name} is not set"));
        std::env::var(name).map_err(unset).inspect(|value| secrets.0.push((value.clone(), format!("${{env:{name}}}"))))
    };
    let resolve = |(key, value): (&String, &String)| {
        Ok((key.clone(), resolve_secrets(value, &mut secret).map_err(|error| error.about(key))?))
    };
    Ok((options.iter().map(resolve).collect::<Result<_>>()?, secrets))
}

/// The feed's connector, unless it is a table that statements write.
pub(crate) fn connector(name: &str, feed: &Feed) -> Result<Option<Source>> {
    if feed.options.is_empty() {
        return Ok(None);
    }
    Source::new(spec(name, feed)?).map(Some).map_err(|error| spec_error(error, &feed.options))
}

/// The columns of a definition that leaves them out, and remarks on them. Those that are `stored` are kept for as long
/// as the input is read in the same way, so that other data does not make it another source.
pub(crate) fn infer(
    name: &str,
    options: &Options,
    time_column: Option<&str>,
    stored: Option<&Feed>,
) -> Result<(Inferred, Vec<String>)> {
    let signature =
        |feed: &Feed| Some((feed.options.get("connector").cloned(), connector(name, feed).ok()??.decoding_signature()));
    if let Some(old @ Feed { inferred: Some(inferred), .. }) = stored
        && signature(old).is_some_and(|own| Some(own) == signature(&Feed { options: options.clone(), ..old.clone() }))
    {
        return Ok((inferred.clone(), Vec::new()));
    }
    let bare = Feed { columns: Vec::new(), key: Vec::new(), inferred: None, options: options.clone() };
    let found = Source::infer(spec(name, &bare)?, time_column).map_err(|error| spec_error(error, options))?;
    let primary_key = found.key.iter().map(|&at| found.columns[at].name.clone()).collect();
    let input = |SourceColumn { name, data_type, not_null, metadata }| InputColumn {
        name,
        data_type,
        not_null,
        metadata,
        default: None,
    };
    Ok((Inferred { columns: found.columns.into_iter().map(input).collect(), primary_key }, found.remarks))
}

/// Decodes what is sent to a table or source. A `format` counts only where the definition names none.
pub(crate) fn decoder(name: &str, feed: &Feed, format: Option<&str>) -> Result<Decoder> {
    let mut spec = spec(name, feed)?;
    if let Some(format) = format.filter(|_| !spec.options.contains_key("pattern")) {
        spec.options.entry("format".into()).or_insert(format.into());
    }
    // A missing value takes its default after it is decoded.
    spec.columns.iter_mut().zip(&feed.columns).for_each(|(column, input)| column.not_null &= input.default.is_none());
    Decoder::new(&spec).map_err(|error| spec_error(error, &feed.options))
}

fn spec(name: &str, feed: &Feed) -> Result<SourceSpec> {
    let column = |input: &InputColumn| SourceColumn {
        name: input.name.clone(),
        data_type: input.data_type.clone(),
        not_null: input.not_null,
        metadata: input.metadata.clone(),
    };
    let (options, secrets) = resolved(&feed.options)?;
    Ok(SourceSpec {
        name: name.into(),
        options,
        secrets,
        key: feed.key.clone(),
        is_inferred: feed.inferred.is_some(),
        shown_path: feed.options.get("path").map(|path| shown(path)),
        columns: feed.columns.iter().map(column).collect(),
    })
}

/// The definition's sink, if it is one that publishes.
pub(crate) fn sink(definition: &Definition) -> Result<Option<Sink>> {
    let Body::Sink { relation, options: given } = &definition.body else { return Ok(None) };
    let (options, secrets) = resolved(given)?;
    let spec = SinkSpec {
        name: definition.name.clone(),
        options,
        secrets,
        schema: crate::rows::schema(&relation.columns),
        key: relation.traits.unique.clone(),
        is_append_only: relation.traits.append_only,
    };
    Sink::new(spec).map_err(|error| spec_error(error, given))
}

pub(crate) fn read_positions(snapshot: &Snapshot, state: StateId) -> Result<Positions> {
    let (mut reader, mut positions) = (snapshot.reader(state), Positions::new());
    reader.scan(0..=u64::MAX)?;
    while let Some(entry) = reader.next_entry()? {
        positions.insert(entry.key.bytes.to_vec(), entry.bytes().to_vec());
    }
    Ok(positions)
}

/// Which of a feed's columns must be built, given which of its relation's columns are read.
/// Computed columns are always computed, so that adding a view never changes which rows are rejected.
pub(crate) fn wanted_inputs(relation: &Relation, read: Vec<bool>) -> Vec<bool> {
    let nodes = &relation.plan.nodes;
    let mut wanted: Vec<Vec<bool>> = nodes.iter().map(|node| vec![false; node.types.len()]).collect();
    wanted[relation.plan.output] = read;
    for (position, node) in nodes.iter().enumerate().rev() {
        let own = wanted[position].clone();
        match (&node.op, node.inputs.first()) {
            (Op::Input, _) => return own,
            (Op::Project(exprs), Some(&input)) => {
                let evaluated = exprs.iter().zip(own).filter(|(expr, is_read)| *is_read || expr.as_column().is_none());
                evaluated.for_each(|(expr, _)| expr.visit_columns(|column| wanted[input][column] = true));
            }
            _ => node.inputs.iter().for_each(|&input| wanted[input].fill(true)),
        }
    }
    Vec::new()
}
