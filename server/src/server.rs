//! A server's life: bind, restore, serve, and commit.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tine_cluster::{Cluster, Errand, Secret, Warn};
use tine_engine::{Engine, Script};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;

use crate::logs::Echo;
use crate::net::Arrivals;
use crate::nimbus::Gateway;
use crate::{Backend, Contact, Error, Front, Level, Limits, Line, Logs, OFF, Service, Settings, Tokens};
use crate::{http, pg, supervisor, thrift, tls};

/// Bound sockets. Connections wait in their queues until the state is restored.
pub struct Server {
    settings: Settings,
    listeners: Listeners,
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
        Ok(Self { settings, listeners: Listeners { http, pg, thrift }, tls, warnings, echo: Box::new(|_| {}) })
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
        let Self { settings, listeners, tls, warnings, echo } = self;
        let tokens = Tokens::load(&settings)?;
        let contact = Contact::new(&settings, listeners.http.local_addr()?, &tokens);
        let logs = Arc::new(Logs::open(&settings.state.join("logs.jsonl"), echo));
        warnings.iter().for_each(|warning| logs.write(None, Level::Warning, warning));
        let service = Service::new(Front::new(settings, Some(tokens), tls, logs), engine);
        supervise(&service, async |tasks| {
            supervisor::start(&service, &scripts).await?;
            listeners.serve(Backend::Engine(service.clone()), &contact, tasks, &stop, on_ready).await
        })
    }

    /// Joins a cluster as a Nimbus, and waits through any outage. `host` is where the other nodes reach this one.
    pub fn join(self, zookeeper: &str, storage: &str, host: Option<IpAddr>) -> Result<Nimbus, Error> {
        let Self { settings, listeners, tls, warnings, echo } = self;
        let missing = || Error::Setting("set TINE_TOKEN to the cluster's token, which all its nodes must have".into());
        let token = settings.token.clone().ok_or_else(missing)?;
        let call_token = settings.call_token.clone().or_else(|| Some(Secret::new(&token).derive("call")));
        let tokens = Tokens::load(&Settings { call_token, ..settings.clone() })?;
        let logs = Arc::new(Logs::echoing(echo));
        let warning = logs.clone();
        let warn: Warn = Arc::new(move |text| warning.write(None, Level::Warning, text));
        warnings.iter().for_each(|warning| warn(warning));
        let cluster = Cluster::join(zookeeper, storage, &token, host, warn.clone())?;
        let mut address = listeners.http.local_addr()?;
        let contact = Contact::new(&settings, address, &tokens);
        if address.ip().is_unspecified() {
            address.set_ip(cluster.host);
        }
        let (url, front) =
            (Contact::new(&settings, address, &tokens).url, Front::new(settings, Some(tokens), tls, logs));
        Ok(Nimbus { gateway: Gateway::join(front, cluster, zookeeper.into(), url, &warn)?, listeners, contact })
    }
}

/// A server that has joined a cluster.
pub struct Nimbus {
    gateway: Arc<Gateway>,
    listeners: Listeners,
    contact: Contact,
}

impl Nimbus {
    /// Serves the cluster's topologies until `stop` is raised. They run on without it.
    pub fn serve(self, stop: &AtomicBool, on_ready: impl FnOnce(&Contact)) -> Result<(), Error> {
        let Self { gateway, listeners, contact } = self;
        let runtime = gateway.front.runtime()?;
        let served = runtime.block_on(async {
            gateway.follow();
            let served = listeners.serve(Backend::Cluster(gateway.clone()), &contact, JoinSet::new(), stop, on_ready);
            let served = served.await;
            gateway.leave().await;
            served
        });
        runtime.shutdown_background();
        served
    }
}

struct Listeners {
    http: TcpListener,
    pg: Option<TcpListener>,
    thrift: Option<TcpListener>,
}

impl Listeners {
    async fn serve(
        self,
        backend: Backend,
        contact: &Contact,
        mut tasks: JoinSet<()>,
        stop: &AtomicBool,
        on_ready: impl FnOnce(&Contact),
    ) -> Result<(), Error> {
        let front = backend.front();
        let Settings { state, http, pg, thrift, .. } = &front.settings;
        let state = matches!(backend, Backend::Engine(_)).then_some(&**state);
        let posted = contact.post(state, self.http.local_addr()?.port())?;
        let adopt = |listener| tokio::net::TcpListener::from_std(listener).map(Arrivals::Listener);
        tasks.spawn(http::serve(adopt(self.http)?, backend.clone()));
        if let Some(listener) = self.pg {
            tasks.spawn(pg::serve(adopt(listener)?, backend.clone()));
        }
        if let Some(listener) = self.thrift {
            tasks.spawn(thrift::serve(adopt(listener)?, backend.clone()));
        }
        front.logs.write(None, Level::Info, &format!("listening: HTTP {http}, Postgres {pg}, Thrift {thrift}"));
        on_ready(contact);
        let on_stop = || {
            drop(posted);
            front.logs.write(None, Level::Info, "shutting down");
        };
        front.serve_until(stop, tasks, on_stop).await;
        Ok(())
    }
}

/// Serves one topology on connections that have proven the token, for as long as the process lasts.
pub(crate) fn serve_behind_nimbus(
    engine: Arc<Engine>,
    name: &str,
    mut clients: UnboundedReceiver<(Errand, std::net::TcpStream)>,
    logs: Arc<Logs>,
) -> Result<(), Error> {
    let limits = Limits::behind_nimbus();
    let settings = Settings { allow_plain_text: true, limits, ..Settings::default() };
    let topology = engine.topology(name)?;
    let service = Service::new(Front::new(settings, None, None, logs), engine);
    supervise(&service, async |mut tasks| {
        // It may have to wait for the other workers, and answers from its state meanwhile.
        supervisor::resume(&service, &topology, false, Duration::ZERO);
        let ((to_http, for_http), (to_pg, for_pg)) = (unbounded_channel(), unbounded_channel());
        tasks.spawn(http::serve(Arrivals::FromNimbus(for_http), Backend::Engine(service.clone())));
        tasks.spawn(pg::serve(Arrivals::FromNimbus(for_pg), Backend::Engine(service.clone())));
        while let Some((errand, stream)) = clients.recv().await {
            match errand {
                Errand::Http(_) => _ = to_http.send(stream),
                Errand::Postgres(_) => _ = to_pg.send(stream),
                _ => {}
            }
        }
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
