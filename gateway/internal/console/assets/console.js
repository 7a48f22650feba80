// Keeps a page fresh by fetching it again and patching what differs.
"use strict";

const EVERY = 5000; // between an answer and the next request
const RAREST = 30000; // the same, for the costliest page
const SLOW = 4000; // until an unanswered request is announced
const GIVE_UP = 15000; // longer than the server takes to answer 503
const SHIFTED = 800; // until a button that has moved can be pressed

const main = document.querySelector("main");
const asOf = document.getElementById("as-of");
const toggle = document.getElementById("live");
const stale = document.getElementById("stale");
let timer, busy = false, stopped = false;
let lastCost = 0; // how long the last refresh took, or 0 if it failed

const alertsOf = (page) => [...page.querySelectorAll("[data-alert]")].map((alert) => alert.dataset.alert).join("\n");

const buttonsOf = (page) => [...page.querySelectorAll("main button")];
const deedOf = (button) => button.getAttribute("formaction") ?? button.form?.getAttribute("action");

// Says what a button does, and where it is.
function aimOf(button) {
  const box = button.getBoundingClientRect();
  return [deedOf(button), Math.round(box.x), Math.round(box.y)].join();
}

// Makes a change, after which each button that is new to its place ignores the pointer for a moment: one may be on its way there.
function shift(change) {
  const before = new Set(buttonsOf(document).map(aimOf));
  change();
  for (const button of buttonsOf(document).filter((button) => !before.has(aimOf(button)))) button.animate({ pointerEvents: ["none", "none"] }, SHIFTED);
}

// Says why patching now would get in the reader's way, if it would.
function reasonToHold(page) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(main, true)) return "text is selected";
  const focused = document.activeElement;
  if (focused.matches("main :is(a, button, input, summary)") && !page.getElementById(idOf(focused.closest("[id]")))) return "the focused item has gone";
  const pointed = matchMedia("(hover: hover)").matches && main.querySelector("button:hover");
  if (pointed && (pointed.matches("td *") || !buttonsOf(page).some((button) => deedOf(button) === deedOf(pointed)))) return "pointing at a button";
  return "";
}

// Shows a newer copy of the page, or says why it does not. An alert that comes or goes is never held back.
function adopt(page) {
  const hold = reasonToHold(page);
  if (hold && alertsOf(page) === alertsOf(document)) return hold;
  shift(() => {
    patch(main, page.querySelector("main"));
    patch(asOf, page.getElementById("as-of"));
  });
  document.title = page.title;
  if (hold) settle();
  return "";
}

function say(state, label, trouble = "") {
  const text = trouble && `${trouble} This page is from ${asOf.textContent}.`;
  shift(() => {
    toggle.className = state;
    toggle.textContent = label;
    if (stale.textContent !== text) stale.textContent = text;
    stale.hidden = !trouble;
  });
}

async function refresh() {
  clearTimeout(timer);
  if (busy || stopped || document.hidden) return;
  busy = true;
  const began = performance.now();
  let cost = 0, rest = EVERY;
  const warn = (trouble) => stopped || say("stale", "Stale", trouble);
  const slow = setTimeout(() => stale.hidden && warn("Still waiting for an answer."), SLOW);
  try {
    const response = await fetch(location.href, { headers: { "Spindle-Refresh": "1" }, signal: AbortSignal.timeout(GIVE_UP) });
    // The address of an error page may be that of a raw payload, which must never be taken for a page.
    const isPage = response.headers.get("Content-Type")?.startsWith("text/html");
    const page = new DOMParser().parseFromString(isPage ? await response.text() : "", "text/html");
    if (response.status === 401) {
      warn("You are signed out: reload to sign in.");
    } else if (!response.ok) {
      warn(`${page.querySelector("#error h1")?.textContent ?? `The answer was HTTP ${response.status}`}.`);
    } else if (!stopped && !page.getElementById("live")) {
      location.reload(); // an error has given way to a page that does not refresh
    } else if (!stopped) {
      // A costly page is asked for less often. One slow answer may only have waited out an outage.
      cost = performance.now() - began;
      rest = Math.min(RAREST, Math.max(EVERY, 5 * Math.min(cost, lastCost)));
      const hold = adopt(page);
      if (hold) say("held", `Held: ${hold}`);
      else say("live", rest > EVERY ? `Every ${Math.round(rest / 1000)} s` : "Live");
    }
  } catch {
    warn("The gateway is not answering.");
  } finally {
    clearTimeout(slow);
    busy = false;
    lastCost = cost;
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
