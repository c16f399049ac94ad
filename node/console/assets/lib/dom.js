// Views are plain trees, which `render` brings the document in line with. Elements stay in place, so focus,
// selection and scrolling survive a refresh. A string only ever becomes a text node or an attribute's value.

/** @typedef {{ tag: string, props: Props, children: (Tree | string)[] }} Tree */
/** @typedef {Record<string, unknown>} Props */
/** @typedef {Tree | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | ReadonlyArray<Leaf | ReadonlyArray<Leaf>>} View */

const SVG = new Set(["svg", "path"]);
/** What the user changes, so that the attribute no longer counts. */
const LIVE_PROPS = new Set(["value", "checked"]);
/** Control characters other than tab and line feed, and the marks that reorder text. */
const DECEPTIVE = /[^\P{Cc}\t\n]|\p{Bidi_Control}/gu;

/** @type {WeakMap<Node, Tree | string>} */
const drawn = new WeakMap();
let draw = () => {};
let isDue = false;

/**
 * An element. A prop named `on...` is a listener, after which all is redrawn. A change of `key` makes a new element.
 * @param {string} selector A tag and its classes, such as `td.number`.
 * @param {Props | null} [props]
 * @param {View[]} children
 * @returns {Tree}
 */
export function h(selector, props, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const names = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: names || undefined }, children: children.flat(2).map(treeOrText) };
}

/** What is left out keeps its place, so that its siblings keep theirs. @param {Leaf} leaf */
function treeOrText(leaf) {
  if (leaf === false || leaf === null || leaf === undefined) return "";
  return typeof leaf === "object" ? leaf : String(leaf).replace(DECEPTIVE, spell);
}

/** @param {string} character */
function spell(character) {
  const code = character.charCodeAt(0).toString(16);
  return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
}

/** @param {Element} parent @param {View} view */
export function render(parent, view) {
  patchChildren(parent, h("div", null, view).children);
}

/** @param {Element} parent @param {(Tree | string)[]} children */
function patchChildren(parent, children) {
  let node = parent.firstChild;
  for (const child of children) {
    const patched = patch(node, child);
    if (!node) parent.append(patched);
    else if (patched !== node) node.replaceWith(patched);
    node = patched.nextSibling;
  }
  while (node?.nextSibling) node.nextSibling.remove();
  node?.remove();
}

/** @param {ChildNode | null} node @param {Tree | string} next @returns {ChildNode} */
function patch(node, next) {
  const last = node && drawn.get(node);
  if (node && last === next) return node;
  const patched = typeof next === "string" ? document.createTextNode(next) : patchElement(node, last, next);
  drawn.set(patched, next);
  return patched;
}

/** @param {ChildNode | null} node @param {Tree | string | null | undefined} last @param {Tree} next */
function patchElement(node, last, next) {
  const kept = last && typeof last === "object" && last.tag === next.tag && last.props.key === next.props.key;
  const element = kept ? /** @type {HTMLElement} */ (node) : create(next.tag);
  // First, since a select takes its value from its options.
  patchChildren(element, next.children);
  const before = kept ? last.props : {};
  for (const name of Object.keys({ ...before, ...next.props })) {
    if (next.props[name] !== before[name] && name !== "key") setProp(element, name, next.props[name]);
  }
  return element;
}

/** @param {string} tag */
function create(tag) {
  return SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

/** @param {HTMLElement | SVGElement} element @param {string} name @param {unknown} value */
function setProp(element, name, value) {
  if (name.startsWith("on")) {
    const listener = (/** @type {Event} */ event) => {
      redraw();
      if (typeof value === "function") value(event);
    };
    Reflect.set(element, name, listener);
  } else if (LIVE_PROPS.has(name)) {
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? "");
  } else if (name.startsWith("--")) {
    element.style.setProperty(name, String(value ?? ""));
  } else if (value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}

/** Names the function that draws everything. @param {() => void} drawAll */
export function drawWith(drawAll) {
  draw = drawAll;
}

/** Draws everything before the next frame. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    draw();
  });
}
