// Builds nodes, and patches the page with them. Text only ever becomes a text node.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

// Control characters, and those that reorder or hide the text around them.
const UNSEEN = /(?![\n\t])[\p{Cc}\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/gu;

/** @param {string} text */
export function visible(text) {
  const escape = (/** @type {string} */ c) => `\\u{${c.charCodeAt(0).toString(16)}}`;
  return text.replace(/\r\n/g, "\n").replace(UNSEEN, escape);
}

/**
 * @param {Element} element
 * @param {Child} child
 */
function append(element, child) {
  if (Array.isArray(child)) {
    child.forEach((each) => append(element, each));
  } else if (child instanceof Node) {
    element.append(child);
  } else if (child || child === 0) {
    element.append(visible(String(child)));
  }
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value || value === 0) element.setAttribute(name, value === true ? "" : String(value));
  }
  append(element, children);
  return element;
}

/**
 * An element, such as `h("span.dim", {}, "text")`.
 * @param {string} selector
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" "), ...attributes }, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page lacks #${id}`);
  return element;
}

/**
 * A node is patched only from one with the same identity. A button whose command changes is
 * replaced, so that a click in progress cannot send the new command.
 * @param {Node} node
 */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const marks = ["data-key", "data-command"].map((name) => node.getAttribute(name));
  return JSON.stringify([node.nodeName, ...marks]);
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patchNode(old, fresh) {
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) {
      // Whether details are open is the operator's choice.
      if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of Array.from(fresh.attributes)) {
      if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    // Its page fills such an element by itself.
    if (!old.hasAttribute("data-own")) patchChildren(old, Array.from(fresh.childNodes));
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  /** @type {Map<string, Node[]>} */
  const spare = new Map();
  for (const node of Array.from(parent.childNodes)) {
    const same = spare.get(identity(node));
    if (same) same.push(node);
    else spare.set(identity(node), [node]);
  }
  const nodes = wanted.map((fresh) => {
    const old = (spare.get(identity(fresh)) || []).shift();
    if (old) patchNode(old, fresh);
    return old || fresh;
  });
  // Remove first, so that the remaining nodes need not move. A node that moves loses the focus.
  spare.forEach((unused) => unused.forEach((node) => parent.removeChild(node)));
  nodes.forEach((node, place) => {
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] || null);
  });
}

/**
 * Makes `content` the children of `parent`, keeping focus, selection and scrolling.
 * @param {Element} parent
 * @param {Child} content
 */
export function patch(parent, content) {
  patchChildren(parent, Array.from(h("div", {}, content).childNodes));
}
