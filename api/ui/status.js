// The connection, the headline figures and the unreadable nodes.
import { badge, byId, count, duration, element, setChildren, setText, showRows } from "./dom.js";

/**
 * @typedef {import("./dom.js").Tone} Tone
 * @typedef {{tone: Tone, text: string}} Message
 * @typedef {object} Status
 * @property {string} version
 * @property {number} uptime_seconds
 * @property {boolean} ready
 * @property {boolean} stale
 * @property {number} stale_seconds
 * @property {boolean} read_only
 * @property {?string} address
 * @property {?string} zone
 * @property {{connect: string, root: string, connected: boolean, since_seconds: number,
 *   server: ?string, problem: ?string, fault: ?string}} zookeeper
 * @property {{watch: string, services: number, instances: number, healthy: number, held: number,
 *   avoided: number, unreadable: number, snapshot_problem: ?string,
 *   unreadable_nodes: {name: string, id: string, reason: string}[]}} catalog
 * @property {{services: number, registered: number, unreadable_files: string[]}} local
 * @typedef {{unused_drains: object[], host_drain: ?{reason: ?string}}} Local
 * @typedef {{problem: ?string, services: {name: string, problem: ?string}[]}} Rules
 */

/**
 * @param {Message} connection
 * @param {Message[]} notices
 */
function showCondition(connection, notices) {
  showRows(byId("connection"), "span", [connection], () => "", (row, { tone, text }) => {
    setChildren(row, badge(tone, text));
  });
  // A notice whose figures change keeps its element, so a screen reader announces it only once.
  showRows(byId("notices"), "p", notices, ({ text }) => text.replace(/\d/g, ""), (row, { tone, text }) => {
    row.className = `notice ${tone}`;
    row.textContent = text;
  });
}

/**
 * @param {Status} status
 * @returns {Message}
 */
function connectionOf({ ready, stale, zookeeper, catalog }) {
  if (!ready) return { tone: "bad", text: zookeeper.connected ? "Loading" : "Not connected" };
  return stale || catalog.held > 0 ? { tone: "warn", text: "Stale" } : { tone: "good", text: "Live" };
}

/**
 * @param {Status} status
 * @returns {Message[]}
 */
function noticesOf({ ready, zookeeper, catalog, local }) {
  /** @type {Message[]} */
  const notices = [];
  if (!zookeeper.connected) {
    const effect = ready ? "Look-ups are answered from memory." : "Look-ups cannot be answered yet.";
    notices.push({ tone: ready ? "warn" : "bad", text: `ZooKeeper: ${zookeeper.problem}. ${effect}` });
  }
  if (zookeeper.fault) notices.push({ tone: "bad", text: `ZooKeeper: ${zookeeper.fault}.` });
  if (catalog.held > 0) {
    const text = `Retained instances: ${count(catalog.held)}. They have been missing from ZooKeeper since an outage, `
      + "and are still listed.";
    notices.push({ tone: "warn", text });
  }
  if (catalog.snapshot_problem) notices.push({ tone: "warn", text: catalog.snapshot_problem });
  if (local.unreadable_files.length > 0) notices.push({ tone: "bad", text: local.unreadable_files.join(" · ") });
  return notices;
}

/**
 * @param {Local} [local]
 * @param {Rules} [rules]
 * @returns {Message[]}
 */
function steeringNoticesOf(local, rules) {
  /** @type {Message[]} */
  const notices = [];
  if (local && local.host_drain) {
    const { reason } = local.host_drain;
    notices.push({ tone: "warn", text: `This whole host is drained${reason ? `: ${reason}` : "."}` });
  }
  const unread = rules ? rules.services.filter(({ problem }) => problem).map(({ name }) => name) : [];
  if (unread.length > 0) notices.push({ tone: "bad", text: `Rules that cannot be read: ${unread.join(", ")}` });
  if (rules && rules.problem) notices.push({ tone: "warn", text: rules.problem });
  return notices;
}

