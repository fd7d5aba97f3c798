//! A RabbitMQ of the test's own, with a password and TLS. It and its port mapper listen on loopback alone.

use std::net::TcpStream;
use std::process::Command;

use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection};

use crate::certificates;
use crate::daemon::{Daemon, free_port};
use crate::harness::Sandbox;

pub const PASSWORD: &str = "sesame-7f3";

pub struct Broker {
    pub daemon: Daemon,
    _port_mapper: Daemon,
    pub url: String,
    pub tls_url: String,
    /// It has `ca.pem`.
    pub folder: Sandbox,
}

fn listens(port: u16) -> impl Fn() -> bool {
    move || TcpStream::connect(("127.0.0.1", port)).is_ok()
}

impl Broker {
    pub fn start() -> Self {
        let (folder, [port, tls_port, mapper_port, cluster_port]) = (Sandbox::new(), [(); 4].map(|()| free_port()));
        let path = |name: &str| folder.path(name).display().to_string();
        certificates::make(&folder);
        let settings = [
            format!("listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}"),
            format!("ssl_options.certfile = {}\nssl_options.keyfile = {}", path("server.pem"), path("server.key")),
            format!("default_user = tine\ndefault_pass = {PASSWORD}\n"),
        ];
        folder.write("rabbitmq.conf", settings.join("\n"));
        folder.write("plugins", "[].");
        let mut mapper = Command::new("epmd");
        mapper.args(["-address", "127.0.0.1", "-port", &mapper_port.to_string()]);
        let port_mapper = Daemon::start(mapper, folder.path("epmd.log"), listens(mapper_port));
        let mut command = Command::new(std::env::var("TINE_TEST_RABBITMQ").unwrap());
        command.current_dir(folder.path("")).envs([
            ("HOME", path("")),
            ("ERL_EPMD_ADDRESS", "127.0.0.1".into()),
            ("ERL_EPMD_PORT", mapper_port.to_string()),
            ("ERL_FLAGS", "+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}".into()),
            ("RABBITMQ_NODENAME", "tine@localhost".into()),
            ("RABBITMQ_DIST_PORT", cluster_port.to_string()),
            ("RABBITMQ_CONF_ENV_FILE", path("none")),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", path("none.config")),
            ("RABBITMQ_CONFIG_FILE", path("rabbitmq.conf")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", path("plugins")),
            ("RABBITMQ_MNESIA_BASE", path("data")),
            ("RABBITMQ_LOG_BASE", path("")),
            ("RABBITMQ_LOGS", "-".into()),
            // So the script becomes the broker, whose ports are then closed by the time that a kill returns.
            ("RUNNING_UNDER_SYSTEMD", "true".into()),
        ]);
        Self {
            daemon: Daemon::start(command, folder.path("log"), move || listens(port)() && listens(tls_port)()),
            _port_mapper: port_mapper,
            url: format!("amqp://tine:{PASSWORD}@127.0.0.1:{port}"),
            tls_url: format!("amqps://tine:{PASSWORD}@localhost:{tls_port}"),
            folder,
        }
    }

    pub fn with_channel<T>(&self, work: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> T {
        let session = async {
            let connection = Connection::connect(&self.url, Default::default()).await?;
            let outcome = work(&connection.create_channel().await?).await?;
            connection.close(200, "".into()).await.map(|()| outcome)
        };
        tokio::runtime::Runtime::new().unwrap().block_on(session).unwrap()
    }

    pub fn declare(&self, queue: &str, arguments: FieldTable) {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        self.with_channel(async |channel| channel.queue_declare(queue.into(), durable, arguments).await);
    }

    /// Each message is an id, which may be empty, and a body. They are on disk when this returns.
    pub fn publish(&self, queue: &str, messages: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) {
        self.with_channel(async |channel| {
            channel.confirm_select(Default::default()).await?;
            for (id, body) in messages {
                let mut properties = BasicProperties::default().with_delivery_mode(2);
                if !id.as_ref().is_empty() {
                    properties = properties.with_message_id(id.as_ref().into());
                }
                let body = body.as_ref().as_bytes();
                channel.basic_publish("".into(), queue.into(), Default::default(), body, properties).await?;
            }
            channel.wait_for_confirms().await
        });
    }

    /// Empties a queue.
    pub fn take(&self, queue: &str) -> Vec<(BasicProperties, String)> {
        self.with_channel(async |channel| {
            let mut messages = Vec::new();
            while let Some(got) = channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await? {
                messages.push((got.delivery.properties, String::from_utf8(got.delivery.data).unwrap()));
            }
            Ok(messages)
        })
    }
}
