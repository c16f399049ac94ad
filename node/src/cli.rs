//! The command line. Each flag is also a variable and a key of the configuration file; they win in that order.

use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, value_parser};
use loglane_kafka::Protocol;
use loglane_records::NodeId;
use loglane_state::Settings;

use crate::address::{Address, Peers, host_name, named, node_id};
use crate::config_file::ConfigFile;
use crate::error::Error;
use crate::logging::Format;
use crate::otlp::Collector;
use crate::pod;
use crate::security::{Security, protocol};

const DEFAULT_TRACE_RATIO: f64 = 0.001;

/// A Kafka-compatible broker cluster in one binary.
#[derive(Parser)]
#[command(name = "loglane", version)]
pub enum Command {
    /// Run one node
    Serve(Box<Serve>),
    /// Run a local cluster of separate processes, until Ctrl-C
    Dev(Dev),
    /// Bring back a cluster that has lost a majority for good; acknowledged records may be lost
    ///
    /// Run it on the data directory of one surviving node, which must be stopped. It first says what may be
    /// lost, and changes nothing without --accept-data-loss.
    UnsafeRecover(UnsafeRecover),
    #[command(flatten)]
    Client(loglane_cli::Command),
}

#[derive(Debug, Args)]
pub struct Serve {
    /// This node's id, which is also its Kafka broker id
    #[arg(long, env = "LOGLANE_NODE_ID", value_name = "ID", default_value = "1", value_parser = node_id)]
    pub node_id: NodeId,

    /// In place of --node-id, a pod's number in its StatefulSet; the id is this, plus 1000 for each decommission
    #[arg(long, env = "LOGLANE_ORDINAL", value_name = "N", conflicts_with = "node_id",
        value_parser = value_parser!(i32).range(0..i64::from(loglane_cli::ORDINALS)))]
    pub ordinal: Option<i32>,

    /// Where this node keeps its data
    #[arg(long, env = "LOGLANE_DATA_DIR", value_name = "DIR", default_value = "./loglane-data")]
    pub data_dir: PathBuf,

    /// The listener for Kafka clients
    #[arg(long, env = "LOGLANE_KAFKA_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    pub kafka_listen: Address,

    /// What Kafka clients should dial, where that differs
    #[arg(long, env = "LOGLANE_KAFKA_ADVERTISE", value_name = "HOST:PORT", value_parser = Address::dialable)]
    pub kafka_advertise: Option<Address>,

    /// Further listeners for Kafka clients; give every node the same names
    #[arg(long, env = "LOGLANE_KAFKA_LISTENERS", value_name = "NAME=HOST:PORT,...", value_delimiter = ',',
        value_parser = |text: &str| named(text, Address::from_str))]
    pub kafka_listeners: Vec<(String, Address)>,

    /// What their clients should dial, where that differs
    #[arg(long, env = "LOGLANE_KAFKA_ADVERTISED_LISTENERS", value_name = "NAME=HOST:PORT,...", value_delimiter = ',',
        value_parser = |text: &str| named(text, Address::dialable))]
    pub kafka_advertised_listeners: Vec<(String, Address)>,

    /// PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL for each; --kafka-listen is named main [default: the safest]
    #[arg(long, env = "LOGLANE_KAFKA_PROTOCOLS", value_name = "NAME=PROTOCOL,...", value_delimiter = ',',
        value_parser = |text: &str| named(text, protocol))]
    pub kafka_protocols: Vec<(String, Protocol)>,

    /// The listener for gRPC clients, this program's other commands among them
    #[arg(long, env = "LOGLANE_GRPC_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:9093")]
    pub grpc_listen: Address,

    /// What gRPC clients should dial to reach this very node, where that differs
    #[arg(long, env = "LOGLANE_GRPC_ADVERTISE", value_name = "HOST:PORT", value_parser = Address::dialable)]
    pub grpc_advertise: Option<Address>,

    /// The listener for other nodes
    #[arg(long, env = "LOGLANE_PEER_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:9094")]
    pub peer_listen: Address,

    /// What other nodes should dial, where that differs; it must be this node's entry in --peers
    #[arg(long, env = "LOGLANE_PEER_ADVERTISE", value_name = "HOST:PORT", value_parser = Address::dialable)]
    pub peer_advertise: Option<Address>,

    /// The listener for the console, /healthz, /readyz and /metrics
    #[arg(long, env = "LOGLANE_HTTP_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:9095")]
    pub http_listen: Address,

    /// Host names under which browsers reach the console, besides localhost and this node's own; * allows any
    #[arg(long, env = "LOGLANE_HTTP_HOSTS", value_name = "NAME,...", value_delimiter = ',', value_parser = host_name)]
    pub http_hosts: Vec<String>,

    /// Every founder's peer address, the same list on each; without it the node is a cluster of one
    #[arg(long, env = "LOGLANE_PEERS", value_name = "ID=HOST:PORT,...")]
    pub peers: Option<Peers>,

    /// The peer address of any member of a running cluster, which this node then joins unless --peers lists it
    #[arg(long, env = "LOGLANE_JOIN", value_name = "HOST:PORT", value_parser = Address::dialable)]
    pub join: Option<Address>,

    /// Allow listeners beyond loopback, that do not ask who is there
    #[arg(long, env = "LOGLANE_INSECURE", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1,
        require_equals = true, default_value = "false", default_missing_value = "true",
        value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub insecure: bool,

    /// Threads that serve requests [default: 1 on up to three cores, else one per core]
    #[arg(long, env = "LOGLANE_THREADS", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// Whether the log is for people, or has a JSON object on each line
    #[arg(
        long,
        env = "LOGLANE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: Format,

    /// After SIGTERM, serve for up to this long while other nodes are down or behind and so need this one
    #[arg(long, env = "LOGLANE_STOP_WAIT", value_name = "SECONDS", default_value = "0")]
    pub stop_wait: u32,

    /// Stop when the process with this id, which must be the parent, ends
    #[arg(long, hide = true)]
    pub stop_with_parent: Option<i32>,

    #[command(flatten)]
    pub common: Common,

    #[command(flatten)]
    pub security: Security,
}