/**
 * @param {Status} status
 * @param {number} unusedDrains
 */
function showTiles({ stale, stale_seconds, read_only, zookeeper, catalog, local }, unusedDrains) {
  const out = [
    catalog.healthy < catalog.instances && `${count(catalog.instances - catalog.healthy)} out of service`,
    catalog.held > 0 && `${count(catalog.held)} retained`,
    catalog.avoided > 0 && `${count(catalog.avoided)} avoided`,
  ].filter(Boolean);
  const missing = local.services - local.registered;
  // A node outlasts the connection until its session expires, hence "unconfirmed".
  const leftOut = [
    missing > 0 && `${count(missing)} ${zookeeper.connected ? "not listed" : "unconfirmed"}`,
    unusedDrains > 0 && `${count(unusedDrains)} drained and not running`,
  ].filter(Boolean);
  const since = duration(zookeeper.since_seconds);
  const tiles = [
    {
      title: "ZooKeeper",
      figure: zookeeper.connected ? "Connected" : "Away",
      detail: zookeeper.connected ? `${zookeeper.server}, for ${since}` : `${zookeeper.connect}, for ${since}`,
    },
    {
      title: "Services",
      figure: count(catalog.services),
      detail: stale ? `stale for ${duration(stale_seconds)}`
        : `under ${zookeeper.root}${catalog.watch === "all" ? "" : ", watched on demand"}`,
    },
    {
      title: "Healthy instances",
      figure: `${count(catalog.healthy)} of ${count(catalog.instances)}`,
      detail: out.join(", ") || "none out of service",
    },
    {
      title: "Registered from this host",
      figure: `${count(local.registered)} of ${count(local.services)}`,
      detail: read_only ? "this agent is read-only" : leftOut.join(", ") || "none left out",
    },
  ];
  showRows(byId("tiles"), "div", tiles, ({ title }) => title, (row, { title, figure, detail }) => {
    row.className = "tile";
    setChildren(row,
      element("p", "muted", title), element("p", "figure", figure), element("p", "muted", detail));
  });
}

/** @param {Status} status */
function showUnreadable({ zookeeper, catalog }) {
  const nodes = catalog.unreadable_nodes.map(({ name, id, reason }) => (
    { path: [zookeeper.root, name, id].filter(Boolean).join("/"), reason }));
  byId("unreadable-section").hidden = nodes.length === 0;
  showRows(byId("unreadable"), "div", nodes, ({ path }) => path, (row, { path, reason }) => {
    row.className = "row";
    setChildren(row, element("span", "mono", path), element("span", "muted", reason));
  });
  const more = catalog.unreadable - nodes.length;
  setText("unreadable-note", more > 0 ? `And ${count(more)} more: “zkside doctor” names them.` : "");
}

/**
 * @param {Status} status
 * @param {Local} [local]
 * @param {Rules} [rules]
 */
export function showStatus(status, local, rules) {
  const facts = [status.address, status.zone, `v${status.version}`, `up ${duration(status.uptime_seconds)}`];
  setText("identity", facts.filter(Boolean).join(" · "));
  setText("age", "");
  document.title = status.address ? `zkside on ${status.address}` : "zkside";
  const connection = connectionOf(status);
  document.body.className = connection.tone === "good" ? "" : "stale";
  showCondition(connection, [...noticesOf(status), ...steeringNoticesOf(local, rules)]);
  showTiles(status, local ? local.unused_drains.length : 0);
  showUnreadable(status);
}

/**
 * @param {import("./api.js").Answer} answer
 * @param {?number} heardAt when the agent last answered, if ever
 */
export function showNoAgent({ problem, silent }, heardAt) {
  const text = heardAt === null ? `${problem}` : `${problem} This page shows what it last said.`;
  setText("age", heardAt === null ? "" : `${duration((Date.now() - heardAt) / 1000)} old`);
  document.body.className = "away";
  showCondition({ tone: "bad", text: silent ? "No agent" : "Refused" }, [{ tone: "bad", text }]);
}
