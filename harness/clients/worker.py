"""librdkafka behind the line protocol of clients.go."""

import sys
import threading

from confluent_kafka import Consumer, KafkaError, Message, Producer

reports = sys.stdout.buffer


def report(error: KafkaError | None, message: Message) -> None:
    if error is None:
        offset = message.offset()
        place = f"{message.partition()} {-1 if offset is None else offset}"
        reports.write(b"%s %s %s\n" % (place.encode(), message.key(), message.value()))
    else:
        reports.write(f"error {error}\n".encode())


def receive(message: Message) -> None:
    error = message.error()
    # A broker may answer a JoinGroup so. librdkafka tells its user, and joins again.
    if error is not None and error.code() == KafkaError.REBALANCE_IN_PROGRESS:
        reports.write(f"notice {error}\n".encode())
    else:
        report(error, message)


def produce(bootstrap: str, topic: str, *extra: str) -> None:
    producer = Producer({"bootstrap.servers": bootstrap, **dict(setting.split("=", 1) for setting in extra)})

    def send_input() -> None:
        for line in sys.stdin.buffer:
            key, value = line.split()
            producer.produce(topic, value, key, on_delivery=report)

    sender = threading.Thread(target=send_input, daemon=True)
    sender.start()
    while sender.is_alive() or len(producer):
        producer.poll(0.01)
        reports.flush()


def consume(bootstrap: str, topic: str, group: str) -> None:
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    until_end_of_input = threading.Thread(target=sys.stdin.read, daemon=True)
    until_end_of_input.start()
    while until_end_of_input.is_alive():
        for message in consumer.consume(1000, 0.05):
            receive(message)
        reports.flush()
    consumer.close()


if sys.argv[1] == "produce":
    produce(*sys.argv[2:])
else:
    consume(*sys.argv[2:])
