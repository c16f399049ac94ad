"""librdkafka consumers, a thread each, behind the line protocol of members.go."""

import os
import queue
import sys
import threading

from confluent_kafka import Consumer, KafkaError, KafkaException


class Member:
    def __init__(self, name):
        self.name = name
        self.orders = queue.SimpleQueue()

    def report(self, *words):
        os.write(1, (" ".join(map(str, [self.name, *words])) + "\n").encode())

    def run(self, subscription, *pairs):
        try:
            settings = dict(pair.split("=", 1) for pair in pairs)
            self.commit = settings.pop("commit")
            settings |= {"bootstrap.servers": sys.argv[1], "client.id": self.name, "on_commit": self.committed}
            self.consumer = Consumer(settings | {"enable.auto.commit": self.commit == "auto"})
            self.obey(["subscribe", subscription])
            self.consumer.close()
        except Exception as error:
            self.report("error", repr(error))
        self.report("closed")

    def obey(self, order):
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

    def callback(self, event):
        return lambda _, partitions: self.report(event, *(f"{p.topic}/{p.partition}" for p in partitions))

    def poll(self):
        # Not consume(), which runs callbacks before it returns the messages that came ahead of them.
        count = 0
        while count < 500 and (message := self.consumer.poll(0 if count else 0.2)) is not None:
            if not message.error():
                self.report("record", f"{message.topic()}/{message.partition()}", message.offset())
                count += 1
            elif message.error().code() != KafkaError._MAX_POLL_EXCEEDED:
                self.report("error", message.error())
        try:
            if count and self.commit == "async":
                self.consumer.commit()
            elif count and self.commit == "sync":
                self.committed(None, self.consumer.commit(asynchronous=False))
        except KafkaException as refusal:
            self.committed(refusal, [])

    def committed(self, refusal, offsets):
        if refusal:
            print(self.name, "could not commit:", refusal, file=sys.stderr)
            return
        for p in offsets:
            if not p.error and p.offset >= 0:
                self.report("committed", f"{p.topic}/{p.partition}", p.offset)


members = {}
for name, *order in map(str.split, sys.stdin):
    if order[0] == "start":
        members[name] = Member(name)
        threading.Thread(target=members[name].run, args=order[1:], daemon=True).start()
    else:
        members[name].orders.put(order)
