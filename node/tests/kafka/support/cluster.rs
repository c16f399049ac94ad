//! `loglane serve` processes on loopback, or a cluster that already runs.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, Weak};

use kafka_protocol::messages::MetadataRequest;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, PATIENCE, eventually};

/// Nodes are named by their ids, which count from 1 in a cluster that a test starts.
pub struct Cluster {
    nodes: Vec<Node>,
    /// Data and logs, unless the cluster is somebody else's.
    dir: Option<TempDir>,
}

struct Node {
    id: i32,
    kafka: SocketAddr,
    process: Option<Process>,
}

struct Process {
    arguments: Vec<String>,
    grpc: SocketAddr,
    peer: SocketAddr,
    http: SocketAddr,
    log: PathBuf,
    child: Option<Child>,
}

impl Cluster {
    /// Starts a cluster of the test's own, with settings such as `num.partitions=4`, and waits until every
    /// node is ready.
    pub fn start(nodes: i32, settings: &[&str]) -> Self {
        Self::start_with(nodes, |_| settings.iter().map(ToString::to_string).collect())
    }

    /// Like [`Self::start`], with settings for each node by its id.
    pub fn start_with(nodes: i32, settings: impl Fn(i32) -> Vec<String>) -> Self {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let addresses = free_addresses(4 * nodes);
        let per_node = || (1..).zip(addresses.as_chunks::<4>().0);
        let peers: Vec<_> = per_node().map(|(id, [_, _, peer, _])| format!("{id}={peer}")).collect();

        let node = |(id, &addresses): (i32, &[SocketAddr; 4])| {
            Node::start(id, dir.path(), addresses, format!("--peers={}", peers.join(",")), settings(id))
        };
        let mut cluster = Self { nodes: per_node().map(node).collect(), dir: Some(dir) };
        (1..=nodes).for_each(|id| cluster.await_ready(id));
        cluster
    }

    /// Adds a node with the next id through the node `member`, and waits until it is ready.
    pub fn join(&mut self, member: i32) -> i32 {
        let (id, dir) =
            (self.nodes.len() as i32 + 1, self.dir.as_ref().expect("the cluster is the test's own"));
        let (addresses, flag) =
            (free_addresses(4).try_into().unwrap(), format!("--join={}", self.own(member).peer));
        self.nodes.push(Node::start(id, dir.path(), addresses, flag, Vec::new()));
        self.await_ready(id);
        id
    }

