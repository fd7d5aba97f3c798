//! From an open socket to a session: TLS, SCRAM, and the choice of a topology.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use pgwire::api::auth::mechanism::{AuthMechanismFactory, AuthState};
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::{AuthSource, LoginInfo, Password, protocol_negotiation, save_startup_parameters_to_metadata};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::startup::Startup;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec, negotiate_tls};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::Framed;

use super::connection::Connection;
use super::interrupts::{Cancellers, Interrupts};
use super::problem::{Problem, Result};
use super::relay;
use super::settings::Settings;
use super::wire::Wire;
use crate::net::Admission;
use crate::{Backend, Front, Service};

pub(super) type Socket = Framed<MaybeTls, PgWireMessageServerCodec<()>>;

/// The admin token, salted. It is the password of any user name.
struct Salted(Password);

impl std::fmt::Debug for Salted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Salted")
    }
}

#[async_trait::async_trait]
impl AuthSource for Salted {
    async fn get_password(&self, _: &LoginInfo) -> PgWireResult<Password> {
        Ok(self.0.clone())
    }
}

pub(super) struct Door {
    backend: Backend,
    tls: Option<TlsAcceptor>,
    /// `None` behind Nimbus.
    scram: Option<ScramAuth>,
    cancellers: Cancellers,
}

impl Door {
    pub fn new(backend: Backend) -> PgWireResult<Self> {
        let front = backend.front();
        let scram = front.tokens.as_ref().map(|tokens| scram(tokens.admin(), &front.settings)).transpose()?;
        let tls = front.tls.as_deref().cloned().map(|mut config| {
            config.alpn_protocols = vec![b"postgresql".into()];
            TlsAcceptor::from(Arc::new(config))
        });
        Ok(Self { backend, tls, scram, cancellers: Cancellers::default() })
    }

    pub async fn converse(self: Arc<Self>, stream: TcpStream, admission: Admission) {
        let front = self.backend.front();
        let deadline = Instant::now() + front.settings.limits.read_timeout_ms.duration();
        let Ok(Ok(Some(mut socket))) = timeout_at(deadline, negotiate_tls(stream, self.tls.clone())).await else {
            return;
        };
        let stalled = |_| Err(Problem::new("08006", "the start-up did not finish in time"));
        let admitted = timeout_at(deadline, self.admit(&mut socket, admission)).await.unwrap_or_else(stalled);
        match (admitted, &self.backend) {
            (Ok(Some(startup)), Backend::Engine(service)) => self.attend(service, socket, &startup).await,
            (Ok(Some(startup)), Backend::Cluster(gateway)) => relay::relay(gateway, socket, startup).await,
            (ended, _) => refuse(socket, ended.err(), front).await,
        }
    }

    async fn attend(&self, service: &Arc<Service>, socket: Socket, startup: &Startup) {
        let open = || {
            let topology = service.topology(database(startup)).map_err(no_database)?;
            let settings = Settings::new(given(startup, "user").unwrap_or_default(), &startup.parameters)?;
            Ok((topology, settings, Interrupts::new(&self.cancellers)?))
        };
        let (topology, settings, interrupts) = match open() {
            Ok(opened) => opened,
            Err(problem) => return refuse(socket, Some(problem), service).await,
        };
        let mut wire = wire(socket, service);
        let limit = given(startup, relay::MESSAGE_BYTES_MAX).filter(|_| service.is_behind_nimbus());
        wire.message_bytes_max = limit.and_then(|limit| limit.parse().ok()).unwrap_or(wire.message_bytes_max);
        Connection::new(service.clone(), wire, topology, settings, interrupts).run().await
    }

