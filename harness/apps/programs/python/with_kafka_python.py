"""kafka-python on the tour that tour.go describes."""

import sys
from contextlib import closing
from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition


def main(bootstrap: str, name: str, count: int) -> None:
    source, target = f"{name}.in", f"{name}.out"
    common = {"bootstrap_servers": bootstrap.split(",")}
    reading = {**common, "auto_offset_reset": "earliest", "enable_auto_commit": False}

    with closing(KafkaAdminClient(**common)) as admin:
        admin.create_topics({topic: {"num_partitions": 3} for topic in (source, target)}, wait_for_metadata=True)

    with closing(KafkaProducer(**common, compression_type="gzip")) as producer:
        for sent in [producer.send(source, b"%d" % number, b"%d" % number) for number in range(count)]:
            sent.get()

    with closing(KafkaConsumer(source, **reading, group_id=f"{name}.readers")) as consumer:
        records = list(islice(consumer, count))
        consumer.commit()

    with closing(KafkaProducer(**common, transactional_id=name)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for record in records:
            producer.send(target, b"aborted", record.key)
        producer.flush()
        producer.abort_transaction()

        producer.begin_transaction()
        for record in records:
            producer.send(target, record.value, record.key)
        offsets = {TopicPartition(source, it.partition): OffsetAndMetadata(it.offset + 1, "", -1) for it in records}
        producer.send_offsets_to_transaction(offsets, f"{name}.copiers")
        producer.commit_transaction()

    with closing(KafkaConsumer(target, **reading, isolation_level="read_committed")) as consumer:
        for record in islice(consumer, count):
            print(record.value.decode())


main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
