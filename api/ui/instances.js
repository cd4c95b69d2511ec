// The chosen service: its rules, and its instances with their conditions and shares.
import { ask, nextPoll } from "./api.js";
import { badge, byId, count, element, percent, setChildren, setText, showRows, svg } from "./dom.js";
import { currentView } from "./view.js";

/**
 * @typedef {import("./dom.js").Tone} Tone
 * @typedef {{tone: Tone, text: string}} Message
 * @typedef {{id: string, uri: string, metadata: Record<string, string>}} Instance
 * @typedef {{id: string, tries: number, errors: number}} Tries
 * @typedef {{known: boolean, rules: string[], rules_problem: ?string, proxied: Tries[],
 *   conditions: {id: string, condition: string, detail: string}[]}} Status
 * @typedef {{id: string, uri: string, metadata: [string, string][], states: Message[], reasons: string[],
 *   share: ?{tries: number, errors: number, total: number}}} Row
 * @typedef {{name: string, rules: Message[], rows: Row[], whyEmpty: string}} Service
 */

const MOST_SHOWN = 200;
/** @type {Message} */
const HEALTHY = { tone: "good", text: "healthy" };
/**
 * A condition that is not here is a warning.
 * @type {Record<string, Tone>}
 */
const TONES = { out_of_service: "bad", avoided: "bad", canary: "info", other_zone: "plain", no_share: "plain" };

/**
 * Choosing another service replaces this object, so a late answer cannot land under the new name.
 * @type {Service}
 */
let chosen = { name: "", rules: [], rows: [], whyEmpty: "" };

/**
 * @param {Tries[]} proxied
 * @returns {number}
 */
function totalOf(proxied) {
  return proxied.reduce((sum, { tries }) => sum + tries, 0);
}

/**
 * @param {Instance[]} instances
 * @param {Status} status
 * @returns {Row[]} those that need attention first, and then canaries
 */
function rowsOf(instances, { conditions, proxied }) {
  const total = totalOf(proxied);
  /** @type {Map<string, Row>} */
  const rows = new Map(instances.map(({ id, uri, metadata }) => [id, {
    id, uri, metadata: Object.entries(metadata), states: [], reasons: [],
    share: total > 0 ? { tries: 0, errors: 0, total } : null,
  }]));
  for (const { id, tries, errors } of proxied) Object.assign(rows.get(id) || {}, { share: { tries, errors, total } });
  for (const { id, condition, detail } of conditions) {
    const row = rows.get(id);
    if (!row) continue;
    row.states.push({ tone: TONES[condition] || "warn", text: condition.replace(/_/g, " ") });
    if (condition !== "canary") row.reasons.push(detail);
  }

  /** @type {Row[][]} */
  const [troubled, canaries, others] = [[], [], []];
  for (const row of rows.values()) {
    const has = (/** @type {Tone} */ wanted) => row.states.some(({ tone }) => tone === wanted);
    if (has("bad") || has("warn")) troubled.push(row);
    else (has("info") ? canaries : others).push({ ...row, states: [...row.states, HEALTHY] });
  }
  return [...troubled, ...canaries, ...others];
}

/**
 * @param {Status} status
 * @returns {Message[]}
 */
function rulesOf({ rules, rules_problem, conditions, proxied }) {
  /** @type {Message[]} */
  const lines = rules.map((text) => ({ tone: "info", text }));
  if (rules_problem) lines.unshift({ tone: "bad", text: rules_problem });
  const canaries = new Set(conditions.filter(({ condition }) => condition === "canary").map(({ id }) => id));
  if (canaries.size > 0 && proxied.length > 0) {
    const share = percent(totalOf(proxied.filter(({ id }) => canaries.has(id))), totalOf(proxied));
    lines.push({ tone: "plain", text: `The canary got ${share} of this host's proxied requests in the last minute` });
  }
  return lines;
}

/**
 * @param {NonNullable<Row["share"]>} share
 * @returns {HTMLElement}
 */
function shareLine({ tries, errors, total }) {
  return element("p", "share",
    svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("rect", { width: (tries / total).toFixed(3), height: "1" })),
    element("strong", "", percent(tries, total)),
    element("span", "muted", `${count(tries)} proxied in the last minute`),
    element("span", "bad", errors > 0 ? `${count(errors)} failed` : ""));
}

/**
 * @param {HTMLElement} row
 * @param {Row} instance
 */
function fillRow(row, { id, uri, metadata, states, reasons, share }) {
  const chips = metadata.map(([key, value]) => element("span", "chip", element("span", "muted", `${key}=`), value));
  row.className = "row instance";
  setChildren(row,
    element("div", "names mono", element("strong", "address", uri), element("span", "id muted", id)),
    element("div", "states", ...states.map(({ tone, text }) => badge(tone, text))),
    element("div", "chips", ...chips),
    ...reasons.map((reason) => element("p", "why muted", reason)),
    ...share ? [shareLine(share)] : []);
}

/**
 * @param {Row} row
 * @param {string} wanted in lower case
 * @returns {boolean} whether the row shows that text
 */
function shows({ id, uri, metadata, states, reasons }, wanted) {
  const texts = [id, uri, ...reasons, ...states.map(({ text }) => text), ...metadata.map((pair) => pair.join("="))];
  return texts.some((text) => text.toLowerCase().includes(wanted));
}

export function showInstances() {
  const { name, rules, rows, whyEmpty } = chosen;
  const wanted = currentView().filter.trim().toLowerCase();
  const matching = wanted ? rows.filter((row) => shows(row, wanted)) : rows;
  byId("detail-head").hidden = !name;
  setText("detail-name", name);
  showRows(byId("rules"), "p", rules, ({ text }) => text, (row, { tone, text }) => {
    row.className = tone;
    row.textContent = text;
  });
  showRows(byId("instances"), "div", matching.slice(0, MOST_SHOWN), ({ id }) => id, fillRow);

  let note = "";
  if (!name) note = "Choose a service to see its instances.";
  else if (rows.length === 0) note = whyEmpty;
  else if (matching.length === 0) note = "No instance matches.";
  else if (matching.length > MOST_SHOWN) {
    note = `The first ${MOST_SHOWN} of ${count(matching.length)}. Filter to find others.`;
  }
  setText("instances-note", note);
}

/**
 * Follows a service until another is chosen.
 * @param {string} name empty for none
 * @param {() => void} onFirstShown
 */
export async function followInstances(name, onFirstShown) {
  /** @type {Service} */
  const service = { name, rules: [], rows: [], whyEmpty: "Loading…" };
  chosen = service;
  const subject = encodeURIComponent(name);
  /** @type {import("./api.js").Answer} */
  let list = {};
  for (let first = true; name && chosen === service; first = false) {
    // A fixed order, so that looking at this page moves nobody's rotation.
    list = await ask(`v1/services/${subject}?all=true&order=id`, list);
    const status = list.problem ? list : await ask(`v1/status/${subject}`);
    if (chosen !== service) return;
    if (status.problem) {
      // What a silent agent said last stays, greyed. What an agent refuses to show does not.
      if (!status.silent) Object.assign(service, { rules: [], rows: [] });
      service.whyEmpty = status.problem;
    } else {
      service.rules = rulesOf(status.body);
      service.rows = rowsOf(list.body.instances, status.body);
      service.whyEmpty = status.body.known ? "It has no instance." : "The registry has no service of this name.";
    }
    showInstances();
    if (first) onFirstShown();
    await nextPoll();
  }
}
