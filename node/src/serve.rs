//! `loglane serve`: one node, from start to stop.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use loglane_broker::Broker;
use loglane_broker::cluster::{self, Advertised};
use loglane_console::{Console, Hosts};
use loglane_grpc::Services;
use loglane_guard::Guard;
use loglane_io::{Backend, RealDisk, Sender};
use loglane_lanes::{Fatal, Host, HostConfig, Network, StartError, Tcp};
use loglane_state::metadata::Endpoint;
use loglane_state::{IoBackend, Settings};
use loglane_turns::Commons;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::address::Address;
use crate::cli::Serve;
use crate::error::Error;
use crate::listeners::{KafkaListener, Listeners};
use crate::metrics::Member;
use crate::otlp::Exporter;
use crate::peer_tls::PeerTls;
use crate::stopping::Stopping;
use crate::{http, logging, pod, process};

pub fn run(options: Serve) -> Result<(), Error> {
    let settings = options.common.settings()?;
    let runtime = process::runtime(options.threads)?;
    let exporter = start_observing(&options, &runtime)?;
    process::raise_open_file_limit();
    if let Some(parent) = options.stop_with_parent {
        process::stop_with(parent)?;
    }
    let serving = Box::pin(serve(options, settings));
    let ended = match exporter {
        Some(exporter) => runtime.block_on(exporter.run_beside(serving)),
        None => runtime.block_on(serving),
    };
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    match ended {
        Err(Error::Start(StartError::Stopped)) => Ok(()),
        Err(Error::Fatal(fatal) | Error::Start(StartError::Founding(fatal))) if fatal.restarts() => {
            warn!("{fatal}");
            Err(process::start_again())
        }
        Err(Error::Fatal(fatal @ Fatal::Decommissioned)) => {
            info!("{fatal}");
            Ok(())
        }
        ended => ended,
    }
}

fn start_observing(options: &Serve, runtime: &Runtime) -> Result<Option<Exporter>, Error> {
    let (_within, mut tracing) = (runtime.enter(), None);
    if let Some((collector, ratio)) = options.common.tracing()? {
        tracing = Some(Exporter::new(collector, options.node_id)?);
        loglane_telemetry::start_tracing(ratio);
    }
    let (tracer, exporter) = tracing.unzip();
    logging::start(options.common.log.as_deref(), options.log_format, tracer)?;
    Ok(exporter)
}

async fn serve(options: Serve, settings: Settings) -> Result<(), Error> {
    let stopping = Stopping::on_signals(Duration::from_secs(options.stop_wait.into()))?;
    let signal = stopping.begun.clone();
    let backend = backend(settings.io_backend)?;
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    let width = process::width(threads);
    info!(cores = process::cores(), threads, memory_budget_bytes = settings.memory_budget_bytes, "starting");
    let guard = options.security.open(&settings)?;
    let _reloading = AbortOnDropHandle::new(tokio::spawn(guard.clone().keep_reloading()));
    let listeners = Listeners::bind(&options, &guard).await?;
    let (advertised, peers) = (listeners.kafka_address(&options)?, listeners.peers(&options)?);
    let (grpc_address, named) = (listeners.grpc_address(&options)?, listeners.named_addresses(&options)?);
    let Listeners { kafka, grpc, peer, http } = listeners;

    let own_names = [&http.address, &advertised, &grpc_address].map(|address| address.host.as_str());
    // A site that points its name here has neither a login nor a certificate for that name.
    let hosts = match guard.needs_login() && options.http_hosts.is_empty() {
        true => Hosts::Any,
        false => Hosts::new(options.http_hosts.iter().map(String::as_str).chain(own_names)),
    };
    let page = Arc::new(http::Page::new(backend, signal.clone(), Console::new(hosts), guard.clone()));
    let _http = AbortOnDropHandle::new(tokio::spawn(http::serve(http.socket, page.clone())));
    let network: Arc<dyn Network> = match guard.has_peer_tls() {
        true => Arc::new(PeerTls::start(peer.socket, guard.clone())),
        false => Arc::new(Tcp(peer.socket)),
    };
    let configure = |node, peers| HostConfig {
        node,
        data_dir: options.data_dir.clone(),
        peers,
        network: network.clone(),
        disk: Arc::new(RealDisk::new(backend)),
        store: loglane_store::Options {
            tail_cache_bytes: settings.tail_cache_bytes(),
            index_cache_bytes: settings.index_cache_bytes(),
            cold_reads: loglane_store::Options::default().cold_reads.max(threads),
            ..Default::default()
        },
        raft_log_retention_bytes: settings.raft_log_retention_bytes,
        width,
    };
    let mut id = options.node_id;
    let host = loop {
        let Some(member) = &options.join else { break Host::start(configure(id, peers), signal).await? };
        let own = peers.values().map(|address| (id, address.clone())).collect();
        match Host::join(configure(id, own), member.to_string(), signal.clone()).await {
            Ok(host) => break host,
            Err(error) => id = options.ordinal.and(pod::next_id(&error)).ok_or(error)?,
        }
    };
    let node = Node {
        host: &host,
        page: &page,
        guard,
        kafka: advertised,
        named,
        grpc: grpc_address,
        http: http.address,
        stopping,
    };
    let ended = node.run(settings, kafka, grpc.socket, Sender::new(backend, width)).await;
    host.close().await;
    ended
}

