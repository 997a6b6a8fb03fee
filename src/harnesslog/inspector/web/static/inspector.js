// This handles keys, the theme, the pane with a step's details, and live updates. Every page also works without it.
// The only markup that is put on a page is what the server rendered and escaped.
"use strict";

const root = document.documentElement;
const all = (selector) => [...document.querySelectorAll(selector)];
const main = () => document.getElementById("main");
const evidence = () => document.getElementById("evidence");
const currentStep = () => document.querySelector(".step[aria-current]");
const folded = new Set();
const [navigated] = performance.getEntriesByType("navigation");

// The theme

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("harnesslog-theme", root.dataset.theme);
}

// Asking the server

const LATE_MS = 5000;
const GIVE_UP_MS = 30000;
const TROUBLES = { 401: "You are signed out", 404: "This is no longer in the store", 503: "The store cannot be read" };
// If this page itself came with an error, as while it waits for a store, a reply with that status may replace it.
let shownStatus = navigated?.responseStatus;
const banner = () => document.getElementById("offline");

function warn(trouble = "The server does not answer") {
  const words = `${trouble}, so this page may be out of date.`;
  if (banner().textContent !== words) banner().textContent = words;
  banner().hidden = false;
}

// Gives null if there is nothing to show, and the banner then says why.
async function load(url) {
  const late = setTimeout(warn, LATE_MS);
  try {
    const response = await fetch(url, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (response.ok) shownStatus = response.status;
    if (response.status === shownStatus) return new DOMParser().parseFromString(await response.text(), "text/html");
    warn(TROUBLES[response.status] ?? `The server answers ${response.status}`);
  } catch {
    warn();
  } finally {
    clearTimeout(late);
  }
  return null;
}

// The waterfall

function withStep(address, step) {
  const url = new URL(address);
  if (step) url.searchParams.set("step", step);
  return url.href;
}

const shownStep = () => evidence()?.querySelector("[data-step]")?.dataset.step;
// Without a step in the address, keep the one that is shown, since the server's choice changes as the run goes on.
const chosenStep = () => new URLSearchParams(location.search).get("step") || shownStep();

function showEvidence(pane) {
  const excuse = Object.assign(document.createElement("p"), { className: "advice soft" });
  excuse.textContent = "This step could not be loaded. It will appear as soon as it can be.";
  evidence().replaceChildren(...(pane ? pane.body.childNodes : [excuse]));
  evidence().scrollTop = 0;
}

async function select(step) {
  currentStep()?.removeAttribute("aria-current");
  step.setAttribute("aria-current", "true");
  history.replaceState(null, "", step.href);
  const id = chosenStep();
  for (const link of all("[data-keeps-step]")) link.href = withStep(link.href, id);
  if (id !== shownStep()) {
    evidence().setAttribute("aria-busy", "true");
    const pane = await load(step.parentElement.dataset.evidence + step.search);
    if (id !== chosenStep()) return; // Another step was chosen meanwhile.
    if (id !== shownStep()) showEvidence(pane); // A live update may have been quicker.
  }
  evidence().removeAttribute("aria-busy");
}

const isLow = (element) => element.getBoundingClientRect().top > innerHeight * 0.6;

// On a narrow screen the evidence is below the steps, and both fit once the steps are at the top.
function reveal() {
  if (isLow(evidence())) document.querySelector(".waterfall").scrollIntoView();
  currentStep()?.scrollIntoView({ block: "nearest" });
}

function arrive() {
  const step = currentStep();
  if (step) step.parentElement.scrollTop = step.offsetTop - step.parentElement.clientHeight / 3;
  step?.focus({ preventScroll: true });
  const query = new URLSearchParams(location.search);
  const tabs = document.querySelector(".tabs");
  const isRestored = navigated?.type !== "navigate"; // The browser then brings back the reader's own place.
  if (evidence() && query.has("step")) reveal();
  else if (tabs && query.has("tab") && !isRestored && isLow(tabs)) tabs.scrollIntoView();
}

function fold(step, closed) {
  if (!step.hasAttribute("aria-expanded")) return;
  folded[closed ? "add" : "delete"](step.dataset.key);
  applyFolds(document);
}

function applyFolds(page) {
  let closedAt = Infinity;
  for (const step of page.querySelectorAll(".step")) {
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
  if (!row?.matches(".step")) return;
  select(row);
  reveal();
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
    actions.Enter = () => {
      select(event.target);
      evidence().focus();
    };
  }
  if (event.target.closest("#evidence")) actions.Escape = () => currentStep()?.focus();
  if (!actions[event.key]) return;
  event.preventDefault();
  actions[event.key]();
}

function onClick(event) {
  if (event.target.closest("#theme")) return switchTheme();
  const step = event.target.closest(".step");
  if (!step || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (event.target.matches("i") && step.hasAttribute("aria-expanded")) return fold(step, !folded.has(step.dataset.key));
  select(step).then(reveal);
}

// Live updates

async function refresh(morph) {
  const url = location.href;
  const page = await load(withStep(url, chosenStep()));
  if (!page || url !== location.href) return;
  const next = page.getElementById("main");
  if (!next) return warn("Something else answers at this address");
  if (folded.size) applyFolds(next);
  const focused = document.activeElement;
  morph(main(), next);
  // The row of a request that was being retried gives way to that of its response.
  if (focused.matches(".step") && !focused.isConnected) currentStep()?.focus({ preventScroll: true });
  document.title = page.title;
  banner().hidden = true;
}

// A page that does not update itself still asks again while the banner is up, and so takes it down.
async function keepFresh() {
  const { morph } = await import("./morph.js");
  let [last, took] = [performance.now(), 0];
  for (;;) {
    await new Promise((resume) => setTimeout(resume, 250));
    const seconds = banner().hidden ? Number(main().dataset.refresh) : 2;
    // A page that is slow to make is asked for less often.
    const pause = Math.max(seconds * 1000, Math.min(took * 4, GIVE_UP_MS / 3));
    if (!seconds || document.hidden || performance.now() - last < pause) continue;
    const began = performance.now();
    await refresh(morph);
    last = performance.now();
    took = last - began;
  }
}

document.addEventListener("keydown", onKey);
document.addEventListener("click", onClick);
document.addEventListener("DOMContentLoaded", () => {
  arrive();
  keepFresh().catch((error) => {
    warn("Updates have stopped until you reload");
    throw error;
  });
});
root.dataset.theme = localStorage.getItem("harnesslog-theme") ?? "";