    /// None if the connection only brought a cancel request.
    async fn admit(&self, socket: &mut Socket, admission: Admission) -> Result<Option<Startup>> {
        let startup = match receive(socket).await? {
            PgWireFrontendMessage::Startup(startup) => startup,
            PgWireFrontendMessage::CancelRequest(request) => {
                match &self.backend {
                    Backend::Engine(_) => self.cancellers.cancel(&request),
                    Backend::Cluster(gateway) => relay::cancel(gateway, &request).await,
                }
                return Ok(None);
            }
            _ => return Err(Problem::violation("expected a start-up message")),
        };
        let settings = &self.backend.front().settings;
        if admission == Admission::Refused {
            let most = settings.limits.connections_max;
            return Err(Problem::new("53300", format!("too many clients: {most} are connected (connections_max)")));
        }
        // SCRAM hides the token, but whoever is on the network could take over the session.
        let is_local = socket.socket_addr().ip().to_canonical().is_loopback();
        if !(socket.is_secure() || is_local || settings.allow_plain_text) {
            let hint = "serve with --tls-cert and --tls-key, or on a network that you trust with --allow-plain-text";
            return Err(Problem::new("28000", "a connection from another host needs TLS").hint(hint));
        }
        protocol_negotiation(socket, &startup).await?;
        save_startup_parameters_to_metadata(socket, &startup);
        self.authenticate(socket, given(&startup, "user").ok_or(PgWireError::UserNameRequired)?).await?;
        Ok(Some(startup))
    }

    async fn authenticate(&self, socket: &mut Socket, user: &str) -> Result<()> {
        let Some(scram) = &self.scram else { return Ok(()) };
        socket.set_state(PgWireConnectionState::AuthenticationInProgress);
        let mut mechanism = scram.create();
        let mut state = mechanism.begin(socket).await;
        loop {
            match state {
                Ok(AuthState::InProgress(request)) => {
                    socket.send(PgWireBackendMessage::Authentication(request)).await?
                }
                Ok(AuthState::Ok { final_message: Some(proof), .. }) => {
                    return Ok(socket.send(PgWireBackendMessage::Authentication(proof)).await?);
                }
                Err(error) if !matches!(error, PgWireError::InvalidPassword(_)) => return Err(error.into()),
                _ => {
                    let problem = Problem::new("28P01", format!("password authentication failed for user \"{user}\""));
                    return Err(problem.hint("the password is the server's admin token"));
                }
            }
            let PgWireFrontendMessage::PasswordMessageFamily(answer) = receive(socket).await? else {
                return Err(Problem::violation("expected a SCRAM message"));
            };
            state = mechanism.next(socket, answer).await;
        }
    }
}

fn given<'a>(startup: &'a Startup, name: &str) -> Option<&'a str> {
    startup.parameters.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

pub(super) fn database(startup: &Startup) -> &str {
    given(startup, "database").or(given(startup, "user")).unwrap_or_default()
}

pub(super) fn no_database(error: tine_engine::Error) -> Problem {
    let (message, hint, _) = error.parts();
    Problem::new("3D000", message).hint(hint.unwrap_or_else(|| "the database is a topology's name".into()))
}

fn wire(socket: Socket, front: &Front) -> Wire {
    let (version, parts) = (socket.protocol_version(), socket.into_parts());
    Wire::new(parts.io, parts.read_buf, version, front)
}

pub(super) async fn refuse(socket: Socket, reason: Option<Problem>, front: &Front) {
    wire(socket, front).close(reason).await
}

fn scram(token: &str, settings: &crate::Settings) -> PgWireResult<ScramAuth> {
    let mut salt = vec![0; 16];
    getrandom::fill(&mut salt).map_err(|error| std::io::Error::other(error.to_string()))?;
    let salted = gen_salted_password(token, &salt, SCRAM_ITERATIONS)?;
    let mut scram = ScramAuth::new(Arc::new(Salted(Password::new(Some(salt), salted))));
    if let Some(path) = &settings.tls_cert {
        // Channel binding is not defined for every kind of certificate. It is then not offered.
        _ = scram.configure_certificate(&std::fs::read(path)?);
    }
    Ok(scram)
}

async fn receive(socket: &mut Socket) -> Result<PgWireFrontendMessage> {
    Ok(socket.next().await.ok_or_else(|| Problem::new("08006", "the client has closed the connection"))??)
}
