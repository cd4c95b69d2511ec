// The list of services, its search, and its keys.
import { byId, count, element, setChildren, setText, showRows } from "./dom.js";
import { linkTo } from "./view.js";

/** @typedef {{name: string, instances: ?number, healthy: ?number}} Service */

/**
 * @param {Service} service
 * @returns {import("./dom.js").Tone}
 */
function toneOf({ instances, healthy }) {
  if (!instances) return "plain";
  if (healthy === instances) return "good";
  return healthy ? "warn" : "bad";
}

/**
 * @param {HTMLElement} row
 * @param {Service & {link: string, hasRules: boolean, chosen: boolean, tabStop: boolean}} service
 */
function fillRow(row, service) {
  const { name, instances, healthy, link, hasRules, chosen, tabStop } = service;
  row.className = `service ${toneOf(service)}`;
  row.style.setProperty("--share", `${instances ? (100 * Number(healthy)) / instances : 0}%`);
  row.setAttribute("href", link);
  row.tabIndex = tabStop ? 0 : -1;
  if (chosen) row.setAttribute("aria-current", "true");
  else row.removeAttribute("aria-current");
  row.title = instances === null ? "not watched yet" : `${healthy} of ${instances} healthy`;
  setChildren(row,
    element("span", "", element("span", "name", name), ...hasRules ? [element("span", "chip", "rules")] : []),
    element("span", "count", instances === null ? "?" : `${count(Number(healthy))} / ${count(instances)}`),
    element("span", "bar"));
}

/**
 * @param {Service[]} services
 * @param {string} typed
 * @returns {Service[]} those whose names hold that text, the closest first
 */
function search(services, typed) {
  const wanted = typed.toLowerCase();
  const distance = (/** @type {Service} */ { name }) => {
    if (name === typed) return 0;
    if (name.toLowerCase() === wanted) return 1;
    return name.toLowerCase().startsWith(wanted) ? 2 : 3;
  };
  return services.filter(({ name }) => name.toLowerCase().includes(wanted)).sort((a, b) => distance(a) - distance(b));
}

/**
 * @param {import("./api.js").Answer} answer of v1/services
 * @param {import("./api.js").Answer} rules of v1/rules
 * @param {import("./view.js").View} view
 */
export function showServices({ body, problem }, rules, view) {
  const ruled = new Set(rules.body ? rules.body.services.map((/** @type {Service} */ { name }) => name) : []);
  const found = search(body ? body.services : [], view.search.trim());
  // Tab stops at one row and the arrow keys walk the rest, so Tab can get past a thousand services.
  const tabStop = found.find(({ name }) => name === view.service) || found[0];
  const rows = found.map((service) => {
    const chosen = service.name === view.service;
    const link = linkTo(chosen ? view : { ...view, service: service.name, filter: "" });
    return { ...service, link, hasRules: ruled.has(service.name), chosen, tabStop: service === tabStop };
  });
  showRows(byId("services"), "a", rows, ({ name }) => name, fillRow);

  let note = problem || "";
  if (body && rows.length === 0) {
    note = body.services.length > 0 ? "No service has that in its name." : "The registry is empty.";
  }
  setText("services-note", note);
}

/** Scrolls to the chosen service's row, and then to its details, which matter more. */
export function revealChosen() {
  if (byId("detail-head").hidden) return;
  const row = byId("services").querySelector("[aria-current]");
  if (row) row.scrollIntoView({ block: "nearest" });
  byId("detail").scrollIntoView({ block: "nearest" });
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const box = byId("search");
  const first = byId("services").firstElementChild;
  const from = /** @type {HTMLElement} */ (event.target);
  const inList = from.classList.contains("service");
  /** @type {?Element} */
  let to = null;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && !(from instanceof HTMLInputElement)) to = box;
  else if (from === box && ["ArrowDown", "Enter"].includes(event.key)) to = first;
  else if (inList && event.key === "ArrowDown") to = from.nextElementSibling;
  else if (inList && event.key === "ArrowUp") to = from.previousElementSibling || box;
  if (!(to instanceof HTMLElement)) return;
  event.preventDefault();
  to.focus();
  if (event.key === "Enter") to.click();
}
