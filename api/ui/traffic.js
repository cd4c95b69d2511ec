// What this host has called through the proxy in the last minutes.
import { byId, count, duration, element, percent, setChildren, setText, showRows, svg } from "./dom.js";
import { linkTo } from "./view.js";

/**
 * @typedef {[requests: number, errors: number, meanUs: ?number]} Period
 * @typedef {{requests: number, errors: number, mean_us: ?number, p99_within_us: ?number}} Recent
 * @typedef {{name: ?string, recent: Recent, periods: Period[]}} Service
 * @typedef {{proxy: boolean, period_seconds: number, kept_periods: number, recent_seconds: number,
 *   services: Service[]}} Traffic
 */

/** The share of a chart's height below which a bar would not be seen. */
const LOWEST_BAR = 0.04;

/**
 * @param {number} number
 * @returns {string}
 */
function rounded(number) {
  return number >= 100 ? count(Math.round(number)) : `${Number(number.toPrecision(2))}`;
}

/**
 * @param {number} microseconds
 * @returns {string}
 */
function latency(microseconds) {
  return microseconds >= 1e6 ? `${rounded(microseconds / 1e6)} s` : `${rounded(microseconds / 1000)} ms`;
}

/**
 * One bar for each period, the latest on the right. The highest fills the chart.
 * @param {number[]} values
 * @param {number} slots how many periods the chart is wide
 * @param {string} label for those who cannot see it
 * @returns {Element}
 */
function bars(values, slots, label) {
  const peak = Math.max(...values);
  const outline = values.map((value, position) => {
    const height = Math.max(value / peak, LOWEST_BAR).toFixed(3);
    return value > 0 ? `M${slots - values.length + position} 1v-${height}h.8V1z` : "";
  });
  return svg("svg", { viewBox: `0 0 ${slots} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    svg("path", { d: outline.join("") }));
}

/**
 * @param {Service} service
 * @param {Traffic} traffic
 * @returns {HTMLElement[]} rate, errors and latency
 */
function charts({ recent, periods }, { period_seconds, kept_periods, recent_seconds }) {
  const perSecond = (/** @type {number} */ rate) => `${rounded(rate)}/s`;
  const p99 = recent.p99_within_us ? ` · 99% within ${latency(recent.p99_within_us)}` : "";
  return [
    {
      kind: "rate",
      figure: perSecond(recent.requests / recent_seconds),
      meaning: "requests",
      values: periods.map(([requests]) => requests / period_seconds),
      format: perSecond,
    },
    {
      kind: "errors",
      // A request counts when it begins and its error when it ends, so there may be more errors.
      figure: percent(recent.errors, Math.max(recent.requests, recent.errors)),
      meaning: "errors",
      values: periods.map(([, errors]) => errors / period_seconds),
      format: perSecond,
    },
    {
      kind: "latency",
      figure: recent.mean_us ? latency(recent.mean_us) : "–",
      meaning: `mean${p99}`,
      values: periods.map(([, , meanUs]) => meanUs || 0),
      format: latency,
    },
  ].map(({ kind, figure, meaning, values, format }) => {
    const peak = Math.max(...values) > 0 ? `peak ${format(Math.max(...values))}` : "";
    return element("div", `chart ${kind}`,
      element("p", "", element("strong", "", figure), element("span", "muted", ` ${meaning}`)),
      element("p", "peak muted", peak),
      bars(values, kept_periods, `${kind}: ${peak || "none"}`));
  });
}

/**
 * @param {import("./api.js").Answer} answer of v1/traffic
 * @param {import("./view.js").View} view
 */
export function showTraffic({ body }, view) {
  /** @type {?Traffic} */
  const traffic = body;
  byId("traffic-section").hidden = !traffic || !traffic.proxy;
  if (!traffic) return;
  const span = duration(traffic.kept_periods * traffic.period_seconds);
  // In a fixed order, so that no row moves from under the eye.
  const rows = traffic.services
    .map((service) => ({ ...service, link: service.name && linkTo({ ...view, service: service.name, filter: "" }) }))
    .sort((a, b) => (a.name && b.name ? a.name.localeCompare(b.name) : Number(!a.name) - Number(!b.name)));
  showRows(byId("traffic"), "div", rows, ({ name }) => name || "", (row, service) => {
    const name = element(service.name ? "a" : "span", "name", service.name || "Everything else");
    if (service.link) name.setAttribute("href", service.link);
    row.className = "row called";
    setChildren(row, name, ...charts(service, traffic));
  });
  setText("traffic-key", rows.length > 0 ? `Figures: the last minute. Bars: the last ${span}.` : "");
  setText("traffic-note", rows.length > 0 ? "" : `No request in the last ${span}.`);
}
