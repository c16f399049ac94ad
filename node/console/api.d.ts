// The parts of proto/loglane/v1 that the console uses, as lib/protobuf.js gives them. A message field that
// the node always sets, or that the console always asks for, is not optional here.

/** Each call's request and response. */
export interface Calls {
  Locate: [object, { nodeId: number }];
  ListGroups: [Paging & { withSummary: boolean; stalledAfterMs: number }, Paged & { groups: GroupListing[] }];
  DescribeGroup: [Paging & { group: string; stalledAfterMs?: number; withTrend?: boolean }, Group];
  GetGroupHistory: [{ group: string }, { rebalances: PastRebalance[] }];
  SeekGroup: [SeekRequest, { shifts: OffsetShift[] }];
  EvictMember: [{ group: string; member: string }, object];
  ListTopics: [Paging & { includeInternal: boolean; withUsage: boolean }, Paged & { topics: Topic[] }];
  DescribeTopic: [Paging & { topic: string; withUsage: boolean }, TopicDescription];
  DescribeConfigs: [{ resource: { topic: string } }, { configs: Config[] }];
  ListOffsets: [TopicPartitions & { place: Place; stable: boolean }, { partitions: Position[] }];
  Poll: [{ start: object; onlyKey: Uint8Array | undefined }, Polled];
  Produce: [{ topic: string; records: object[] }, { records: Position[] }];
  DescribeCluster: [object, Cluster];
  ListMoves: [Paging, Moves];
}

type Paging = { pageSize?: number; pageToken?: string };
type Paged = { nextPageToken: string };
type Position = { partition: number; offset: number };
export type TopicPartitions = { topic: string; partitions: number[] };
export type Place = { earliest: true } | { latest: true } | { offset: number } | { timestampMs: number };

export type GroupListing = { group: string; type: string; state: string; coordinator: number; summary?: GroupSummary };
export type Lag = { records: number; ageMs: number; overtakenInMs?: number };
export type LagSample = { timeMs: number; records: number; ageMs: number };
export type OngoingRebalance = { cause: string; startedMs: number; waitingFor: string[] };
export type Handover = { topic: string; partition: number; fromMember?: string; toMember?: string };
export type PartitionLag = { topic: string; partition: number; owner?: string; committedOffset?: number; lag?: Lag };
export type SeekRequest = { group: string; topics: TopicPartitions[]; to: Place; preview?: boolean };
export type OffsetShift = { topic: string; partition: number; fromOffset?: number; toOffset: number };

export interface GroupSummary {
  ageMs: number;
  members: number;
  partitions: number;
  unmeasuredPartitions: number;
  lag: Lag;
  findings: Finding[];
  trend: LagSample[];
}

export interface Group extends Paged {
  group: GroupListing;
  epoch: number;
  assignor: string;
  members: GroupMember[];
  rebalance?: OngoingRebalance;
  findings: Finding[];
  lag: Lag;
  partitions: PartitionLag[];
  trend: LagSample[];
  partitionCount: number;
}

export interface GroupMember {
  memberId: string;
  instanceId?: string;
  clientId: string;
  host: string;
  protocol: string;
  assigned: TopicPartitions[];
  revoking: TopicPartitions[];
}

export interface Finding {
  kind: string;
  message: string;
  memberId?: string;
  topic?: string;
  partition?: number;
  offset?: number;
}

export interface PastRebalance {
  startedMs: number;
  tookMs: number;
  cause: string;
  epoch: number;
  members: number;
  waitedFor?: string;
  moved: number;
  handovers: Handover[];
}

export type Topic = { name: string; partitions: number; replicationFactor: number; internal: boolean; usage: Usage };
export type TopicDescription = Paged & { topic: Topic; partitions: Partition[] };
export type Config = { name: string; value?: string; source: string; documentation: string };

export interface Usage {
  bytes: number;
  records: number;
  recordsWritten: number[];
  bytesWritten: number[];
  partial: boolean;
}

export interface Partition {
  partition: number;
  leader?: number;
  replicas: number[];
  inSync: number[];
  offline: number[];
  startOffset?: number;
  endOffset?: number;
  bytes?: number;
}

/** The message `Record`. */
export interface StoredRecord {
  offset: number;
  timestampMs: number;
  key?: Uint8Array;
  value?: Uint8Array;
  headers: { key: string; value?: Uint8Array }[];
}

interface Polled {
  partitions: { next: Position; records: StoredRecord[]; highWatermark: number }[];
  next: Position[];
  halted: { position: Position; error: { message: string } }[];
}

export type Damage = { topic: string; partition: number; startOffset: number; endOffset: number };
export type Moves = { moves: PartitionMove[]; total: number };

export interface Cluster {
  clusterId: string;
  controller?: number;
  nodes: NodeStatus[];
  topics: number;
  partitions: number;
  underReplicatedPartitions: number;
  offlinePartitions: number;
  rebalancing: boolean;
  format: number;
}

export interface NodeStatus {
  node: { id: number; grpcAddress: string; kafkaAddress: string; rack: string };
  alive: boolean;
  draining: boolean;
  replicas: number;
  leaders: number;
  outOfSync: number;
  report?: { version: string; diskTotalBytes: number; diskFreeBytes: number; recordBytes: number; damage: Damage[] };
  voter: boolean;
  hasOtherDefaults: boolean;
}

export interface PartitionMove {
  topic: string;
  partition: number;
  fromReplicas: number[];
  toReplicas: number[];
  stage: string;
}
