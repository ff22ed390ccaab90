// What every page has: the theme, the menu, confirmations, and parts that keep themselves up to date.
"use strict";

const THEMES = ["auto", "light", "dark"];
const LIVE_MS = 2000;
const root = document.documentElement;

root.classList.add("scripted");
root.dataset.theme = localStorage.getItem("theme") ?? "auto";

function showTheme() {
  for (const button of document.querySelectorAll("[data-theme-button]")) {
    button.textContent = `Theme: ${root.dataset.theme}`;
  }
}

function labelCells(within) {
  for (const table of within.querySelectorAll(".table table")) {
    const headings = [...table.tHead.rows[0].cells].map((cell) => (cell.firstElementChild ? "" : cell.textContent));
    for (const cell of table.querySelectorAll(":scope > tbody > tr > td")) {
      if (cell.cellIndex && headings[cell.cellIndex]) cell.dataset.label = headings[cell.cellIndex];
    }
  }
}

function isInUse(part) {
  const selection = getSelection();
  const typed = [...part.querySelectorAll("textarea, input")].some((field) => field.value !== field.defaultValue);
  const editing = part.contains(document.activeElement) && document.activeElement.matches("input, select, textarea");
  return typed || editing || part.matches(":active") || (!selection.isCollapsed && selection.containsNode(part, true));
}

// Keeps what is unfolded, and the keyboard's place.
function replace(part, fresh) {
  const stops = "a, button, summary";
  const place = [...part.querySelectorAll(stops)].indexOf(document.activeElement);
  for (const old of part.querySelectorAll("details[id]")) {
    fresh.querySelector(`details#${CSS.escape(old.id)}`)?.toggleAttribute("open", old.open);
  }
  part.replaceChildren(...fresh.childNodes);
  part.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  labelCells(part);
  part.querySelectorAll(stops)[place]?.focus({ preventScroll: true });
}

// An element with an id and `data-live` is taken anew from that URL, or from the page's own if it names none.
const lastSeen = new WeakMap();

async function refresh(url, parts) {
  const response = await fetch(url, { headers: { "X-Live": "1" }, signal: AbortSignal.timeout(10 * LIVE_MS) });
  if (response.status === 401) location.assign(location.pathname + location.search);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of parts) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.outerHTML !== lastSeen.get(part) && !isInUse(part)) {
      lastSeen.set(part, fresh.outerHTML);
      replace(part, fresh);
    }
  }
  return response.status < 500;
}

async function keepLive() {
  const byUrl = Map.groupBy(document.querySelectorAll("[data-live]"), (part) => part.dataset.live || location.href);
  if (!byUrl.size) return;
  if (!document.hidden) {
    const results = await Promise.allSettled([...byUrl].map(([url, parts]) => refresh(url, parts)));
    document.querySelector("[data-offline]").hidden = results.every((result) => result.value);
  }
  setTimeout(keepLive, LIVE_MS);
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  if (navigator.clipboard) await navigator.clipboard.writeText(code.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
}

addEventListener("click", ({ target }) => {
  if (target.matches("[data-menu]")) target.ariaExpanded = target.ariaExpanded !== "true";
  if (target.matches("[data-copy]")) copy(target);
  if (target.matches("[data-theme-button]")) {
    root.dataset.theme = THEMES[(THEMES.indexOf(root.dataset.theme) + 1) % THEMES.length];
    localStorage.setItem("theme", root.dataset.theme);
    showTheme();
  }
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit]")) target.form.requestSubmit();
});

addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

addEventListener("DOMContentLoaded", () => {
  showTheme();
  labelCells(document);
  const wrong = document.querySelector("[aria-invalid]") ?? document.querySelector(".form .notice.bad");
  for (let fold = wrong?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  wrong?.scrollIntoView({ block: "center" });
  wrong?.focus({ preventScroll: true });
  setTimeout(keepLive, LIVE_MS);
});
