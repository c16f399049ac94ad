// KafkaJS on the tour that tour.go describes.

import kafkajs from "kafkajs";

const [bootstrap, name] = process.argv.slice(2);
const count = Number(process.argv[4]);
const [source, target] = [`${name}.in`, `${name}.out`];

const kafka = new kafkajs.Kafka({
  brokers: bootstrap.split(","),
  logLevel: kafkajs.logLevel.WARN,
  // Its own logger writes to standard output.
  logCreator: () => (entry) => console.error(entry.log),
});

/**
 * Reads `count` committed records in a group, which commits its offsets as it goes.
 * @param {string} topic
 * @param {string} groupId
 */
async function read(topic, groupId) {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 200 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  /** @type {import("kafkajs").EachMessagePayload[]} */
  const records = [];
  await new Promise((resolve, reject) => {
    /** @type {import("kafkajs").EachMessageHandler} */
    const eachMessage = async (record) => {
      if (records.push(record) === count) resolve(undefined);
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect();
  return records;
}

const admin = kafka.admin();
await admin.connect();
await admin.createTopics({ topics: [source, target].map((topic) => ({ topic, numPartitions: 3 })) });
await admin.disconnect();

const producer = kafka.producer({ idempotent: true, createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
await producer.connect();
const messages = Array.from({ length: count }, (_, number) => ({ key: `${number}`, value: `${number}` }));
await producer.send({ topic: source, messages, compression: kafkajs.CompressionTypes.GZIP });
await producer.disconnect();

const records = await read(source, `${name}.readers`);

const copier = kafka.producer({
  transactionalId: name,
  idempotent: true,
  maxInFlightRequests: 1,
  createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
});
await copier.connect();
const aborted = await copier.transaction();
await aborted.send({ topic: target, messages: records.map(({ message }) => ({ key: message.key, value: "aborted" })) });
await aborted.abort();

const copy = await copier.transaction();
await copy.send({ topic: target, messages: records.map(({ message: { key, value } }) => ({ key, value })) });
const offsets = new Map(records.map(({ partition, message }) => [partition, `${Number(message.offset) + 1}`]));
const partitions = Array.from(offsets, ([partition, offset]) => ({ partition, offset }));
await copy.sendOffsets({ consumerGroupId: `${name}.copiers`, topics: [{ topic: source, partitions }] });
await copy.commit();
await copier.disconnect();

for (const { message } of await read(target, `${name}.printers`)) {
  console.log(`${message.value}`);
}
