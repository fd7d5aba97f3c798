//! From an open socket to a session: TLS, SCRAM, and the choice of a topology.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use pgwire::api::auth::mechanism::{AuthMechanismFactory, AuthState};
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::{AuthSource, LoginInfo, Password, protocol_negotiation, save_startup_parameters_to_metadata};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec, negotiate_tls};
use tine_engine::Topology;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::Framed;

use super::connection::Connection;
use super::interrupts::{Cancellers, Interrupts};
use super::problem::{Problem, Result};
use super::settings::Settings;
use super::wire::Wire;
use crate::Service;
use crate::net::Admission;

type Socket = Framed<MaybeTls, PgWireMessageServerCodec<()>>;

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
    service: Arc<Service>,
    tls: Option<TlsAcceptor>,
    /// `None` behind Nimbus.
    scram: Option<ScramAuth>,
    cancellers: Cancellers,
}

impl Door {
    pub fn new(service: Arc<Service>) -> PgWireResult<Self> {
        let scram = service.tokens.as_ref().map(|tokens| scram(tokens.admin(), &service.settings)).transpose()?;
        let tls = service.tls.as_deref().cloned().map(|mut config| {
            config.alpn_protocols = vec![b"postgresql".into()];
            TlsAcceptor::from(Arc::new(config))
        });
        Ok(Self { service, tls, scram, cancellers: Cancellers::default() })
    }

    pub async fn converse(self: Arc<Self>, stream: TcpStream, admission: Admission) {
        let deadline = Instant::now() + self.service.settings.limits.read_timeout_ms.duration();
        let Ok(Ok(Some(mut socket))) = timeout_at(deadline, negotiate_tls(stream, self.tls.clone())).await else {
            return;
        };
        let stalled = |_| Err(Problem::new("08006", "the start-up did not finish in time"));
        let admitted = timeout_at(deadline, self.admit(&mut socket, admission)).await.unwrap_or_else(stalled);
        let (version, parts) = (socket.protocol_version(), socket.into_parts());
        let wire = Wire::new(parts.io, parts.read_buf, version, &self.service);
        match admitted {
            Ok(Some((topology, settings, interrupts))) => {
                Connection::new(self.service.clone(), wire, topology, settings, interrupts).run().await
            }
            ended => wire.close(ended.err()).await,
        }
    }

    /// None if the connection only brought a cancel request.
    async fn admit(
        &self,
        socket: &mut Socket,
        admission: Admission,
    ) -> Result<Option<(Arc<Topology>, Settings, Interrupts)>> {
        let startup = match receive(socket).await? {
            PgWireFrontendMessage::Startup(startup) => startup,
            PgWireFrontendMessage::CancelRequest(request) => {
                self.cancellers.cancel(&request);
                return Ok(None);
            }
            _ => return Err(Problem::violation("expected a start-up message")),
        };
        let settings = &self.service.settings;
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
        let given = |name| startup.parameters.get(name).filter(|value| !value.is_empty());
        let user = given("user").ok_or(PgWireError::UserNameRequired)?;
        self.authenticate(socket, user).await?;
        let topology = self.service.topology(given("database").unwrap_or(user)).map_err(|error| {
            let (message, hint, _) = error.parts();
            Problem::new("3D000", message).hint(hint.unwrap_or_else(|| "the database is a topology's name".into()))
        })?;
        Ok(Some((topology, Settings::new(user, &startup.parameters)?, Interrupts::new(&self.cancellers)?)))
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
