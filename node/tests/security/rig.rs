//! A secured cluster, with its certificates and its users.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest};
use loglane_state::access::{Operation, Pattern, Permission, Resource, ResourceType};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Process, loglane};
use crate::support::{Client, Topic, create_topics, eventually, new_topic};

/// The super user. The cluster also stores `ann`, whom tests give ACLs, and `bob`, who has none.
pub const ROOT: &str = "root";

pub type Grant = (Operation, Resource<'static>);

/// `ca` signs `node`, and `clients` signs `ann`. Each has a `.pem` and a `.key`.
pub struct Rig {
    pub nodes: Vec<Node>,
    pub dir: TempDir,
    pub host: Ipv4Addr,
    granter: Mutex<Option<Client>>,
}

pub struct Node {
    pub process: Process,
    /// SASL_SSL.
    pub kafka: SocketAddr,
    /// SASL_PLAINTEXT.
    pub sasl: SocketAddr,
    /// SSL, by client certificate.
    pub certs: SocketAddr,
    /// PLAINTEXT, advertised as `open-ID.example:1`.
    pub open: SocketAddr,
    pub grpc: SocketAddr,
    pub peer: SocketAddr,
    pub http: SocketAddr,
    arguments: String,
}

pub fn password(user: &str) -> String {
    format!("s3cret-of-{user}")
}

impl Rig {
    /// Only the files.
    pub fn new() -> Self {
        // On an address of its own, no outgoing connection can take a port before its node binds it.
        let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
        let rig = Self {
            nodes: Vec::new(),
            granter: Mutex::default(),
            dir: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            host,
        };
        rig.certify("ca", None);
        rig.certify("clients", None);
        rig.certify("node", Some("ca"));
        rig.certify("ann", Some("clients"));
        rig.replace("users", format!("{ROOT}:{}\n", password(ROOT)));
        rig
    }

    pub fn start(count: usize) -> Self {
        let mut rig = Self::new();
        rig.launch(count, "");
        for user in ["ann", "bob"] {
            assert_eq!(rig.command(ROOT, &format!("user set {user}"), &password(user)).0, Some(0));
        }
        rig
    }

    pub fn launch(&mut self, count: usize, flags: &str) {
        let reserved: Vec<_> = (0..7 * count).map(|_| TcpListener::bind((self.host, 0)).unwrap()).collect();
        let addresses: Vec<_> = reserved.into_iter().map(|listener| listener.local_addr().unwrap()).collect();
        let per_node = || (1..).zip(addresses.as_chunks::<7>().0);
        let peers =
            per_node().map(|(id, [.., peer, _])| format!("{id}={peer}")).collect::<Vec<_>>().join(",");
        for (id, &[kafka, sasl, certs, open, grpc, peer, http]) in per_node() {
            let arguments = format!(
                "serve --node-id {id} --data-dir data-{id} --peers {peers} --log debug,h2=off,hyper=off \
                 --kafka-listen {kafka} --grpc-listen {grpc} --peer-listen {peer} --http-listen {http} \
                 --kafka-listeners sasl={sasl},certs={certs},open={open} \
                 --kafka-protocols sasl=sasl_plaintext,certs=SSL,open=PLAINTEXT \
                 --kafka-advertised-listeners open=open-{id}.example:1 \
                 --tls-cert node.pem --tls-key node.key --peer-tls-ca ca.pem --tls-client-ca clients.pem \
                 --super-users users --set login.timeout.ms=120000,offsets.topic.num.partitions=3 {flags}"
            );
            let process = Process::start(&mut loglane(self.dir.path(), &arguments));
            self.nodes.push(Node { process, kafka, sasl, certs, open, grpc, peer, http, arguments });
        }
        self.nodes.iter_mut().for_each(|node| drop(node.process.ready()));
    }

    pub fn restart(&mut self, at: usize) {
        self.granter = Mutex::default();
        let node = &mut self.nodes[at];
        assert!(node.process.stop(Signal::TERM).success());
        node.process = Process::start(&mut loglane(self.dir.path(), &node.arguments));
        node.process.ready();
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.dir.path().join(file)
    }

    /// In one step, as Kubernetes renews a mounted secret.
    pub fn replace(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path("next"), contents).unwrap();
        fs::rename(self.path("next"), self.path(file)).unwrap();
    }

    /// Makes a key and a certificate with this common name. Without a `signer` it is an authority.
    pub fn certify(&self, name: &str, signer: Option<&str>) {
        let mut arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 -subj /O=tests/CN={name} \
             -keyout {name}.key -out {name}.pem"
        );
        arguments.extend(signer.map(|signer| {
            let extensions =
                format!("-addext basicConstraints=CA:false -addext subjectAltName=IP:{}", self.host);
            format!(" -CA {signer}.pem -CAkey {signer}.key {extensions}")
        }));
        let made = Command::new("openssl")
            .args(arguments.split_whitespace())
            .current_dir(&self.dir)
            .output()
            .unwrap();
        assert!(made.status.success(), "{made:?}");
    }

    /// Runs a client command as `user`, and gives its exit code and all that it printed.
    pub fn command(&self, user: &str, arguments: &str, input: &str) -> (Option<i32>, String) {
        let mut command = self.anonymous_command(&format!("{arguments} --user {user}"), input);
        finish(command.env("LOGLANE_PASSWORD", password(user)))
    }

    pub fn anonymous_command(&self, arguments: &str, input: &str) -> Command {
        let stdin = tempfile::NamedTempFile::new().unwrap();
        fs::write(&stdin, input).unwrap();
        let common = format!("--server {} --ca-file ca.pem --timeout 60s", self.nodes[0].grpc);
        let mut command = loglane(self.dir.path(), &format!("{arguments} {common}"));
        command.stdin(stdin.reopen().unwrap());
        command
    }

    /// A Kafka connection to the first node, logged in by PLAIN over TLS.
    pub fn kafka(&self, user: &str) -> Client {
        self.kafka_at(self.nodes[0].kafka, user)
    }

    pub fn kafka_at(&self, address: SocketAddr, user: &str) -> Client {
        let mut client = Client::connect(self.tunnel(address, None).unwrap().address);
        assert_eq!(client.plain(user, &password(user)), None);
        client
    }

    pub fn topic(&self, name: &str, partitions: i32) -> Topic {
        let (mut root, topic) = (self.kafka(ROOT), new_topic(name, partitions, &[]));
        eventually("the topic exists", || {
            root.call(7, &create_topics(vec![topic.clone()]));
            let described = root.describe(&topic.name);
            (described.error_code == 0).then(|| Topic { name: topic.name.clone(), id: described.topic_id })
        })
    }

    /// Leaves `ann` with these ACLs, and nobody with any other.
    pub fn grant(&self, grants: &[Grant]) {
        let mut root = self.granter.lock().unwrap();
        let root = root.get_or_insert_with(|| self.kafka(ROOT));
        let all = DeleteAclsFilter::default()
            .with_resource_type_filter(ResourceType::Any as i8)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(Pattern::Any as i8)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(Operation::Any as i8)
            .with_permission_type(Permission::Any as i8);
        let deleted =
            root.call(3, &DeleteAclsRequest::default().with_filters(vec![all])).filter_results.remove(0);
        assert!(
            deleted.error_code == 0 && deleted.matching_acls.iter().all(|acl| acl.error_code == 0),
            "{deleted:?}"
        );
        let request = CreateAclsRequest::default().with_creations(grants.iter().map(creation).collect());
        let created = root.call(3, &request).results;
        assert!(created.iter().all(|result| result.error_code == 0), "{created:?}");
    }

    pub fn await_log(&self, text: &str) {
        eventually(text, || self.nodes[0].process.stderr().contains(text).then_some(()));
    }
}

pub fn creation(&(operation, resource): &Grant) -> AclCreation {
    AclCreation::default()
        .with_resource_type(resource.kind() as i8)
        .with_resource_name(resource.name().into())
        .with_resource_pattern_type(Pattern::Literal as i8)
        .with_principal("User:ann".into())
        .with_host("*".into())
        .with_operation(operation as i8)
        .with_permission_type(Permission::Allow as i8)
}

pub fn finish(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// What a table's row is tried with: all of its grants, and each time all but one.
pub fn trials(needs: &[Grant]) -> impl Iterator<Item = (Vec<Grant>, bool)> {
    let without = |left_out| (needs.iter().copied().filter(|grant| *grant != left_out).collect(), false);
    needs.iter().copied().map(without).chain([(needs.to_vec(), true)])
}