/// A member of a founded cluster.
struct Node<'a> {
    host: &'a Host,
    page: &'a http::Page,
    guard: Arc<Guard>,
    kafka: Address,
    named: BTreeMap<String, Endpoint>,
    grpc: Address,
    http: Address,
    stopping: Stopping,
}

impl Node<'_> {
    async fn run(
        self,
        settings: Settings,
        kafka: Vec<KafkaListener>,
        grpc: TcpListener,
        sender: Sender,
    ) -> Result<(), Error> {
        let me = Advertised { host: self.kafka.host.clone(), port: self.kafka.port };
        let me =
            cluster::Listeners { kafka: me, named: self.named.clone(), grpc: Some(self.grpc.to_string()) };
        let broker = Broker::start(self.host.clone(), settings, me).await?;
        self.guard.attach(broker.clone());
        let (commons, stop) =
            (Arc::new(Commons::start(broker.settings(), self.guard.clone())), CancellationToken::new());
        broker.start_surveys();
        let services = Services::new(broker.clone(), commons.clone(), stop.clone()).await;
        let member = Member { host: self.host.clone(), broker: broker.clone(), commons: commons.clone() };
        self.page.show(member, services.clone());
        let kafka = kafka.into_iter().map(|listener| (listener.kind, listener.bound.socket)).collect();
        let kafka = loglane_kafka::serve(kafka, broker.clone(), commons, sender, stop.clone());
        let grpc = services.serve(grpc, self.stopping.begun.clone());
        let mut listeners = tokio::spawn(async { tokio::join!(kafka, grpc) });

        let until_signal = async {
            if self.stopping.begun.run_until_cancelled(broker.ready()).await.is_some() {
                self.stopping.consult(&broker);
                let (id, Self { kafka, grpc, http, .. }) = (broker.node_id(), &self);
                logging::announce(format_args!(
                    "node {id} is ready: Kafka on {kafka}, gRPC on {grpc}, HTTP on {http}"
                ));
                self.stopping.begun.cancelled().await;
            }
            info!("stopping");
            // Clients stay connected meanwhile, so that they learn of the new leaders from this node.
            self.host.hand_over().await;
            stop.cancel();
            std::future::pending().await
        };
        let ended = tokio::select! {
            fatal = self.host.failed() => Err(Error::Fatal(fatal)),
            fatal = broker.failed() => Err(Error::Fatal(fatal)),
            ended = &mut listeners => ended.map(drop).map_err(|error| Error::Failed(format!("a listener failed: {error}"))),
            never = until_signal => never,
        };
        listeners.abort();
        stop.cancel();
        broker.stop().await;
        ended
    }
}

fn backend(setting: IoBackend) -> Result<Backend, Error> {
    match setting {
        IoBackend::Plain => Ok(Backend::Plain),
        IoBackend::Auto => Ok(Backend::detect()),
        IoBackend::Uring if Backend::detect() == Backend::Uring => Ok(Backend::Uring),
        IoBackend::Uring => Err(Error::Failed(
            "io.backend is io_uring, which is unavailable here; allow it, or use auto".into(),
        )),
    }
}
