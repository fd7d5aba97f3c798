//! A server's life: bind, restore, serve, and commit.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tine_cluster::Errand;
use tine_engine::{Engine, Script};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;

use crate::logs::Echo;
use crate::net::Arrivals;
use crate::{Contact, Error, Front, Level, Limits, Line, Logs, OFF, Service, Settings, Tokens};
use crate::{http, pg, supervisor, thrift, tls};

/// Bound sockets. Connections wait in their queues until the state is restored.
pub struct Server {
    settings: Settings,
    http: TcpListener,
    pg: Option<TcpListener>,
    thrift: Option<TcpListener>,
    tls: Option<Arc<rustls::ServerConfig>>,
    warnings: Vec<String>,
    echo: Echo,
}

impl Server {
    pub fn bind(mut settings: Settings) -> Result<Self, Error> {
        settings.token.take_if(|token| token.is_empty());
        settings.call_token.take_if(|token| token.is_empty());
        let (tls, defaults, mut warnings) = (tls::load(&settings)?, Settings::default(), Vec::new());
        let is_public = |address: SocketAddr| !address.ip().to_canonical().is_loopback();
        if !settings.thrift_open
            && settings.thrift != OFF
            && settings.thrift.to_socket_addrs().is_ok_and(|mut addresses| addresses.any(is_public))
        {
            return Err(Error::Setting(format!(
                "Thrift has no token, so on {} any host could call every function; if that is meant, add --thrift-open",
                settings.thrift
            )));
        }
        let http = listen("http", &mut settings.http)?;
        // A default port that is taken, as by another server, is no reason to leave HTTP unserved.
        let mut optional = |option, address: &mut String, default: &str| {
            let is_default = address == default;
            match (address != OFF).then(|| listen(option, address)).transpose() {
                Err(Error::Listen { source, .. }) if is_default && source.kind() == ErrorKind::AddrInUse => {
                    warnings.push(format!("{default} is in use, so --{option} is off; give it another address"));
                    *address = OFF.into();
                    Ok(None)
                }
                listener => listener,
            }
        };
        let pg = optional("pg", &mut settings.pg, &defaults.pg)?;
        let thrift = optional("thrift", &mut settings.thrift, &defaults.thrift)?;
        Ok(Self { settings, http, pg, thrift, tls, warnings, echo: Box::new(|_| {}) })
    }

    /// Shows each line of the logs to `echo` as well. The server itself prints nothing.
    pub fn echo(self, echo: impl Fn(&Line) + Send + Sync + 'static) -> Self {
        Self { echo: Box::new(echo), ..self }
    }

    /// Submits the scripts under their names, resumes every other topology, and serves until `stop` is raised. Then it
    /// commits what has been read.
    pub fn serve(
        self,
        engine: Arc<Engine>,
        scripts: Vec<(String, Script)>,
        stop: Arc<AtomicBool>,
        on_ready: impl FnOnce(&Contact),
    ) -> Result<(), Error> {
        let Self { settings, http, pg, thrift, tls, warnings, echo } = self;
        let (address, tokens) = (http.local_addr()?, Tokens::load(&settings)?);
        let logs = Arc::new(Logs::open(&settings.state.join("logs.jsonl"), echo));
        let contact = Contact::new(&settings, address, &tokens);
        let service = Service::new(Front::new(settings, Some(tokens), tls, logs), engine);
        warnings.iter().for_each(|warning| service.logs.write(None, Level::Warning, warning));
        supervise(&service, async |mut tasks| {
            supervisor::start(&service, &scripts).await?;
            let posted = contact.post(&service.settings.state, address.port())?;
            let adopt = |listener| tokio::net::TcpListener::from_std(listener).map(Arrivals::Listener);
            tasks.spawn(http::serve(adopt(http)?, service.clone()));
            if let Some(listener) = pg {
                tasks.spawn(pg::serve(adopt(listener)?, service.clone()));
            }
            if let Some(listener) = thrift {
                tasks.spawn(thrift::serve(adopt(listener)?, service.clone()));
            }
            let Settings { http, pg, thrift, .. } = &service.settings;
            service.logs.write(None, Level::Info, &format!("listening: HTTP {http}, Postgres {pg}, Thrift {thrift}"));
            on_ready(&contact);
            let on_stop = || {
                drop(posted);
                service.logs.write(None, Level::Info, "shutting down");
            };
            service.serve_until(&stop, tasks, on_stop).await;
            Ok(())
        })
    }
}

/// Serves one topology on connections that have proven the token, until `stop` is raised. Then it commits.
pub(crate) fn serve_behind_nimbus(
    engine: Arc<Engine>,
    name: &str,
    token: &str,
    mut clients: UnboundedReceiver<(Errand, std::net::TcpStream)>,
    logs: Arc<Logs>,
    stop: Arc<AtomicBool>,
    on_ready: impl FnOnce(),
) -> Result<(), Error> {
    let limits = Limits::behind_nimbus();
    let settings = Settings { token: Some(token.into()), allow_plain_text: true, limits, ..Settings::default() };
    let topology = engine.topology(name)?;
    let service = Service::new(Front::new(settings, None, None, logs), engine);
    supervise(&service, async |mut tasks| {
        // It may have to wait for the other workers, and answers from its state meanwhile.
        supervisor::resume(&service, &topology, false, Duration::ZERO);
        let ((to_http, for_http), (to_pg, for_pg)) = (unbounded_channel(), unbounded_channel());
        tasks.spawn(http::serve(Arrivals::FromNimbus(for_http), service.clone()));
        tasks.spawn(pg::serve(Arrivals::FromNimbus(for_pg), service.clone()));
        tokio::spawn(async move {
            while let Some((errand, stream)) = clients.recv().await {
                match errand {
                    Errand::Http(_) => _ = to_http.send(stream),
                    Errand::Postgres(_) => _ = to_pg.send(stream),
                    _ => {}
                }
            }
        });
        on_ready();
        service.serve_until(&stop, tasks, || {}).await;
        Ok(())
    })
}

/// Keeps the topologies running for as long as `serve` takes, and then commits what they have read.
fn supervise(service: &Arc<Service>, serve: impl AsyncFnOnce(JoinSet<()>) -> Result<(), Error>) -> Result<(), Error> {
    let runtime = service.runtime()?;
    let served = runtime.block_on(async {
        let mut tasks = JoinSet::new();
        tasks.spawn(supervisor::watch(service.clone()));
        tokio::spawn(crate::monitor::keep_history(service.clone()));
        serve(tasks).await
    });
    service.shutdown.cancel();
    runtime.shutdown_background();
    served.and(supervisor::stop(service).map_err(Error::from))
}

/// Binds `address`, and puts what it got in its place.
fn listen(option: &'static str, address: &mut String) -> Result<TcpListener, Error> {
    let listener =
        TcpListener::bind(&*address).map_err(|source| Error::Listen { option, address: address.clone(), source })?;
    // The standard library's queue of 128 would make a burst of clients wait a second to try again.
    // SAFETY: the socket is open, and listening again only sets the length of its queue.
    unsafe { libc::listen(listener.as_raw_fd(), libc::SOMAXCONN) };
    listener.set_nonblocking(true)?;
    *address = listener.local_addr()?.to_string();
    Ok(listener)
}
