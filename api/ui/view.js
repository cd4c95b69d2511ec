// What the visitor has chosen, typed and opened. It is kept only in the URL's fragment, so a link,
// a reload and the Back button all bring the whole view back.

/**
 * @typedef {object} View
 * @property {string} service the chosen service, or ""
 * @property {string} filter the text that filters its instances
 * @property {string} search the text that filters the list of services
 * @property {string[]} open the keys of this host's services whose details are open
 */

/** @returns {View} */
export function currentView() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return {
    service: fields.get("service") || "",
    filter: fields.get("filter") || "",
    search: fields.get("search") || "",
    open: fields.getAll("open"),
  };
}

/**
 * @param {View} view
 * @returns {string}
 */
export function linkTo({ service, filter, search, open }) {
  const fields = [["service", service], ["filter", filter], ["search", search], ...open.map((key) => ["open", key])];
  return `#${new URLSearchParams(fields.filter(([, value]) => value))}`;
}

/**
 * Changes the view without adding a step to the browser's history.
 * @param {Partial<View>} changes
 */
export function amendView(changes) {
  history.replaceState(null, "", linkTo({ ...currentView(), ...changes }));
  window.dispatchEvent(new Event("hashchange"));
}
