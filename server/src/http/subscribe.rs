//! `GET /subscribe/VIEW`: the view's snapshot and then its changes, as server-sent events.
//!
//! Updates are read only as fast as the client takes them, so nothing piles up here.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use tine_engine::{Error, Style, Subscription, Update};
use tokio_util::sync::CancellationToken;

use super::{Failure, blocking};
use crate::Service;

#[derive(Deserialize)]
pub(super) struct Choices {
    topology: Option<String>,
    after: Option<String>,
}

pub(super) async fn subscribe(
    State(service): State<Arc<Service>>,
    Path(view): Path<String>,
    Query(choices): Query<Choices>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    // A browser reconnects to the URL that it began with, so the header is the later word.
    let last_seen = headers.get("last-event-id").map(|id| id.to_str().unwrap_or("?"));
    let after = last_seen.or(choices.after.as_deref()).filter(|txid| !txid.is_empty());
    let after = after.map(|txid| txid.parse().map_err(|_| Failure::bad_request(format!("\"{txid}\" is not a txid"))));
    let (after, shutdown) = (after.transpose()?, service.shutdown.child_token());
    let subscription = blocking(move || {
        Ok(service.topology_of_relation(&view, choices.topology.as_deref())?.subscription(&view, after)?)
    });
    let events = futures::stream::unfold(Some((subscription.await?, shutdown)), async |going| {
        let (subscription, shutdown) = going?;
        let (event, subscription) = next_event(subscription, &shutdown)
            .await
            .unwrap_or_else(|failure| (Event::default().event("error").data(failure.body().to_string()), None));
        Some((Ok::<_, Infallible>(event), subscription.zip(Some(shutdown))))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::new()).into_response())
}

/// The next event, and the subscription unless that event ends it.
async fn next_event(
    mut subscription: Subscription,
    shutdown: &CancellationToken,
) -> Result<(Event, Option<Subscription>), Failure> {
    while !shutdown.is_cancelled() {
        let polled;
        (polled, subscription) =
            blocking(move || Ok((subscription.poll().map(|update| update.map(event_of)), subscription))).await?;
        match polled {
            Ok(Some(event)) => return Ok((event, Some(subscription))),
            Ok(None) => _ = shutdown.run_until_cancelled(subscription.changed()).await,
            Err(Error::Lagged { txid }) => {
                return Ok((Event::default().event("lagged").data(json!({ "txid": txid }).to_string()), None));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Err(Failure::shutting_down())
}

fn event_of(Update { txid, is_snapshot, rows, is_last }: Update) -> Event {
    let writers = rows.writers(Style::Json);
    // The first two columns are `txid` and `diff`.
    let names: Vec<String> = rows.columns[2..].iter().map(|column| json!(column.name).to_string()).collect();
    let mut data = format!(r#"{{"txid":{txid},"rows":["#);
    for row in 0..rows.len() {
        data += if row == 0 { r#"{"diff":"# } else { r#",{"diff":"# };
        writers[1](row, &mut data);
        data += r#","row":{"#;
        for (position, (name, write)) in names.iter().zip(&writers[2..]).enumerate() {
            data.extend([if position == 0 { "" } else { "," }, name, ":"]);
            write(row, &mut data);
        }
        data += "}}";
    }
    data += if is_last { "]}" } else { r#"],"more":true}"# };
    let event = Event::default().event(if is_snapshot { "snapshot" } else { "change" });
    if is_last { event.id(txid.to_string()) } else { event }.data(data)
}
