"""aiokafka on the tour that tour.go describes."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic


async def main(bootstrap: str, name: str, count: int) -> None:
    source, target = f"{name}.in", f"{name}.out"
    common = {"bootstrap_servers": bootstrap}
    reading = {**common, "auto_offset_reset": "earliest", "enable_auto_commit": False}

    admin = AIOKafkaAdminClient(**common)
    await admin.start()
    await admin.create_topics([NewTopic(topic, 3, len(bootstrap.split(","))) for topic in (source, target)])
    await admin.close()

    async with AIOKafkaProducer(**common, compression_type="gzip", enable_idempotence=True) as producer:
        await asyncio.gather(*[await producer.send(source, b"%d" % number, b"%d" % number) for number in range(count)])

    async with AIOKafkaConsumer(source, **reading, group_id=f"{name}.readers") as consumer:
        records = [await consumer.getone() for _ in range(count)]
        await consumer.commit()

    async with AIOKafkaProducer(**common, transactional_id=name) as producer:
        await producer.begin_transaction()
        await asyncio.gather(*[await producer.send(target, b"aborted", record.key) for record in records])
        await producer.abort_transaction()

        async with producer.transaction():
            for record in records:
                await producer.send(target, record.value, record.key)
            offsets = {TopicPartition(source, record.partition): record.offset + 1 for record in records}
            await producer.send_offsets_to_transaction(offsets, f"{name}.copiers")

    async with AIOKafkaConsumer(target, **reading, isolation_level="read_committed") as consumer:
        for _ in range(count):
            print((await consumer.getone()).value.decode())


asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
