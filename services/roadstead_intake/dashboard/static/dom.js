// Pages describe elements with `h`, and `render` changes only what differs. So focus, selection and
// scrolling survive an update. A string always becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

/** `h("a.button.small", {href}, "text")`. Among siblings that come and go, give each a `key`. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag, selector, props, rest);
}

class Description {
  constructor(tag, selector, { key, ...props }, children) {
    Object.assign(this, { tag, selector, key, props, children });
  }
}

export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, children);
  if (parent.contains(focused) && document.activeElement !== focused) focused.focus({ preventScroll: true });
}

// A child that is absent (null, false or "") keeps its place, so that those after it keep their elements.
function* identified(children, path = "") {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* identified(child, `${path}${index}.`);
    else if (child instanceof Description) yield [`${path}${child.key ?? index} ${child.selector}`, child];
    else if (child || child === 0) yield [`${path}${index}`, String(child)];
  }
}

function patchChildren(parent, children) {
  const wanted = new Map(identified(children));
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const id = described.get(node)?.id;
    if (wanted.has(id)) kept.set(id, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [id, child] of wanted) {
    const node = kept.get(id) ?? create(child, parent);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (typeof child !== "string") patchElement(node, child);
    else if (node.data !== child) node.data = child;
    described.set(node, { id, props: child.props });
  }
}

function create(child, parent) {
  if (typeof child === "string") return document.createTextNode(child);
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function patchElement(element, { props, children }) {
  const old = described.get(element)?.props ?? {};
  patchChildren(element, children);
  for (const name of Object.keys({ ...old, ...props })) {
    const value = props[name];
    if (name === "after" || value === old[name]) continue;
    if (name.startsWith("on") || name === "value") element[name] = value ?? null;
    else if (name === "style") for (const each in value) element.style.setProperty(each, value[each]);
    else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  props.after?.(element);
}
