"""librdkafka writes a record in a transaction and reads it in a group: TOPIC NAME=VALUE..."""

import sys

from confluent_kafka import Consumer, KafkaException, Producer

topic = sys.argv[1]
settings = dict(setting.split("=", 1) for setting in sys.argv[2:])

producer = Producer({**settings, "transactional.id": topic})
producer.init_transactions(60)
producer.begin_transaction()
producer.produce(topic, b"hello")
producer.commit_transaction(60)

consumer = Consumer({**settings, "group.id": topic, "group.protocol": "consumer", "auto.offset.reset": "earliest"})
consumer.subscribe([topic])
(message,) = consumer.consume(1, 60)
if error := message.error():
    raise KafkaException(error)
consumer.commit(asynchronous=False)
consumer.close()
print(message.value())
