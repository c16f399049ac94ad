// The cluster: its nodes, their replicas and disks, and the partitions that are moving.

/** @import { Cluster, Damage, Moves, NodeStatus, PartitionMove } from "../../api.d.ts" */
/** @import { Page, Tone } from "../ui/parts.js" */
/** @import { Column } from "../ui/table.js" */

import { href } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, number } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { badge, empty, figure, heading, loaded, meter, notice, panel } from "../ui/parts.js";
import { pagedTable, rowLink } from "../ui/table.js";

const MOVES_A_CALL = 1000;
const ROWS_A_PAGE = 10;
/** Shares of a disk from which it stands out. */
const [DISK_WARN, DISK_BAD] = [0.8, 0.9];

/** What each stage of a move is called, and what it means for clients. @type {Record<string, [string, string]>} */
const STAGES = {
  copying: ["Copying", "clients use the old replicas"],
  sealing: ["Switching", "clients wait a moment"],
  adopted: ["Cleaning up", "clients use the new replicas"],
};

/** @param {{ topic: string, partition: number }} it */
const partitionLink = ({ topic, partition }) =>
  rowLink(href(["topics", topic, "records"], { partitions: partition }), `${topic} / ${partition}`);

/** @type {Column<PartitionMove>[]} */
const MOVE_COLUMNS = [
  { title: "Partition", kind: "main", cell: partitionLink },
  { title: "From nodes", kind: "minor", cell: (it) => replicas(it.fromReplicas, it.toReplicas, "warn") },
  { title: "To nodes", cell: (it) => replicas(it.toReplicas, it.fromReplicas, "info") },
  { title: "Stage", cell: stage },
];

/** @type {Column<Damage & { node: number }>[]} */
const DAMAGE_COLUMNS = [
  { title: "Partition", kind: "main", cell: partitionLink },
  { title: "On", kind: "minor", cell: (it) => `Node ${it.node}` },
  { title: "First offset", kind: "number", cell: (it) => number(it.startOffset) },
  { title: "Last offset", kind: "number", cell: (it) => number(it.endOffset - 1) },
];

/** @param {AbortSignal} signal @returns {Page} */
export function clusterPage(signal) {
  const describe = () => call("DescribeCluster", {}, signal);
  const cluster = watch(signal, "cluster", describe, (it) => 2000 + it.partitions / 20);
  const listMoves = () => call("ListMoves", { pageSize: MOVES_A_CALL }, signal);
  const moves = watch(signal, "moves", listMoves, (it) => 2000 + it.total / 10);
  const view = () => [
    heading({
      title: "Cluster",
      badge: cluster.value && verdict(cluster.value),
      facts: cluster.value && `ID ${cluster.value.clusterId} · data format ${cluster.value.format}`,
    }),
    loaded(cluster, (it) => [
      ...overview(it),
      panel(
        "Moves in progress",
        moveCount(moves.value),
        loaded(moves, (listed) => moveList(listed, it.rebalancing)),
      ),
    ]),
  ];
  return { title: "Cluster", view };
}

/** @param {Cluster} cluster */
function verdict({ nodes, controller, offlinePartitions, underReplicatedPartitions }) {
  if (offlinePartitions || controller === undefined) return badge("bad", "Partly unavailable");
  const isWhole = nodes.every((node) => node.alive && node.report?.damage.length === 0);
  return isWhole && !underReplicatedPartitions ? badge("good", "Healthy") : badge("warn", "Degraded");
}

