"""A real cluster, real Kafka clients and a headless browser."""

import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from playwright.sync_api import Browser, sync_playwright

# Only a failing test waits this long.
PATIENCE_S = 90
POISON = b"poison"
ADMIN, ADMIN_PASSWORD = "admin", "the password of admin"
# Without these Chromium calls home.
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@dataclass
class Node:
    pid: int
    kafka: str
    grpc: str
    http: str


@dataclass
class Record:
    value: bytes | None
    key: bytes | None = None
    partition: int = 0
    timestamp_ms: int = 0
    headers: tuple[tuple[str, bytes], ...] = ()


@dataclass
class Cluster:
    binary: str
    nodes: list[Node]
    data: Path
    # What the command line needs to be let in.
    login: tuple[str, ...] = ()

    @property
    def servers(self) -> str:
        return ",".join(node.kafka for node in self.nodes)

    def run(self, *arguments: str, stdin: str = "") -> str:
        """Runs a client command, and gives its output."""
        command = [self.binary, *arguments, *self.login, "--server", self.nodes[0].grpc, "--timeout", f"{PATIENCE_S}s"]
        return subprocess.run(command, check=True, input=stdin, stdout=subprocess.PIPE, text=True).stdout

    def create(self, topic: str, partitions: int, records: Iterable[Record] = ()) -> None:
        self.run("topic", "create", topic, "-p", str(partitions), "--if-not-exists")
        self.write(topic, records)

    def write(self, topic: str, records: Iterable[Record]) -> None:
        outcomes: list[KafkaError | None] = []
        producer = Producer({"bootstrap.servers": self.servers, "enable.idempotence": True, "log_level": 0})
        for it in records:
            producer.produce(
                topic,
                it.value,
                it.key,
                partition=it.partition,
                timestamp=it.timestamp_ms,
                headers=list(it.headers),
                on_delivery=lambda error, _: outcomes.append(error),
            )
        assert producer.flush(PATIENCE_S) == 0 and not any(outcomes), outcomes

    @contextmanager
    def member(self, group: str, topic: str, client_id: str = "worker") -> Iterator[None]:
        """Runs a consumer that commits each record, and that tries a poisoned one for ever."""
        settings = {"bootstrap.servers": self.servers, "group.id": group, "client.id": client_id, "log_level": 0}
        quick = {"heartbeat.interval.ms": 300, "fetch.wait.max.ms": 100, "auto.commit.interval.ms": 100}
        consumer = Consumer({**settings, **quick, "auto.offset.reset": "earliest", "enable.auto.offset.store": False})
        consumer.subscribe([topic])
        stop = threading.Event()

        def process(record: Message) -> None:
            if record.value() == POISON:
                consumer.seek(TopicPartition(topic, record.partition() or 0, record.offset() or 0))
                stop.wait(0.1)
            else:
                consumer.store_offsets(record)

        def work() -> None:
            while not stop.is_set():
                record = consumer.poll(0.1)
                try:
                    if record is not None and not record.error():
                        process(record)
                except KafkaException:
                    # The partition has just been taken away.
                    continue
            consumer.close()

        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        try:
            yield
        finally:
            stop.set()
            worker.join(PATIENCE_S)


def base_port() -> int:
    """A free port for `loglane dev` to count on from, below those that the kernel gives to connections."""
    for base in random.sample(range(20_000, 30_000, 4), 100):
        try:
            with ExitStack() as taken:
                for port in (base + 100 * node + listener for node in range(3) for listener in range(4)):
                    taken.enter_context(socket.create_server(("127.0.0.1", port)))
            return base
        except OSError:
            continue
    raise OSError("no free ports")


@contextmanager
def launch(*command: str) -> Iterator[tuple[int, str]]:
    """Runs a server. Gives its process id, and what it has said until it was ready."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while server.stdout and "is ready" not in said and (line := server.stdout.readline()):
                said += line
            assert "is ready" in said, f"{command} did not start: {said}"
            yield server.pid, said
        finally:
            server.terminate()


@contextmanager
def start_cluster(*settings: str) -> Iterator[Cluster]:
    """Three nodes."""
    binary = os.environ["LOGLANE_BINARY"]
    with tempfile.TemporaryDirectory(prefix="loglane-console-") as data:
        flags = ["--nodes=3", f"--base-port={base_port()}", f"--data-dir={data}", *(f"--set={it}" for it in settings)]
        with launch(binary, "dev", *flags) as (_, said):
            rows = re.findall(r"^\d +(\d+) +(\S+) +(\S+) +(http\S+)$", said, re.MULTILINE)
            yield Cluster(binary, [Node(int(pid), kafka, grpc, http) for pid, kafka, grpc, http in rows], Path(data))


@contextmanager
def start_secured() -> Iterator[Cluster]:
    """One node with TLS and logins, which the command line reaches as its super user."""
    binary, base = os.environ["LOGLANE_BINARY"], base_port()
    kafka, grpc, peer, http = (f"127.0.0.1:{base + listener}" for listener in range(4))
    with tempfile.TemporaryDirectory(prefix="loglane-console-") as data:
        pem, key, users, password = (Path(data, name) for name in ("node.pem", "node.key", "users", "password"))
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=node".split()
        uses = ["-addext", "basicConstraints=CA:false", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(["openssl", *request, *uses, "-keyout", key, "-out", pem], check=True, capture_output=True)
        users.write_text(f"{ADMIN}:{ADMIN_PASSWORD}")
        password.write_text(ADMIN_PASSWORD)
        flags = [f"--kafka-listen={kafka}", f"--grpc-listen={grpc}", f"--peer-listen={peer}", f"--http-listen={http}"]
        flags += [f"--tls-cert={pem}", f"--tls-key={key}", f"--super-users={users}", f"--data-dir={data}/node"]
        with launch(binary, "serve", "--log=warn", *flags) as (pid, _):
            login = (f"--ca-file={pem}", f"--user={ADMIN}", f"--password-file={password}")
            yield Cluster(binary, [Node(pid, kafka, grpc, f"https://{http}")], Path(data), login)


@contextmanager
def start_browser() -> Iterator[Browser]:
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "Chromium is needed: install it, or name it in the variable CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)
