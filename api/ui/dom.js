// Building and updating the page. Strings only ever become text nodes, never markup.

/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElement}
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {...Node} children
 * @returns {Element}
 */
export function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/**
 * @param {Tone} tone
 * @param {string} text
 * @returns {HTMLElement}
 */
export function badge(tone, text) {
  return element("span", `badge ${tone}`, text);
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Like replaceChildren(), but it keeps the nodes that are there and changes only what differs, so
 * text that stays the same stays selected.
 * @param {Element} parent
 * @param {...Node} children
 */
export function setChildren(parent, ...children) {
  children.forEach((child, position) => {
    const old = parent.childNodes[position];
    if (!old) {
      parent.append(child);
    } else if (old.nodeName !== child.nodeName) {
      old.replaceWith(child);
    } else if (old instanceof Element && child instanceof Element) {
      for (const name of old.getAttributeNames()) if (!child.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of child.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      setChildren(old, ...child.childNodes);
    } else if (old.nodeValue !== child.nodeValue) {
      old.nodeValue = child.nodeValue;
    }
  });
  for (const extra of [...parent.childNodes].slice(children.length)) extra.remove();
}

/**
 * @param {string} id
 * @param {string} text
 */
export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/**
 * @param {Element} row
 * @returns {boolean} whether it has the focus or the selection, which moving it would lose
 */
function isInUse(row) {
  const selection = document.getSelection();
  return row.contains(document.activeElement) || row.contains(selection && selection.anchorNode);
}

/** @type {WeakMap<Element, {key: string, state: string}>} */
const shown = new WeakMap();

/**
 * Makes `parent` show `items`, one element each. An item keeps its element, and with it the focus
 * and whether it is open; only those that changed are filled again.
 * @template T
 * @param {HTMLElement} parent
 * @param {string} tag
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {(row: HTMLElement, item: T) => void} fill
 */
export function showRows(parent, tag, items, keyOf, fill) {
  const wanted = new Set(items.map(keyOf));
  /** @type {Map<string, HTMLElement>} */
  const rows = new Map();
  for (const row of [...parent.children]) {
    const known = shown.get(row);
    if (known && wanted.has(known.key)) rows.set(known.key, /** @type {HTMLElement} */ (row));
    else row.remove();
  }

  let next = parent.firstElementChild;
  for (const item of items) {
    const key = keyOf(item);
    const row = rows.get(key) || document.createElement(tag);
    const known = shown.get(row);
    const state = JSON.stringify(item);
    if (!known || known.state !== state) fill(row, item);
    shown.set(row, { key, state });
    // The rows in its way are taken out, and put back when their turn comes.
    while (next && row !== next && isInUse(row)) {
      const inTheWay = next;
      next = next.nextElementSibling;
      inTheWay.remove();
    }
    if (row === next) next = row.nextElementSibling;
    else parent.insertBefore(row, next);
  }
}

/**
 * @param {number} seconds
 * @returns {string}
 */
export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

/**
 * @param {number} number
 * @returns {string}
 */
export function count(number) {
  return number.toLocaleString("en");
}

/**
 * @param {number} part
 * @param {number} whole
 * @returns {string} never 0% or 100% unless it is exactly that
 */
export function percent(part, whole) {
  if (part === 0) return "0%";
  if (part === whole) return "100%";
  const share = (100 * part) / whole;
  if (share < 0.1) return "<0.1%";
  return `${Number(Math.min(share, 99.9).toFixed(1))}%`;
}
