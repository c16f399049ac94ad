// Protocol Buffers, by the descriptors that the node serves. It covers the types that the API uses.
// Fields have camel-case names, and integers of every width are numbers.

/** @typedef {Record<string, unknown>} Message */
/**
 * A field as `google.protobuf.FieldDescriptorProto` has it. One that can be absent is in a oneof.
 * @typedef {{ name: string, number: number, label: number, type: number, typeName: string, oneofIndex?: number }} Field
 */
/** Each message's fields, at their numbers. @typedef {Map<string, Field[]>} Schema */

const [UINT64, INT32, BOOL, STRING, MESSAGE, BYTES] = [4, 5, 8, 9, 11, 12];
const [OPTIONAL, REPEATED] = [1, 3];
const [VARINT, FIXED64, DELIMITED] = [0, 1, 2];
const utf8 = { decoder: new TextDecoder("utf-8", { ignoreBOM: true }), encoder: new TextEncoder() };

/** @type {(name: string, number: number, type: number) => Field} */
const scalar = (name, number, type) => ({ name, number, type, label: OPTIONAL, typeName: "" });
/** @type {(name: string, number: number, typeName: string) => Field} */
const list = (name, number, typeName) => ({ name, number, type: MESSAGE, label: REPEATED, typeName });

/** As much of `descriptor.proto` as it takes to read the rest. @type {Schema} */
const DESCRIPTORS = new Map([
  ["Set", byNumber([list("files", 1, "File")])],
  ["File", byNumber([list("messages", 4, "Message")])],
  ["Message", byNumber([scalar("name", 1, STRING), list("fields", 2, "Field")])],
  [
    "Field",
    byNumber([
      scalar("name", 1, STRING),
      scalar("number", 3, INT32),
      scalar("label", 4, INT32),
      scalar("type", 5, INT32),
      scalar("typeName", 6, STRING),
      { ...scalar("oneofIndex", 9, INT32), oneofIndex: 0 },
    ]),
  ],
]);

/** @param {Field[]} fields */
function byNumber(fields) {
  /** @type {Field[]} */
  const table = [];
  for (const field of fields) table[field.number] = field;
  return table;
}

/** Messages are named without their package. @param {Uint8Array} descriptorSet @returns {Schema} */
export function readSchema(descriptorSet) {
  const set = decode(DESCRIPTORS, "Set", descriptorSet);
  const files = /** @type {{ messages: { name: string, fields: Field[] }[] }[]} */ (set.files);
  const renamed = (/** @type {Field} */ field) => ({
    ...field,
    name: field.name.replace(/_(.)/g, (_, letter) => letter.toUpperCase()),
    typeName: field.typeName.replace(/.*\./, ""),
  });
  return new Map(files.flatMap((file) => file.messages).map((it) => [it.name, byNumber(it.fields.map(renamed))]));
}

/** @param {Schema} schema @param {string} type */
function fieldsOf(schema, type) {
  const fields = schema.get(type);
  if (!fields) throw new Error(`the node knows no message ${type}`);
  return fields;
}

/** @param {Schema} schema @param {string} type @param {Uint8Array} bytes @returns {Message} */
export function decode(schema, type, bytes) {
  let at = 0;

  function varint(isSigned = false) {
    const start = at;
    let value = 0;
    for (let scale = 1, byte = 128; byte >= 128; scale *= 128) {
      byte = bytes[at++] ?? 0;
      value += (byte & 127) * scale;
    }
    if (!isSigned || at - start < 10) return value;
    // Only a negative number is this long, and its sum above has lost the digits that matter.
    const bits = bytes.subarray(start, at).reduceRight((sum, byte) => (sum << 7n) | BigInt(byte & 127), 0n);
    return Number(BigInt.asIntN(64, bits));
  }

  /** @param {Field} field */
  function value(field) {
    if (!isDelimited(field)) return field.type === BOOL ? varint() !== 0 : varint(field.type !== UINT64);
    const end = varint() + at;
    if (field.type === MESSAGE) return message(field.typeName, end);
    const piece = bytes.subarray(at, end);
    at = end;
    return field.type === STRING ? utf8.decoder.decode(piece) : piece;
  }

  /** @param {string} name @param {number} end */
  function message(name, end) {
    if (end > bytes.length) throw new Error("the answer is cut short");
    const fields = fieldsOf(schema, name);
    const read = blank(fields);
    while (at < end) {
      const tag = varint();
      const [field, wire] = [fields[tag >>> 3], tag & 7];
      if (!field) {
        skip(wire);
      } else if (field.label !== REPEATED) {
        read[field.name] = value(field);
      } else {
        const values = /** @type {unknown[]} */ (read[field.name]);
        const packedEnd = wire === DELIMITED && !isDelimited(field) ? varint() + at : at + 1;
        while (at < packedEnd) values.push(value(field));
      }
    }
    return read;
  }

  /** @param {number} wire */
  function skip(wire) {
    if (wire === VARINT) varint();
    else at = (wire === DELIMITED ? varint() : wire === FIXED64 ? 8 : 4) + at;
  }

  return message(type, bytes.length);
}

/** @param {Field} field */
function isDelimited({ type }) {
  return type === STRING || type === MESSAGE || type === BYTES;
}

/** A message with each field at its default. @param {Field[]} fields */
function blank(fields) {
  /** @type {Message} */
  const message = {};
  for (const field of fields) if (field) message[field.name] = defaultOf(field);
  return message;
}

/** @param {Field} field */
function defaultOf({ label, type, oneofIndex }) {
  if (label === REPEATED) return [];
  if (type === MESSAGE || oneofIndex !== undefined) return undefined;
  if (type === BYTES) return new Uint8Array();
  if (type === STRING) return "";
  return type === BOOL ? false : 0;
}

/** @param {Schema} schema @param {string} type @param {object} message @returns {Uint8Array<ArrayBuffer>} */
export function encode(schema, type, message) {
  /** @type {ArrayLike<number>[]} */
  const pieces = [];
  for (const [name, given] of Object.entries(message)) {
    const field = fieldsOf(schema, type).find((it) => it?.name === name);
    if (!field) throw new Error(`the node knows no field ${name} of ${type}`);
    for (const value of given === undefined ? [] : [given].flat()) {
      if (isDelimited(field)) {
        const text = field.type === STRING ? utf8.encoder.encode(value) : value;
        const bytes = field.type === MESSAGE ? encode(schema, field.typeName, value) : text;
        pieces.push(varintOf(field.number * 8 + DELIMITED), varintOf(bytes.length), bytes);
      } else {
        pieces.push(varintOf(field.number * 8 + VARINT), varintOf(value));
      }
    }
  }
  const joined = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  let at = 0;
  for (const piece of pieces) {
    joined.set(piece, at);
    at += piece.length;
  }
  return joined;
}

/** @param {number | boolean} value */
function varintOf(value) {
  const bytes = [];
  let rest = BigInt.asUintN(64, BigInt(value));
  for (; rest >= 128n; rest >>= 7n) bytes.push(Number(rest & 127n) | 128);
  return [...bytes, Number(rest)];
}
