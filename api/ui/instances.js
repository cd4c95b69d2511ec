// The instances of the chosen service.
import { ask, nextPoll } from "./api.js";
import { badge, byId, count, element, setChildren, setText, showRows } from "./dom.js";
import { currentView } from "./view.js";

/**
 * @typedef {{tone: import("./dom.js").Tone, text: string}} State
 * @typedef {{id: string, uri: string, healthy: boolean, metadata: Record<string, string>}} Instance
 * @typedef {{known: boolean, retained: string[], avoided: string[], zero_weight: string[]}} Status
 * @typedef {{id: string, uri: string, metadata: [string, string][], states: State[]}} Row
 * @typedef {{name: string, rows: Row[], whyEmpty: string}} Service
 */

const MOST_SHOWN = 200;
/** @type {State} */
const HEALTHY = { tone: "good", text: "healthy" };

/**
 * Choosing another service replaces this object, so a late answer cannot land under the new name.
 * @type {Service}
 */
let chosen = { name: "", rows: [], whyEmpty: "" };

/**
 * @param {Instance[]} instances
 * @param {Status} status
 * @returns {Row[]} those that need attention first
 */
function rowsOf(instances, status) {
  const [retained, avoided, zeroWeight] =
    [status.retained, status.avoided, status.zero_weight].map((ids) => new Set(ids));
  /** @type {Row[]} */
  const troubled = [];
  /** @type {Row[]} */
  const well = [];
  for (const { id, uri, healthy, metadata } of instances) {
    /** @type {State[]} */
    const states = [];
    if (!healthy) states.push({ tone: "bad", text: "out of service" });
    if (retained.has(id)) states.push({ tone: "warn", text: "retained" });
    if (avoided.has(id)) states.push({ tone: "bad", text: "avoided" });
    if (zeroWeight.has(id)) states.push({ tone: "warn", text: "weight 0" });
    const row = { id, uri, metadata: Object.entries(metadata), states };
    if (states.length > 0) troubled.push(row);
    else well.push({ ...row, states: [HEALTHY] });
  }
  return [...troubled, ...well];
}

/**
 * @param {HTMLElement} row
 * @param {Row} instance
 */
function fillRow(row, { id, uri, metadata, states }) {
  const chips = metadata.map(([key, value]) => element("span", "chip", element("span", "muted", `${key}=`), value));
  row.className = "row instance";
  setChildren(row,
    element("div", "names mono", element("strong", "address", uri), element("span", "id muted", id)),
    element("div", "states", ...states.map(({ tone, text }) => badge(tone, text))),
    element("div", "chips", ...chips));
}

/**
 * @param {Row} row
 * @param {string} wanted in lower case
 * @returns {boolean} whether the row shows that text
 */
function shows({ id, uri, metadata, states }, wanted) {
  const texts = [id, uri, ...states.map(({ text }) => text), ...metadata.map((pair) => pair.join("="))];
  return texts.some((text) => text.toLowerCase().includes(wanted));
}

export function showInstances() {
  const { name, rows, whyEmpty } = chosen;
  const wanted = currentView().filter.trim().toLowerCase();
  const matching = wanted ? rows.filter((row) => shows(row, wanted)) : rows;
  byId("detail-head").hidden = !name;
  setText("detail-name", name);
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
  const service = { name, rows: [], whyEmpty: "Loading…" };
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
      if (!status.silent) service.rows = [];
      service.whyEmpty = status.problem;
    } else {
      service.rows = rowsOf(list.body.instances, status.body);
      service.whyEmpty = status.body.known ? "It has no instance." : "The registry has no service of this name.";
    }
    showInstances();
    if (first) onFirstShown();
    await nextPoll();
  }
}
