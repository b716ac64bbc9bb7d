// Builds and updates the page. Data only ever becomes a text node or an attribute's value, never markup.

const SVG = new Set(["svg", "path", "rect", "line"]);
// Control codes, and the marks that reverse or hide the text around them.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

const visible = (text) =>
  String(text).replace(UNSEEN, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** `h("td.number", {title: "Lag"}, 12)`. The attributes may be left out; false and null children are. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  node.handlers = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = node.handlers[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) node.setAttribute("class", classes.join(" "));
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) node.append(child instanceof Node ? child : visible(child));
  }
  return node;
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** Makes `parent`'s children like `wanted`, keeping nodes so that focus, selection and scrolling stay. */
export function patch(parent, wanted) {
  const spare = [...parent.childNodes];
  const kept = wanted.map((fresh) => {
    const place = spare.findIndex((old) => keyOf(old) === keyOf(fresh));
    return place < 0 ? fresh : update(spare.splice(place, 1)[0], fresh);
  });
  spare.forEach((old) => old.remove());
  kept.forEach((node, place) => {
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
  });
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of Object.keys({ ...old.handlers, ...fresh.handlers })) old[name] = fresh.handlers[name] ?? null;
  old.handlers = fresh.handlers;
  // What has been typed or ticked is not in an attribute, and Back may have to undo it.
  const { value, checked } = fresh;
  patch(old, [...fresh.childNodes]);
  if (old.matches("input, select") && (old.value !== value || old.checked !== checked)) Object.assign(old, { value, checked });
  return old;
}
