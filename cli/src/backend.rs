//! Where `query` and `repl` run their statements: in this process, or on a server.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use reqwest::header::ACCEPT;
use tine_engine::Engine;
use tine_server::control::{Cancel, Conversation, Message, Request, Standing, Subscribing};

use crate::Result;
use crate::arguments::Reading;
use crate::client::{Client, Role};
use crate::commands::options;
use crate::console::Console;

enum Way {
    Local { engine: Engine, conversation: Box<Conversation>, is_scratch: bool },
    Remote { client: Client, session: String },
}

pub struct Backend {
    way: Way,
    /// Such as "on the folder wc".
    pub place: String,
    pub standing: Standing,
}

impl Backend {
    /// `subscribing` is for state that no server holds.
    pub fn open(reading: &Reading, subscribing: Subscribing, console: &Arc<Console>) -> Result<Self> {
        let local =
            |engine, is_scratch| Way::Local { engine, conversation: Conversation::new(subscribing).into(), is_scratch };
        let options = options(&reading.resources, console);
        let (place, way) = match (Client::named(&reading.place, Role::Admin)?, &reading.place.state) {
            (Some(client), _) => {
                let session = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
                (format!("on the server at {}", client.address()), Way::Remote { client, session })
            }
            // A prompt is a way to begin, whereas a query on a new folder is a slip.
            (None, Some(folder)) => {
                let open =
                    if subscribing == Subscribing::UntilCancelled { Engine::open } else { Engine::open_existing };
                (format!("on the folder {}", folder.display()), local(open(folder, options)?, false))
            }
            (None, None) => ("keeping nothing".into(), local(Engine::scratch(options), true)),
        };
        Ok(Self { way, place, standing: Standing::default() })
    }

    pub fn ask(&mut self, mut request: Request, console: &Console) -> Result {
        request.in_transaction = self.standing.in_transaction;
        let say = |message| console.show_counting_writes(message);
        let (ran, standing) = match &mut self.way {
            Way::Local { engine, conversation, .. } => {
                let (cancel, topology) = (Cancel::default(), request.topology.as_deref());
                let run = || conversation.run(|script| engine.topology_for(script, topology), &request, &cancel, &say);
                (
                    console.cancellable(|| cancel.cancel(), run).map_err(Into::into),
                    conversation.standing(engine, &request),
                )
            }
            Way::Remote { client, session } => {
                request.directory = Some(std::env::current_dir()?);
                let sql = |method| client.request(method, &["sql"]).query(&[("session", &*session)]);
                let run = || hear(client, sql(Method::POST).json(&request), say);
                console.cancellable(|| drop(sql(Method::DELETE).send()), run).inspect_err(|_| {
                    // Nobody knows how much of the request ran, so its transaction must not commit.
                    *session += "'";
                    self.standing.is_aborted = self.standing.in_transaction;
                })?
            }
        };
        self.standing = standing;
        ran
    }

    /// With nothing stored, views would stay empty unless their input were read. Definitions wait for one another.
    pub fn read_input_before(&self, statement: &str, topology: &str, console: &Console) {
        let verb = statement.split_whitespace().next().unwrap_or_default().to_lowercase();
        if let Way::Local { engine, is_scratch: true, .. } = &self.way
            && !["create", "drop"].contains(&verb.as_str())
            && let Err(error) = engine.topology(topology).and_then(|topology| topology.flush())
        {
            console.show(Message::Warning(format!("the input has not been read: {error}")));
        }
    }

    pub fn close(self) -> Result {
        match self.way {
            Way::Local { engine, .. } => Ok(engine.stop()?),
            Way::Remote { .. } => Ok(()),
        }
    }
}

/// Passes on each message of the answer. The outer error is the connection's, and the inner one a statement's.
pub fn hear(client: &Client, request: RequestBuilder, say: impl Fn(Message)) -> Result<(Result, Standing)> {
    let mut answer = client.send(request.header(ACCEPT, Message::MEDIA_TYPE))?;
    loop {
        match Message::read(&mut answer).map_err(|error| client.cut_off(&error))? {
            Message::End { error, standing } => return Ok((error.map_or(Ok(()), |it| Err(it.into())), standing)),
            message => say(message),
        }
    }
}
