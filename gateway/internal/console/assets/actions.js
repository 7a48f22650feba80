// Makes an action happen once, and keeps its actor's place on the page that follows.
"use strict";

const RECEIPT_LASTS = 30000;
const PLACE = "spindle-place";

const receipt = document.getElementById("receipt");
const here = () => location.pathname + location.search;

// Makes the page ignore the pointer for a moment, because what is under it has just changed. The stylesheet says where, and for how long.
function settle() {
  document.body.classList.remove("settling");
  document.body.getAnimations({ subtree: true }); // applies the removal, so that the animation starts afresh
  document.body.classList.add("settling");
}

const settling = () => document.querySelector("main").getAnimations().length > 0;

// The second click of a double click, and a key that is held down, press no button.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault(), true);
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault(), true);

function rememberPlace(button) {
  const row = button.closest("tr");
  sessionStorage.setItem(PLACE, JSON.stringify({
    page: here(),
    scroll: scrollY,
    button: button.getAttribute("aria-label") ?? button.textContent,
    // The focus goes to the first of these that is still there.
    near: [row, row?.nextElementSibling, row?.previousElementSibling, button.closest("section, header[id]")].filter(Boolean).map((e) => e.getAttribute("id")),
  }));
}

// Returns what it gave the focus to. That is never another button than the one pressed, which a second Enter would press too.
function returnToPlace() {
  const place = JSON.parse(sessionStorage.getItem(PLACE));
  if (place?.page !== here()) return null;
  sessionStorage.removeItem(PLACE);
  scrollTo(0, place.scroll);
  const near = place.near.map((id) => document.getElementById(id)).find(Boolean) ?? document.querySelector("main");
  const button = [...near.querySelectorAll("button")].find((b) => (b.getAttribute("aria-label") ?? b.textContent) === place.button);
  if (!button) near.tabIndex = -1;
  (button ?? near).focus({ preventScroll: true });
  return button ?? near;
}

const refocused = returnToPlace();

addEventListener("submit", (event) => {
  const { submitter, target: form } = event;
  if (submitter === refocused && settling()) event.preventDefault();
  else if (submitter?.matches("main :not(.dialog *)") && (form.method === "post" || submitter.hasAttribute("formaction"))) rememberPlace(submitter);
});

// Only the page of an action and its question keep a place.
if (!document.querySelector(".dialog")) sessionStorage.removeItem(PLACE);

// Back must not bring a filter that was typed for another page, or the receipt of what is long past.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  for (const form of document.querySelectorAll("form[role=search]")) form.reset();
  receipt?.remove();
});

if (receipt) {
  const dismiss = document.getElementById("dismiss");
  dismiss.hidden = false;
  dismiss.addEventListener("click", () => receipt.remove());
  // One that warns stays until it is dismissed.
  setInterval(() => document.hidden || receipt.matches(".warn, :hover, :focus-within") || receipt.remove(), RECEIPT_LASTS);
}
