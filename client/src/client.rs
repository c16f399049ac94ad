//! The way in: a cluster's addresses, and what producers, consumers and the admin client share.

use std::sync::Arc;
use std::time::Duration;

use crate::admin::Admin;
use crate::channel::Login;
use crate::cluster::{Cluster, Settings};
use crate::{ConsumerBuilder, Error, ProducerBuilder, Result, Tls};

const DEFAULT_PORT: u16 = 9093;

/// The connections to one cluster. Clones share them.
#[derive(Clone, Debug)]
pub struct Client {
    cluster: Arc<Cluster>,
}

impl Client {
    /// Connects with the default settings. `servers` is as for [`Client::builder`].
    pub async fn connect(servers: &str) -> Result<Self> {
        Self::builder(servers).connect().await
    }

    /// `servers` is one `HOST:PORT`, or several with commas between them. Any node will do, and so will a
    /// proxy. The port is 9093 if it is left out.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let client = loglane_client::Client::builder("node1:9093, node2:9093")
    ///     .client_id("billing")
    ///     .timeout(Duration::from_secs(10))
    ///     .connect_lazy()?;
    /// # Ok::<(), loglane_client::Error>(())
    /// ```
    pub fn builder(servers: &str) -> ClientBuilder {
        let settings = Settings {
            client_id: "loglane-client".into(),
            timeout: Duration::from_secs(30),
            silence: Duration::from_secs(5),
            is_direct: true,
            tls: None,
            login: None,
        };
        ClientBuilder {
            servers: servers.into(),
            connect_timeout: Duration::from_secs(10),
            tls: None,
            settings,
        }
    }

    /// Starts to build a producer.
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder::new(self.cluster.clone())
    }

    /// Starts to build a consumer.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder::new(self.cluster.clone())
    }

    /// Manages topics, groups and nodes.
    pub fn admin(&self) -> Admin {
        Admin::new(self.cluster.clone())
    }
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    servers: String,
    connect_timeout: Duration,
    tls: Option<Tls>,
    settings: Settings,
}

impl ClientBuilder {
    /// The name by which operators see this program's consumers, and give it a quota.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.settings.client_id = id.into();
        self
    }

    /// How long an admin call, a commit or a seek is retried. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long [`connect`](Self::connect) goes on starting new attempts. The default is 10 seconds.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// How long a connection may leave pings unanswered before its work goes elsewhere. The default is
    /// 5 seconds.
    pub fn silence_timeout(mut self, timeout: Duration) -> Self {
        self.settings.silence = timeout;
        self
    }

    /// Whether to dial nodes at the addresses that they advertise, which saves a hop. That is the default;
    /// a node that cannot be reached so is reached through the others. With `false`, only the given
    /// servers are ever dialled.
    pub fn direct(mut self, direct: bool) -> Self {
        self.settings.is_direct = direct;
        self
    }

    /// Connects over TLS.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Logs in with a password. That takes TLS, so it turns [`Tls::default`] on unless [`tls`](Self::tls) is given.
    pub fn login(mut self, user: &str, password: &str) -> Self {
        self.settings.login = Some(Login::new(user, password));
        self.tls.get_or_insert_default();
        self
    }

    /// Returns once a node has answered.
    pub async fn connect(self) -> Result<Client> {
        let patience = self.connect_timeout;
        let client = self.connect_lazy()?;
        client.cluster.connect(patience).await?;
        Ok(client)
    }

    /// Checks the settings, and leaves connecting to the first call that needs it.
    pub fn connect_lazy(mut self) -> Result<Client> {
        bounded("timeout", self.settings.timeout)?;
        bounded("silence_timeout", self.settings.silence)?;
        let servers = self.servers.split(',').map(str::trim).filter(|server| !server.is_empty());
        let servers = servers.map(address).collect::<Result<Vec<_>>>()?;
        if servers.is_empty() {
            return Err(Error::invalid("no server is named; give HOST:PORT, such as 127.0.0.1:9093"));
        }
        self.settings.tls = self.tls.as_ref().map(Tls::connector).transpose()?;
        Ok(Client { cluster: Arc::new(Cluster::new(servers, self.settings)) })
    }
}

/// A setting's length of time as the protocol's milliseconds, in which 0 would mean the default.
pub(crate) fn bounded(setting: &str, length: Duration) -> Result<u32> {
    let milliseconds = i32::try_from(length.as_millis()).ok().filter(|&ms| ms > 0);
    milliseconds.map(i32::cast_unsigned).ok_or_else(|| {
        Error::invalid(format!("{setting} must be between a millisecond and 24 days, not {length:?}"))
    })
}

fn address(text: &str) -> Result<String> {
    let lower = text.to_lowercase();
    let bare = lower.strip_prefix("http://").unwrap_or(&lower).trim_end_matches('/');
    let (host, port) = match bare.rsplit_once(':') {
        Some((host, port)) if !bare.ends_with(']') => {
            (host, port.parse().ok().filter(|&port: &u16| port > 0))
        }
        _ => (bare, Some(DEFAULT_PORT)),
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) => ip.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.bytes().all(|c| c.is_ascii_alphanumeric() || b".-_".contains(&c)),
    };
    match port {
        Some(port) if is_host => Ok(format!("{host}:{port}")),
        _ => Err(Error::invalid(format!(
            "a server is HOST:PORT, such as 127.0.0.1:9093 or [::1]:9093, not {text:?}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_have_a_scheme_or_lack_a_port() {
        for (text, expected) in [("Node-1", "node-1:9093"), ("HTTP://a:1/", "a:1"), ("[::1]", "[::1]:9093")] {
            assert_eq!(address(text).unwrap(), expected);
        }
    }

    #[test]
    fn malformed_servers_are_refused() {
        for text in ["", " , ", ":9093", "a:0", "a:65536", "::1:9093", "https://a:1", "a:1/path", "a b:1"] {
            assert!(Client::builder(text).connect_lazy().is_err(), "{text}");
        }
    }
}
