"""librdkafka consumers, a thread each, behind the line protocol of members.go."""

import os
import queue
import sys
import threading
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

# librdkafka tells its user of these, and then joins again by itself. A broker may answer a JoinGroup with the second.
PASSING = (KafkaError._MAX_POLL_EXCEEDED, KafkaError.REBALANCE_IN_PROGRESS)


class Member:
    def __init__(self, name: str) -> None:
        self.name = name
        self.orders: queue.SimpleQueue[list[str]] = queue.SimpleQueue()

    def report(self, *words: object) -> None:
        os.write(1, (" ".join(map(str, [self.name, *words])) + "\n").encode())

    def run(self, subscription: str, *pairs: str) -> None:
        try:
            settings = dict(pair.split("=", 1) for pair in pairs)
            self.commit = settings.pop("commit")
            settings |= {"bootstrap.servers": sys.argv[1], "client.id": self.name}
            committing = {"on_commit": self.committed, "enable.auto.commit": self.commit == "auto"}
            self.consumer = Consumer({**settings, **committing})
            self.obey(["subscribe", subscription])
            self.consumer.close()
        except Exception as error:
            self.report("error", repr(error))
        self.report("closed")

    def obey(self, order: list[str]) -> None:
        while order[0] != "close":
            if order[0] == "subscribe":
                self.consumer.subscribe(
                    order[1].split(","),
                    on_assign=self.callback("assigned"),
                    on_revoke=self.callback("revoked"),
                    on_lost=self.callback("lost"),
                )
            elif order[0] == "unsubscribe":
                self.consumer.unsubscribe()
            elif order[0] == "resume":
                self.poll()
            order = self.orders.get() if order[0] == "stall" or not self.orders.empty() else ["resume"]

    def callback(self, event: str) -> Callable[[Consumer, list[TopicPartition]], None]:
        return lambda _, partitions: self.report(event, *(f"{p.topic}/{p.partition}" for p in partitions))

    def poll(self) -> None:
        # Not consume(), which runs callbacks before it returns the messages that came ahead of them.
        count = 0
        while count < 500 and (message := self.consumer.poll(0 if count else 0.2)) is not None:
            if (error := message.error()) is None:
                self.report("record", f"{message.topic()}/{message.partition()}", message.offset())
                count += 1
            elif error.code() in PASSING:
                print(self.name, "goes on after", error, file=sys.stderr)
            else:
                self.report("error", error)
        try:
            if count and self.commit == "async":
                self.consumer.commit()
            elif count and self.commit == "sync":
                self.committed(None, self.consumer.commit(asynchronous=False))
        except KafkaException as refusal:
            self.committed(refusal, [])

    def committed(self, refusal: object, offsets: list[TopicPartition]) -> None:
        if refusal:
            print(self.name, "could not commit:", refusal, file=sys.stderr)
            return
        for p in offsets:
            if not p.error and p.offset >= 0:
                self.report("committed", f"{p.topic}/{p.partition}", p.offset)


members: dict[str, Member] = {}
for name, *order in map(str.split, sys.stdin):
    if order[0] == "start":
        members[name] = Member(name)
        threading.Thread(target=members[name].run, args=order[1:], daemon=True).start()
    else:
        members[name].orders.put(order)
