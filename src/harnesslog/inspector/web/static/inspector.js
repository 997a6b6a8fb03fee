// Keys, the theme, the evidence pane and live updates. Every page also works without this.
// The only markup that is put on a page is what the server rendered and escaped.
"use strict";

const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const main = () => document.getElementById("main");
const keyOf = (element) => element?.closest("[data-key]")?.dataset.key;
const byKey = (key) => key && document.querySelector(`[data-key="${CSS.escape(key)}"]`);
const folded = new Set();

async function load(url) {
  const response = await fetch(url, { headers: { Accept: "text/html" } });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// The theme

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("harnesslog-theme", root.dataset.theme);
}

// The waterfall

async function select(step) {
  all(".step[aria-current]").forEach((other) => other.removeAttribute("aria-current"));
  step.setAttribute("aria-current", "true");
  history.replaceState(null, "", step.href);
  try {
    const pane = await load(step.parentElement.dataset.evidence + step.search);
    if (location.href !== step.href) return; // Another step was chosen meanwhile.
    if (pane.getElementById("main")) return location.reload(); // An error, which the whole page explains.
    const evidence = document.getElementById("evidence");
    evidence.replaceChildren(...pane.body.childNodes);
    served.delete(evidence.closest("main > *"));
  } catch {
    document.getElementById("offline").hidden = false;
  }
}

function fold(step, closed) {
  if (!step.hasAttribute("aria-expanded")) return;
  folded[closed ? "add" : "delete"](keyOf(step));
  applyFolds();
}

function applyFolds() {
  let closedAt = Infinity;
  for (const step of all(".step")) {
    const depth = Number(step.dataset.depth);
    const closed = folded.has(step.dataset.key);
    step.hidden = depth > closedAt;
    if (!step.hidden) closedAt = closed ? depth : Infinity;
    if (step.hasAttribute("aria-expanded")) step.setAttribute("aria-expanded", !closed);
  }
}

// Keys

function move(by) {
  const rows = all(".row:not([hidden])");
  const focused = rows.indexOf(document.activeElement);
  const from = focused < 0 ? rows.findIndex((row) => row.hasAttribute("aria-current")) : focused;
  const row = rows[Math.max(from + by, 0)];
  row?.focus();
  if (row?.matches(".step")) select(row);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const actions = { j: () => move(1), k: () => move(-1), "/": () => document.querySelector(".search input").focus() };
  if (event.target.matches(".row")) Object.assign(actions, { ArrowDown: actions.j, ArrowUp: actions.k });
  if (event.target.matches(".step")) {
    actions.ArrowLeft = () => fold(event.target, true);
    actions.ArrowRight = () => fold(event.target, false);
    actions.Enter = () => select(event.target).then(() => document.getElementById("evidence").focus());
  }
  if (event.target.closest("#evidence")) actions.Escape = () => document.querySelector(".step[aria-current]")?.focus();
  if (!actions[event.key]) return;
  event.preventDefault();
  actions[event.key]();
}

function onClick(event) {
  if (event.target.closest("#theme")) return switchTheme();
  const step = event.target.closest(".step");
  if (!step || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (event.target.matches("i") && step.hasAttribute("aria-expanded")) return fold(step, !folded.has(keyOf(step)));
  select(step).then(() => document.getElementById("evidence").scrollIntoView({ block: "nearest" }));
}

// Live updates. A section is replaced only if the server's version of it changed, so typing is not disturbed.

const served = new WeakMap();
const SCROLLED = ".steps, .evidence .body";

function update(next) {
  const focused = document.activeElement;
  const toggled = all("details[data-key]").map((details) => [details.dataset.key, details.open]);
  const scrolled = all(SCROLLED).map((pane) => pane.scrollTop);
  const current = [...main().children];
  const sections = [...next.children];
  sections.forEach((section, index) => {
    if (current[index] && served.get(current[index]) === section.outerHTML) return;
    served.set(section, section.outerHTML);
    if (current[index]) current[index].replaceWith(section);
    else main().append(section);
  });
  current.slice(sections.length).forEach((section) => section.remove());
  main().dataset.refresh = next.dataset.refresh;
  if (folded.size) applyFolds();
  for (const [key, open] of toggled) byKey(key)?.toggleAttribute("open", open);
  all(SCROLLED).forEach((pane, index) => (pane.scrollTop = scrolled[index] ?? 0));
  if (!focused.isConnected) {
    const again = byKey(keyOf(focused)) || document.getElementById(focused.id);
    (again?.querySelector(":scope > summary") ?? again)?.focus({ preventScroll: true });
  }
}

async function keepFresh() {
  let took = 0;
  while (main().dataset.refresh) {
    // A page that is slow to make is asked for less often.
    await new Promise((resume) => setTimeout(resume, Math.max(main().dataset.refresh * 1000, took * 4)));
    if (document.hidden || !getSelection().isCollapsed) continue;
    const [began, url] = [performance.now(), location.href];
    const next = await load(url).then((page) => page.getElementById("main"), () => null);
    document.getElementById("offline").hidden = Boolean(next);
    // A link that is replaced while the button is down would lose its click.
    if (next && url === location.href && !main().matches(":active")) update(next);
    took = performance.now() - began;
  }
}

document.addEventListener("keydown", onKey);
document.addEventListener("click", onClick);
document.addEventListener("DOMContentLoaded", () => {
  if (main().dataset.refresh) for (const section of main().children) served.set(section, section.outerHTML);
  const step = document.querySelector(".step[aria-current]");
  if (step && location.search.includes("step=")) {
    step.parentElement.scrollTop = step.offsetTop - step.parentElement.offsetTop - 150;
  }
  keepFresh();
});
root.dataset.theme = localStorage.getItem("harnesslog-theme") ?? "";