#[derive(Debug, Args)]
pub struct Dev {
    /// How many nodes to run
    #[arg(long, env = "LOGLANE_NODES", default_value = "3", value_parser = value_parser!(u16).range(1..=9))]
    pub nodes: u16,

    /// Holds a directory for each node; it is kept for the next run
    #[arg(long, env = "LOGLANE_DATA_DIR", value_name = "DIR", default_value = "./loglane-dev")]
    pub data_dir: PathBuf,

    /// The first node's Kafka port; its gRPC, peer and HTTP ports follow it, and each next node's are 100 higher
    #[arg(long, env = "LOGLANE_BASE_PORT", value_name = "PORT", default_value = "9092",
        value_parser = value_parser!(u16).range(1..=64_000))]
    pub base_port: u16,

    #[command(flatten)]
    pub common: Common,
}

/// No variable or file stands in for these flags: each is a decision.
#[derive(Debug, Args)]
pub struct UnsafeRecover {
    /// The data directory of a surviving node
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,

    /// The nodes whose disks are gone; those that have come back empty need not be named
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = node_id)]
    pub lost: Vec<NodeId>,

    /// Go ahead
    #[arg(long)]
    pub accept_data_loss: bool,
}

#[derive(Debug, Args)]
pub struct Common {
    /// A broker setting by Kafka's name, such as num.partitions=4; may be repeated [env: LOGLANE_SET]
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<Pairs>,

    /// A TOML file with these flags as its keys, and broker settings under [set]
    #[arg(long, env = "LOGLANE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// What to log: a level, or a filter such as warn,openraft=info
    #[arg(long, env = "LOGLANE_LOG", value_name = "FILTER")]
    pub log: Option<String>,

    /// Turns tracing on, and sends the spans to this collector by OTLP over gRPC, such as http://localhost:4317
    #[arg(long, env = "LOGLANE_OTLP_ENDPOINT", value_name = "URL", hide_env_values = true)]
    otlp_endpoint: Option<String>,

    /// The share of requests to trace, from 0 to 1, of those whose callers give no traceparent [default: 0.001]
    #[arg(long, env = "LOGLANE_TRACE_RATIO", value_name = "RATIO", value_parser = ratio)]
    trace_ratio: Option<f64>,
}

/// `NAME=VALUE`, or several with commas between them.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Pairs(Vec<(String, String)>);