    /// Three nodes, shared by the tests that run at the same time; or the cluster at
    /// `KAFKA_TEST_BOOTSTRAP`, of any size. Use names from [`super::unique`] on it.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        shared.upgrade().unwrap_or_else(|| {
            // One test's deleted topics must not set another's partitions moving.
            let cluster = Arc::new(Self::foreign_or_start(3, &["auto.partition.rebalance.enable=false"]));
            *shared = Arc::downgrade(&cluster);
            cluster
        })
    }

    /// Like [`Self::start`], but the cluster at `KAFKA_TEST_BOOTSTRAP` if that is set.
    pub fn foreign_or_start(nodes: i32, settings: &[&str]) -> Self {
        let foreign = std::env::var("KAFKA_TEST_BOOTSTRAP");
        foreign.map_or_else(|_| Self::start(nodes, settings), |bootstrap| Self::discover(&bootstrap))
    }

    fn discover(bootstrap: &str) -> Self {
        let resolve = |address: &str| address.to_socket_addrs().unwrap().next().unwrap();
        let mut client = Client::connect(resolve(bootstrap.split(',').next().unwrap()));
        let brokers = client.call(12, &MetadataRequest::default()).brokers.into_iter();
        let nodes = brokers.map(|broker| Node {
            id: broker.node_id.0,
            kafka: resolve(&format!("{}:{}", broker.host, broker.port)),
            process: None,
        });
        Self { nodes: nodes.collect(), dir: None }
    }

    pub fn ids(&self) -> Vec<i32> {
        self.nodes.iter().map(|node| node.id).collect()
    }

    pub fn address(&self, id: i32) -> SocketAddr {
        self.node(id).kafka
    }

    pub fn grpc(&self, id: i32) -> SocketAddr {
        self.own(id).grpc
    }

    pub fn data_dir(&self, id: i32) -> PathBuf {
        self.own(id).log.with_extension("")
    }

    pub fn client(&self, id: i32) -> Client {
        Client::connect(self.address(id))
    }

    /// A client of the first node that has not been stopped.
    pub fn any(&self) -> Client {
        self.client(self.ids().into_iter().find(|&id| self.runs(id)).expect("a node runs"))
    }

    pub fn runs(&self, id: i32) -> bool {
        let runs = |node: &Node| node.process.as_ref().is_none_or(|process| process.child.is_some());
        self.nodes.iter().any(|node| node.id == id && runs(node))
    }

    /// Whether this is the cluster at `KAFKA_TEST_BOOTSTRAP`.
    pub fn is_foreign(&self) -> bool {
        self.dir.is_none()
    }

    pub fn pid(&self, id: i32) -> Pid {
        let process = self.own(id);
        Pid::from_child(process.child.as_ref().expect("the node runs"))
    }

    /// One of a node's `loglane_NAME_total` metrics.
    pub fn counter(&self, id: i32, name: &str) -> u64 {
        self.gauge(id, &format!("{name}_total"))
    }

    /// One of a node's `loglane_NAME` metrics.
    pub fn gauge(&self, id: i32, name: &str) -> u64 {
        let (page, start) = (self.own(id).get("/metrics").unwrap(), format!("loglane_{name} "));
        page.lines().find_map(|line| line.strip_prefix(&start)).expect("the metric exists").parse().unwrap()
    }

    /// All that a node has logged, across restarts.
    pub fn log(&self, id: i32) -> String {
        fs::read_to_string(&self.own(id).log).unwrap()
    }

    pub fn signal(&self, id: i32, signal: Signal) {
        kill_process(self.pid(id), signal).unwrap();
    }

    /// Ends a node as `kill -9` does.
    pub fn kill(&mut self, id: i32) {
        self.signal(id, Signal::KILL);
        self.await_exit(id);
    }

    pub fn await_exit(&mut self, id: i32) -> ExitStatus {
        let process = self.process(id);
        let status = eventually("the node exits", || process.child.as_mut().unwrap().try_wait().unwrap());
        process.child = None;
        status
    }

    /// Starts stopped nodes again, and waits until they are ready.
    pub fn restart(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self.respawn(id));
        ids.iter().for_each(|&id| self.await_ready(id));
    }

    /// Starts a stopped node again, without waiting for it.
    pub fn respawn(&mut self, id: i32) {
        self.process(id).spawn();
    }

    fn await_ready(&mut self, id: i32) {
        let process = self.process(id);
        eventually("the node is ready", || {
            let exit = process.child.as_mut().unwrap().try_wait().unwrap();
            assert_eq!(exit, None, "node {id} has exited");
            process.is_ready().then_some(())
        });
    }

    fn node(&self, id: i32) -> &Node {
        self.nodes.iter().find(|node| node.id == id).expect("a node has this id")
    }

    fn own(&self, id: i32) -> &Process {
        self.node(id).process.as_ref().expect("the test has started this node")
    }

    fn process(&mut self, id: i32) -> &mut Process {
        let node = self.nodes.iter_mut().find(|node| node.id == id);
        node.and_then(|node| node.process.as_mut()).expect("the test has started this node")
    }
}

impl Node {
    /// `membership` is the flag that says which cluster it is in.
    fn start(
        id: i32,
        dir: &Path,
        addresses: [SocketAddr; 4],
        membership: String,
        settings: Vec<String>,
    ) -> Self {
        let [kafka, grpc, peer, http] = addresses;
        let mut arguments = vec![
            format!("--node-id={id}"),
            format!("--data-dir={}", dir.join(id.to_string()).display()),
            format!("--kafka-listen={kafka}"),
            format!("--grpc-listen={grpc}"),
            format!("--peer-listen={peer}"),
            format!("--http-listen={http}"),
            membership,
        ];
        arguments.extend(settings.iter().map(|setting| format!("--set={setting}")));
        let mut process =
            Process { arguments, grpc, peer, http, log: dir.join(format!("{id}.log")), child: None };
        process.spawn();
        Self { id, kafka, process: Some(process) }
    }
}

fn free_addresses(count: i32) -> Vec<SocketAddr> {
    // On an address of its own, no outgoing connection can take a port before its node binds it.
    let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    let reserved: Vec<_> = (0..count).map(|_| TcpListener::bind((host, 0)).unwrap()).collect();
    reserved.into_iter().map(|listener| listener.local_addr().unwrap()).collect()
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in &mut self.nodes {
            let Some(process) = &mut node.process else { continue };
            if let Some(mut child) = process.child.take() {
                child.kill().and_then(|()| child.wait()).ok();
            }
            if std::thread::panicking() {
                let log = fs::read_to_string(&process.log).unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                eprintln!("--- node {}\n{}", node.id, lines[lines.len().saturating_sub(15)..].join("\n"));
            }
        }
    }
}

impl Process {
    fn spawn(&mut self) {
        assert!(self.child.is_none(), "the node runs already");
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_loglane"));
        command.arg("serve").args(&self.arguments).stdout(log.try_clone().unwrap()).stderr(log);
        self.child = Some(command.spawn().unwrap());
    }

    fn is_ready(&self) -> bool {
        self.get("/readyz").is_ok_and(|answer| answer.starts_with("HTTP/1.1 200"))
    }

    /// The whole answer to an HTTP request.
    fn get(&self, path: &str) -> std::io::Result<String> {
        let mut socket = TcpStream::connect(self.http)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(
            format!("GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").as_bytes(),
        )?;
        std::io::read_to_string(socket)
    }
}
