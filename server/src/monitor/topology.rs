//! The pages of one topology.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use serde_json::{Value, json};
use tine_engine::{Column, type_name};

use super::cluster::host_and_port;
use super::component::{Measured, STREAM, measure};
use super::reading::{Answer, Reading, merge};
use super::window::Window;
use crate::Service;
use crate::http::blocking;

fn spouts_and_bolts(all: &[Measured], describe: impl Fn(&Measured) -> Value) -> Value {
    let list = |kind| all.iter().filter(|one| one.kind() == kind).map(&describe).collect::<Value>();
    json!({ "spouts": list("spout"), "bolts": list("bolt") })
}

pub(super) fn page(reading: &Reading, window: Window) -> Value {
    let stats = Window::USUAL.map(|window| {
        let (span, all) = measure(reading, window);
        let figures = json!({
            "emitted": all.iter().map(|one| one.counts.emitted).sum::<u64>(),
            "transferred": all.iter().map(|one| one.counts.transferred).sum::<u64>(),
            "completeLatency": span.complete_latency(),
            "acked": span.totals.rows,
            "failed": all.iter().map(|one| one.counts.failed).sum::<u64>(),
        });
        merge([window.fields("windowPretty"), figures])
    });
    let (span, all) = measure(reading, window);
    let row = |one: &Measured| {
        merge([json!({ format!("{}Id", one.kind()): one.component.id }), one.identity(), one.figures()])
    };
    // No tuple ever times out.
    let fields = json!({ "msgTimeout": 0, "elapsedSeconds": span.elapsed_ms as f64 / 1e3, "topologyStats": stats });
    merge([reading.summary(), window.fields("windowHint"), fields, spouts_and_bolts(&all, row)])
}

pub(super) fn metrics(reading: &Reading, window: Window) -> Value {
    let by_stream = |one: &Measured| {
        let (counts, inputs) = (one.counts, one.joined_inputs());
        let output = |value: Value| json!([{ "stream_id": STREAM, "value": value }]);
        let input = |value: Value| json!([{ "component_id": inputs, "stream_id": STREAM, "value": value }]);
        let sent = json!({
            "id": one.component.id,
            "emitted": output(counts.emitted.into()),
            "transferred": output(counts.transferred.into()),
        });
        let handled = match one.component.is_spout {
            true => json!({
                "acked": output(one.acked().into()),
                "failed": output(counts.failed.into()),
                "complete_ms_avg": output(one.complete_latency.clone().into()),
            }),
            false => json!({
                "acked": input(one.acked().into()),
                "failed": input(counts.failed.into()),
                "executed": input(counts.executed.into()),
                "process_ms_avg": input(one.execute_latency().into()),
                "executed_ms_avg": input(one.execute_latency().into()),
            }),
        };
        merge([sent, handled])
    };
    // Storm's manual has both spellings.
    let windows = ["windowHint", "window-hint"].map(|name| window.fields(name));
    merge(windows.into_iter().chain([spouts_and_bolts(&measure(reading, window).1, by_stream)]))
}

/// Storm nests a lag by topic and partition. Here the source is the topic, and its whole lag is partition 0's.
pub(super) fn lag(reading: &Reading, _: Window) -> Value {
    let lags = reading.report.components.iter().filter(|component| component.is_spout).filter_map(|spout| {
        let records = spout.lag_records.map(|lag| (lag, "records"));
        let (lag, unit) = records.or(spout.lag_bytes.map(|lag| (lag, "bytes")))?;
        let result = json!({ &spout.owner: { "0": { "lag": lag, "unit": unit } } });
        Some(json!({ &spout.id: { "spoutId": spout.id, "spoutType": "TINE", "spoutLagResult": result } }))
    });
    merge(lags)
}

pub(super) fn visualization(reading: &Reading, window: Window) -> Value {
    let input =
        |(id, grouping): &(String, String)| json!({ ":component": id, ":stream": STREAM, ":grouping": grouping });
    merge(measure(reading, window).1.iter().map(|one| {
        let latency = if one.component.is_spout { one.complete_latency.clone() } else { one.execute_latency() };
        let node = json!({
            ":type": one.kind(),
            ":capacity": one.capacity,
            ":latency": latency.parse::<f64>().ok(),
            ":transferred": one.counts.transferred,
            ":inputs": one.component.inputs.iter().map(input).collect::<Value>(),
        });
        json!({ &one.component.id: node })
    }))
}

pub(super) fn workers(reading: &Reading, _: Window) -> Value {
    let address = host_and_port(&reading.service);
    json!({ "logviewerPort": address["port"], "hostPortList": vec![&address; reading.report.workers] })
}

pub(super) fn history(reading: &Reading, window: Window) -> Value {
    let points = reading.history.lock().points(window.ms());
    json!({ "points": points })
}

pub(super) async fn definitions(State(service): State<Arc<Service>>, Path(name): Path<String>) -> Answer {
    let typed = |columns: &[Column]| -> Value {
        columns.iter().map(|column| json!({ "name": column.name, "type": type_name(&column.data_type) })).collect()
    };
    let all = blocking(move || Ok(service.engine.existing(&name)?.definitions())).await?;
    let described = all.iter().map(|one| {
        let (columns, parameters) = (typed(&one.columns), typed(&one.parameters));
        json!({ "name": one.name, "kind": one.kind.name(), "columns": columns, "parameters": parameters })
    });
    Ok(Json(json!({ "definitions": described.collect::<Value>() })))
}
