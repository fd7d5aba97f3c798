//! A DRPC call, for HTTP and Thrift alike.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tine_engine::{Arguments, Error, Stop, Topology};

use crate::Service;
use crate::http::{Failure, blocking};

/// Gives Storm's result: a JSON array of arrays.
pub(crate) async fn call(
    service: &Service,
    function: &str,
    topology: Option<&str>,
    text: &str,
    named: Vec<(String, String)>,
) -> Result<String, Failure> {
    let topology = service.topology_of_function(function, topology)?;
    match topology.call_quickly(function, arguments(text, &named)) {
        Some(rows) => Ok(rows?.to_json_arrays()),
        None => Box::pin(call_slowly(service, topology, function.into(), text.into(), named)).await,
    }
}

fn arguments<'a>(text: &'a str, named: &'a [(String, String)]) -> Arguments<'a> {
    if text.is_empty() && !named.is_empty() { Arguments::Named(named) } else { Arguments::Text(text) }
}

/// The functions that have calls on threads. Each such call holds a clone of its function's `Arc`.
#[derive(Default)]
pub(crate) struct Callers(Mutex<HashMap<String, Arc<()>>>);

impl Callers {
    /// One function may have only half of the places for requests, so that a slow one cannot shut out the rest.
    fn join(&self, function: &str, requests_max: usize) -> Result<Arc<()>, Failure> {
        let (mut functions, calls_max) = (self.0.lock(), requests_max.div_ceil(2));
        functions.retain(|_, calls| Arc::strong_count(calls) > 1);
        let calls = functions.entry(function.into()).or_default();
        match Arc::strong_count(calls) > calls_max {
            true => Err(Failure::busy(format!("{calls_max} calls of {function} are under way"))),
            false => Ok(calls.clone()),
        }
    }
}

/// Ends the work when nobody waits for it any more.
struct StopOnDrop(Stop);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.cancel()
    }
}

async fn call_slowly(
    service: &Service,
    topology: Arc<Topology>,
    function: String,
    text: String,
    named: Vec<(String, String)>,
) -> Result<String, Failure> {
    let places = (service.callers.join(&function, service.settings.limits.requests_max)?, service.admit()?);
    let stop = Stop::default();
    let _waiting = StopOnDrop(stop.clone());
    let work = blocking(move || {
        let _places = places;
        Ok(topology.call_until(&function, arguments(&text, &named), &stop)?.to_json_arrays())
    });
    let timed = tokio::time::timeout(service.settings.limits.call_timeout_ms.duration(), work);
    let finished = service.shutdown.run_until_cancelled(timed).await.ok_or_else(Failure::shutting_down)?;
    finished.map_err(|_| Error::TimedOut)?
}