/** @param {Cluster} cluster */
function overview(cluster) {
  const { nodes, underReplicatedPartitions: lagging, offlinePartitions: offline } = cluster;
  const up = nodes.filter((node) => node.alive).length;
  const damage = nodes.flatMap(({ node, report }) => (report?.damage ?? []).map((it) => ({ ...it, node: node.id })));
  const headless = "Topics, settings and nodes cannot be changed until a majority of the voters is up.";
  const healing =
    "A node replaces them from another replica by itself. Where there is no good copy, a consumer that reaches " +
    "them gets an error until it is moved past them.";
  return [
    cluster.controller === undefined && notice("bad", "No node leads the metadata", headless),
    damage.length > 0 && notice("warn", "Some records are damaged on disk", healing),
    h(
      "dl.figures",
      null,
      figure("Nodes up", `${up} of ${nodes.length}`, "as this node sees them", up < nodes.length ? "bad" : "plain"),
      figure("Partitions", number(cluster.partitions), `in ${count(cluster.topics, "topic")}, internal ones included`),
      figure("Under-replicated", number(lagging), "have a replica out of sync", lagging ? "warn" : "plain"),
      figure("Offline", number(offline), "have no leader", offline ? "bad" : "plain"),
    ),
    h("div.nodes", null, ...nodes.map((node) => nodeCard(node, cluster.controller))),
    damage.length > 0 &&
      panel("Damaged records", "not yet repaired", pagedTable(DAMAGE_COLUMNS, damage, ROWS_A_PAGE, "damage-")),
  ];
}

/** @param {NodeStatus} status */
function nodeHealth({ alive, report, draining, outOfSync }) {
  if (!alive) return badge("bad", "Down");
  if (!report) return badge("warn", "Not answering");
  if (report.damage.length > 0) return badge("warn", "Damaged records");
  if (draining) return badge("info", "Draining");
  return outOfSync ? badge("warn", "Catching up") : badge("good", "Up");
}

/** @param {NodeStatus} status @param {number | undefined} controller */
function nodeCard(status, controller) {
  const { node, report, replicas, leaders, outOfSync } = status;
  const role = node.id === controller ? "Leads the metadata" : status.voter ? "Voter" : "Not a voter";
  const facts = [
    ["Leads", count(leaders, "partition")],
    ["Records", bytes(report?.recordBytes)],
    ["Kafka", node.kafkaAddress],
    ["gRPC", node.grpcAddress],
    ["Rack", node.rack],
    ["Role", role],
    ["Version", report?.version],
  ].filter(([, value]) => value);
  const inSync = replicas - outOfSync;
  const used = report ? 1 - report.diskFreeBytes / report.diskTotalBytes : 0;
  const disk = report ? `${bytes(report.diskFreeBytes)} free of ${bytes(report.diskTotalBytes)}` : "not known";
  const body = h(
    "div.node",
    null,
    gauge(
      "Replicas",
      `${number(inSync)} of ${number(replicas)} in sync`,
      inSync / replicas,
      outOfSync ? "warn" : "good",
    ),
    gauge("Disk", disk, used, used >= DISK_BAD ? "bad" : used >= DISK_WARN ? "warn" : "info"),
    h("dl", null, ...facts.map(([name, value]) => [h("dt", null, name), h("dd", null, value)])),
    !status.alive && h("p.problem", null, "The other nodes cannot reach it. It catches up by itself when it is back."),
    status.hasOtherDefaults && h("p.muted", null, "It was started with other topic defaults than those in effect."),
  );
  return panel(`Node ${node.id}`, nodeHealth(status), body);
}

/** @param {string} label @param {string} words @param {number} share @param {Tone} tone */
function gauge(label, words, share, tone) {
  return h("div.gauge", null, h("span.muted", null, label), h("span", null, words), meter(share, tone));
}

/** @param {number[]} nodes @param {number[]} others @param {Tone} tone For the nodes that are not among the others. */
function replicas(nodes, others, tone) {
  return nodes.map((node) => h("span.replica", { class: others.includes(node) ? "plain" : tone }, node));
}

/** @param {PartitionMove} move */
function stage(move) {
  const [label, meaning] = STAGES[move.stage] ?? [move.stage, ""];
  return [badge("info", label), h("span.muted.meaning.minor", null, meaning)];
}

/** @param {Moves | undefined} moves */
function moveCount(moves) {
  if (!moves?.total) return "";
  return `${moves.moves.length < moves.total ? `the first ${number(moves.moves.length)} of ` : ""}${count(moves.total, "partition")}`;
}

/** @param {Moves} moves @param {boolean} isRebalancing */
function moveList({ moves }, isRebalancing) {
  if (moves.length > 0) return pagedTable(MOVE_COLUMNS, moves, ROWS_A_PAGE);
  if (isRebalancing) return empty("Moves are due", "The cluster spreads its partitions once every node is up.");
  return empty("Nothing is moving", "Partitions move when a node joins or leaves, or when you reassign them.");
}
