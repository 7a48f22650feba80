// Keeps a page fresh by fetching it again and patching what differs. Elements that
// stay are not replaced, so they keep their focus, scroll and open state.
"use strict";

const EVERY = 5000; // between an answer and the next request
const SLOW = 4000; // until an unanswered request is announced
const GIVE_UP = 15000; // longer than the server takes to answer 503

const main = document.querySelector("main");
const asOf = document.getElementById("as-of");
const toggle = document.getElementById("live");
const stale = document.getElementById("stale");
let timer, busy = false, stopped = false;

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
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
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

// Says why patching now would get in the reader's way, if it would.
function reasonToHold(page) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(main, true)) return "text is selected";
  const focused = document.activeElement;
  if (main.contains(focused) && !page.getElementById(idOf(focused.closest("[id]")))) return "the focused item has gone";
  if (matchMedia("(hover: hover)").matches && main.querySelector("td button:hover")) return "pointing at a button";
  return "";
}

function say(state, label, trouble = "") {
  toggle.className = state;
  toggle.textContent = label;
  const text = trouble && `${trouble} This page is from ${asOf.textContent}.`;
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = !trouble;
}

async function refresh() {
  clearTimeout(timer);
  if (busy || stopped || document.hidden) return;
  busy = true;
  const began = performance.now();
  let rest = EVERY;
  const warn = (trouble) => stopped || say("stale", "Stale", trouble);
  const slow = setTimeout(() => stale.hidden && warn("Still waiting for an answer."), SLOW);
  try {
    const response = await fetch(location.href, { headers: { "Spindle-Refresh": "1" }, signal: AbortSignal.timeout(GIVE_UP) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.status === 401) {
      warn("You are signed out: reload to sign in.");
    } else if (!response.ok) {
      warn(`${page.querySelector("#error h1")?.textContent ?? `The answer was HTTP ${response.status}`}.`);
    } else if (!stopped) {
      rest = Math.max(EVERY, 5 * (performance.now() - began)); // a costly page is asked for less often
      const hold = reasonToHold(page);
      if (!hold) {
        patch(main, page.querySelector("main"));
        patch(asOf, page.getElementById("as-of"));
        document.title = page.title;
      }
      say(hold ? "held" : "live", hold ? `Held: ${hold}` : "Live");
    }
  } catch {
    warn("The gateway is not answering.");
  } finally {
    clearTimeout(slow);
    busy = false;
    timer = setTimeout(refresh, rest);
  }
}

toggle.addEventListener("click", () => {
  stopped = !stopped;
  say(stopped ? "held" : "live", stopped ? "Stopped" : "Live");
  refresh();
});
document.addEventListener("visibilitychange", refresh);
toggle.hidden = false;
if (document.getElementById("error")) say("stale", "Retrying");
else say("live", "Live");
timer = setTimeout(refresh, EVERY);
