// This host's services, their checks, and why one is out.
import { badge, byId, duration, element, setChildren, setText, showRows } from "./dom.js";
import { amendView, currentView } from "./view.js";

/**
 * @typedef {import("./dom.js").Tone} Tone
 * @typedef {{kind: string, up: boolean, outcome: string, summary: ?string, age_ms: ?number,
 *   passes: number, failures: number}} Check
 * @typedef {{at: number, state: string, reason: ?string}} Change
 * @typedef {{key: string, name: string, host: ?string, port: number, origin: ?string,
 *   source: string, registered: boolean, state: string, reason: ?string, checks: Check[],
 *   history: Change[]}} LocalService
 * @typedef {{key: string, name: string, reason: ?string, since: number}} Drain
 * @typedef {{key: string, open: boolean, service?: LocalService, drain?: Drain}} Row
 */

const BROKEN = ["failing", "conflict", "name_clash", "refused", "no_address"];

/**
 * @param {number} at milliseconds since the epoch
 * @returns {string} the time, with the date unless it is today's
 */
function timeOf(at) {
  const date = new Date(at);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString("en-GB") : date.toLocaleString("en-GB");
}

/**
 * @param {string} state
 * @returns {Tone}
 */
function toneOf(state) {
  if (state === "registered") return "good";
  if (state === "standby") return "plain";
  return BROKEN.includes(state) ? "bad" : "warn";
}

/**
 * @param {Check} check
 * @returns {HTMLElement}
 */
function checkLine({ kind, up, summary, age_ms, passes, failures }) {
  if (age_ms === null) return element("p", "", badge("plain", kind), " not run yet");
  const record = ` · ${duration(age_ms / 1000)} ago · ${passes} passed, ${failures} failed`;
  return element("p", "", badge(up ? "good" : "bad", `${kind} ${up ? "up" : "down"}`),
    ` ${summary}`, element("span", "muted", record));
}

/**
 * @param {Change} change
 * @returns {HTMLElement}
 */
function changeLine({ at, state, reason }) {
  // A drain's reason starts with its state.
  const why = (reason || "").replace(new RegExp(`^${state}(: |$)`), "");
  return element("p", "", element("span", "muted", timeOf(at)),
    ` ${state}`, element("span", "muted", why ? ` · ${why}` : ""));
}

/**
 * @param {LocalService} service
 * @returns {HTMLElement[]} its summary and its details
 */
function serviceParts(service) {
  const host = service.host && service.host.includes(":") ? `[${service.host}]` : service.host;
  const checks = service.checks.length > 0 ? service.checks.map(checkLine) : [element("p", "", "None")];
  return [
    element("summary", "row",
      element("strong", "", service.name),
      element("span", "address mono", `${host || ""}:${service.port}`),
      badge(toneOf(service.state), service.state.replace(/_/g, " ")),
      element("span", "reason muted", service.reason || "")),
    element("div", "facts",
      element("div", "", element("h3", "", "Checks"), ...checks,
        element("p", "muted", `Key ${service.key}, from ${service.origin || "the API"}`)),
      element("div", "", element("h3", "", "Recent changes"), ...[...service.history].reverse().map(changeLine))),
  ];
}

/**
 * @param {Drain} drain one whose service is not there, such as that of a program that has ended
 * @returns {HTMLElement[]} its summary and its details
 */
function drainParts({ key, name, reason, since }) {
  return [
    element("summary", "row",
      element("strong", "", name),
      element("span", "muted", "not running"),
      badge("warn", "drained"),
      element("span", "reason muted", reason ? `drained: ${reason}` : "drained")),
    element("div", "facts",
      element("p", "", `Drained since ${timeOf(since)}. If it comes back, it stays out until `,
        element("code", "mono", `zkside undrain ${key}`), ".")),
  ];
}

/**
 * @param {HTMLElement} row
 * @param {Row} content
 */
function fillRow(row, { key, open, service, drain }) {
  if (service) setChildren(row, ...serviceParts(service));
  if (drain) setChildren(row, ...drainParts(drain));
  row.toggleAttribute("open", open);
  // The view decides what is open, so a click changes the view and not the element.
  /** @type {HTMLElement} */ (row.firstElementChild).onclick = (event) => {
    event.preventDefault();
    const others = currentView().open.filter((each) => each !== key);
    amendView({ open: open ? others : [...others, key] });
  };
}

/**
 * Those that are out come first.
 * @param {import("./api.js").Answer} answer of v1/local
 * @param {import("./view.js").View} view
 */
export function showLocal({ body, problem }, view) {
  /** @type {{services: LocalService[], unused_drains: Drain[]}} */
  const { services, unused_drains } = body || { services: [], unused_drains: [] };
  const rows = [
    ...services.filter(({ registered }) => !registered).map((service) => ({ key: service.key, service })),
    ...unused_drains.map((drain) => ({ key: drain.key, drain })),
    ...services.filter(({ registered }) => registered).map((service) => ({ key: service.key, service })),
  ].map((row) => ({ ...row, open: view.open.includes(row.key) }));
  showRows(byId("local"), "details", rows, ({ key }) => key, fillRow);
  setText("local-note", body && rows.length === 0 ? "This host registers no service." : problem || "");
}
