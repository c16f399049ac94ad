"""Prints where librdkafka starts if it is reassigned while a transaction holds its offset: BOOTSTRAP TOPIC OFFSET"""

import sys

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

bootstrap, topic, offset = sys.argv[1], sys.argv[2], int(sys.argv[3])

consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": topic, "auto.offset.reset": "earliest"})
producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": topic})
producer.init_transactions(60)
producer.begin_transaction()
for _ in range(offset + 1):
    producer.produce(topic, b"input", partition=0)
producer.commit_transaction(60)

producer.begin_transaction()
producer.send_offsets_to_transaction([TopicPartition(topic, 0, offset)], consumer.consumer_group_metadata(), 60)
# Each assignment outdates the question that the one before is still repeating.
messages = []
for _ in range(3):
    consumer.assign([TopicPartition(topic, 0)])
    messages += consumer.consume(1, 1)
producer.commit_transaction(60)

first = (messages or consumer.consume(1, 60))[0]
if error := first.error():
    raise KafkaException(error)
consumer.close()
print(first.offset())
