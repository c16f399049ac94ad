"""librdkafka behind the line protocol of clients.go."""

import sys
import threading

from confluent_kafka import Consumer, Producer

reports = sys.stdout.buffer


def report(error, message):
    if error:
        reports.write(f"error {error}\n".encode())
    else:
        offset = -1 if message.offset() is None else message.offset()
        reports.write(b"%d %d %s %s\n" % (message.partition(), offset, message.key(), message.value()))


def produce(bootstrap, topic, *extra):
    producer = Producer({"bootstrap.servers": bootstrap, **dict(setting.split("=", 1) for setting in extra)})

    def send_input():
        for line in sys.stdin.buffer:
            key, value = line.split()
            producer.produce(topic, value, key, on_delivery=report)

    sender = threading.Thread(target=send_input, daemon=True)
    sender.start()
    while sender.is_alive() or len(producer):
        producer.poll(0.01)
        reports.flush()


def consume(bootstrap, topic, group):
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    until_end_of_input = threading.Thread(target=sys.stdin.read, daemon=True)
    until_end_of_input.start()
    while until_end_of_input.is_alive():
        for message in consumer.consume(1000, 0.05):
            report(message.error(), message)
        reports.flush()
    consumer.close()


{"produce": produce, "consume": consume}[sys.argv[1]](*sys.argv[2:])
