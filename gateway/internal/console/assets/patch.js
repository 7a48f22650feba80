// Makes a page like a newer copy of it. Elements that stay are not replaced, so they
// keep their focus, scroll and open state.
"use strict";

// Not element.id: on a form, that is its field named "id".
const idOf = (element) => element.getAttribute("id");

// Two nodes are the same one only if they lead to the same place. So a button
// never comes to act on another signal while someone is about to press it.
function key(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return idOf(node) || [node.nodeName, ...["href", "action", "formaction"].map((name) => node.getAttribute(name))].join(" ");
}

function patch(node, fresh) {
  if (!(node instanceof Element)) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.hasAttribute("data-keep") || node.isEqualNode(fresh)) return;
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && name !== "tabindex" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }

  const spare = new Map();
  for (const child of node.childNodes) {
    if (!spare.has(key(child))) spare.set(key(child), []);
    spare.get(key(child)).push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const old = spare.get(key(child))?.shift();
    if (old) patch(old, child);
    return old ?? child;
  });
  for (const gone of [...spare.values()].flat()) gone.remove();

  // Moving an element blurs it, so the others are arranged around the focused one.
  const anchor = children.findIndex((child) => child.contains(document.activeElement));
  children.forEach((child, i) => {
    if (i === anchor) {
      for (const later of children.slice(i + 1).reverse()) {
        if (later.compareDocumentPosition(child) & Node.DOCUMENT_POSITION_FOLLOWING) child.after(later);
      }
    } else if (node.childNodes[i] !== child) {
      node.insertBefore(child, node.childNodes[i] ?? null);
    }
  });
}
