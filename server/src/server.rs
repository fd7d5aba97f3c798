//! A server's life: bind, restore, serve, and commit.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tine_engine::{Engine, Script};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::logs::Echo;
use crate::supervisor::{self, Supervisor};
use crate::{Contact, Error, Level, Limits, Line, Logs, OFF, Service, Settings, Tokens, http, net, pg, thrift, tls};

/// How long requests under way may take to finish once the server is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// As much as a main thread has, since any of these may plan a deep query.
const STACK_BYTES: usize = 8 << 20;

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
        let (limits, address) = (settings.limits, http.local_addr()?);
        allow_open_files(&limits);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_name("tine-server")
            .thread_stack_size(STACK_BYTES)
            // Enough that no admitted request or session waits for another's thread.
            .max_blocking_threads(limits.requests_max + 2 * limits.connections_max)
            .build()?;
        let logs = Arc::new(Logs::open(&settings.state.join("logs.jsonl"), echo));
        let service = Arc::new(Service {
            engine,
            tokens: Tokens::load(&settings)?,
            supervisor: Supervisor::new(logs.clone(), limits.restart_delay_ms.duration()),
            logs,
            tls,
            shutdown: Default::default(),
            started: Instant::now(),
            counters: Default::default(),
            callers: Default::default(),
            histories: Default::default(),
            requests: Arc::new(Semaphore::new(limits.requests_max)),
            settings,
        });
        warnings.iter().for_each(|warning| service.logs.write(None, Level::Warning, warning));
        let served = runtime.block_on(async {
            supervisor::start(&service, &scripts).await?;
            let contact = Contact::new(&service.settings, address, &service.tokens);
            let posted = contact.post(&service.settings.state, address.port())?;
            let (mut tasks, adopt) = (JoinSet::new(), tokio::net::TcpListener::from_std);
            tasks.spawn(supervisor::watch(service.clone()));
            tokio::spawn(crate::monitor::keep_history(service.clone()));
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
            while !stop.load(Relaxed) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            drop(posted);
            service.logs.write(None, Level::Info, "shutting down");
            service.shutdown.cancel();
            _ = tokio::time::timeout(SHUTDOWN_GRACE, tasks.join_all()).await;
            Ok(())
        });
        service.shutdown.cancel();
        runtime.shutdown_background();
        served.and(supervisor::stop(&service).map_err(Error::from))
    }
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

/// The usual limit of 1024 would let connections starve the state of files.
fn allow_open_files(limits: &Limits) {
    let wanted = (3 * (limits.connections_max + net::REFUSALS_MAX) + 4096) as libc::rlim_t;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls only use the struct that they are given.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur < wanted {
            limit.rlim_cur = wanted.min(limit.rlim_max);
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
