// Builds and updates elements. Strings only ever become text nodes.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** @param {Child} child @returns {(Node | string)[]} */
const flat = (child) => (Array.isArray(child) ? child.flatMap(flat) : child ? [child] : []);

/**
 * @template {Element} T
 * @param {T} element @param {Attributes} attributes @param {Child} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...flat(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Attributes} attributes @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Makes `parent` show `children` by changing only what differs, so that the focus and selected text
 * outlast a poll. An element with a `data-key` is matched by it, and the others in order by tag.
 * @param {Element} parent @param {Child[]} children
 */
export function render(parent, ...children) {
  /** @param {Node} node */
  const kind = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
  const spare = Map.groupBy(parent.childNodes, kind);
  const nodes = flat(children).map((child) => {
    const fresh = typeof child === "string" ? new Text(child) : child;
    const old = spare.get(kind(fresh))?.shift();
    if (old) copy(fresh, old);
    return old ?? fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {Node} fresh @param {Node} old */
function copy(fresh, old) {
  if (!(fresh instanceof Element && old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (fresh instanceof HTMLElement && old instanceof HTMLElement) old.onclick = fresh.onclick;
  render(old, [...fresh.childNodes]);
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