/// Reads flags, variables and the configuration file. For `--help` or a bad flag it exits, as clap does.
pub fn parse() -> Result<Command, Error> {
    let root = Command::command();
    let mut matches = root.clone().get_matches();
    let mut file_settings = Vec::new();
    if let Some((name @ ("serve" | "dev"), given)) = matches.subcommand()
        && let Some(path) = given.get_one::<PathBuf>("config")
    {
        let file = ConfigFile::read(path, root.find_subcommand(name).expect("it was just parsed"))?;
        let is_open =
            |id: &str| given.value_source(id).is_none_or(|source| source == ValueSource::DefaultValue);
        let flags = file.flags.iter().filter(|(id, _)| is_open(id));
        let flags = flags.map(|(id, value)| format!("--{}={value}", id.replace('_', "-")).into());
        // The command line has passed by itself, so a mistake now is the file's.
        matches = root.try_get_matches_from(std::env::args_os().chain(flags)).map_err(|error| {
            let message = error.to_string();
            file.mistake(message.lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        file_settings = file.settings;
    }
    let mut command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let common = match &mut command {
        Command::Serve(serve) => {
            serve.take_place();
            &mut serve.common
        }
        Command::Dev(dev) => &mut dev.common,
        _ => return Ok(command),
    };
    let variable = std::env::var_os("LOGLANE_SET").unwrap_or_default();
    let variable =
        variable.to_string_lossy().parse().map_err(|why| Error::Usage(format!("LOGLANE_SET: {why}")))?;
    // Settings from all three places add up. For one name, the last wins.
    common.set.splice(..0, [Pairs(file_settings), variable]);
    Ok(command)
}

impl Serve {
    /// Flags that a whole cluster shares make a founder of one node, and have the next join.
    fn take_place(&mut self) {
        self.node_id = self.ordinal.map_or(self.node_id, NodeId);
        if self.peers.as_ref().is_some_and(|peers| peers.0.contains_key(&self.node_id)) {
            self.join = None;
        } else if self.join.is_some() {
            self.peers = None;
        }
    }
}

impl Common {
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.set.iter().flat_map(|pairs| &pairs.0).map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Where spans go and how many requests are sampled, if any are.
    pub fn tracing(&self) -> Result<Option<(Collector, f64)>, Error> {
        match (&self.otlp_endpoint, self.trace_ratio) {
            (None, Some(_)) => Err(Error::Usage("--trace-ratio needs --otlp-endpoint".into())),
            (None, None) => Ok(None),
            // clap would quote a URL that it refuses, with any password in it.
            (Some(url), ratio) => match url.parse() {
                Ok(collector) => Ok(Some((collector, ratio.unwrap_or(DEFAULT_TRACE_RATIO)))),
                Err(why) => Err(Error::Usage(format!("--otlp-endpoint: {why}"))),
            },
        }
    }

    pub fn settings(&self) -> Result<Settings, Error> {
        let budget =
            pod::memory_budget(Settings::default().memory_budget_bytes).map(|bytes| bytes.to_string());
        let fitted = budget.as_deref().map(|bytes| ("memory.budget.bytes", bytes));
        Ok(Settings::parse(fitted.into_iter().chain(self.pairs()))?)
    }
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|it| (0.0..=1.0).contains(it)).ok_or("expected a number from 0 to 1")
}

impl FromStr for Pairs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut pairs: Vec<(String, String)> = Vec::new();
        for piece in text.split([',', '\n']).filter(|piece| !piece.trim().is_empty()) {
            match (piece.split_once('='), pairs.last_mut()) {
                (Some((name, value)), _) => pairs.push((name.into(), value.into())),
                // The comma belongs to a list, as in log.cleanup.policy=compact,delete.
                (None, Some((_, value))) => value.extend([",", piece]),
                (None, None) => return Err(format!("expected NAME=VALUE, not {piece:?}")),
            }
        }
        Ok(Self(pairs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_of_a_node_has_its_variable() {
        let root = Command::command();
        let flags =
            ["serve", "dev"].into_iter().flat_map(|name| root.find_subcommand(name).unwrap().get_arguments());
        for flag in flags.filter(|flag| !flag.is_hide_set() && flag.get_id() != "set") {
            let variable = format!("LOGLANE_{}", flag.get_id().as_str().to_uppercase());
            assert_eq!(flag.get_env(), Some(variable.as_ref()));
        }
    }

    #[test]
    fn a_comma_separates_settings_or_continues_a_list() {
        let pair = |name: &str, value: &str| (name.to_string(), value.to_string());
        assert_eq!("a=1,b=x,y\nc=".parse(), Ok(Pairs(vec![pair("a", "1"), pair("b", "x,y"), pair("c", "")])));
        assert!("a".parse::<Pairs>().is_err());
    }
}
