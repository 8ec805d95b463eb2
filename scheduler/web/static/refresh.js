// Keeps the parts of a page that are marked `data-live` up to date, without disturbing the user.

import { $, $$, on, recall, remember, setBusy, sleep } from "./dom.js";
import { showSelection, tickedIds } from "./selection.js";

let live = recall("live") !== "off";
let hasMouse = false;
let rowsHeld = false;
let latest = 0;

const choosing = () => tickedIds().length || getSelection().type === "Range";
const occupied = () => choosing() || $("dialog[open], [aria-busy]");
const rowIds = (rows) => [...(rows?.children ?? [])].map((row) => row.id).join();

function showStatus() {
  const status = $("#stale").textContent ? "Stale" : !live ? "Stopped" : choosing() || rowsHeld ? "Held" : "Live";
  $("#live").textContent = $("#live").dataset.status = status;
}

function morph(old, fresh) {
  // The server does not know what the user has opened, loaded or ticked, or which button is busy.
  const kept = (name, element) =>
    name === "open" || (name === "checked" && element.matches(".pick input")) || (name.startsWith("aria-") && element.ariaBusy);
  Idiomorph.morph(old, fresh, {
    callbacks: {
      beforeAttributeUpdated: (name, element) => !kept(name, element),
      beforeNodeMorphed: (node) => !node.matches?.("dialog[open], [data-loaded]"),
    },
  });
}

/** Rows must not move under the pointer, so only the row that the user acted on changes. */
function updateInPlace(row, page) {
  const fresh = page.getElementById(row.id);
  if (fresh) return morph(row, fresh);
  row.classList.add("gone");
  for (const control of $$("button, input", row)) control.remove();
}

/** Returns a function that puts the focus near to where it is now, if its element has gone. */
function noteFocus(pressed) {
  // A button that was hidden has lost the focus already.
  const focused = (document.activeElement === document.body && pressed) || document.activeElement;
  const group = focused.closest("[data-rows] > *, .buttons");
  const neighbours = [group, group?.nextElementSibling, group?.previousElementSibling];
  const place = group && $$("button", group).indexOf(focused);
  return () => {
    if (focused.isConnected && focused.checkVisibility()) return focused.focus({ preventScroll: true });
    // Only the user's own action may put the focus on another action.
    const successor = focused === pressed && group?.isConnected && $$("button", group)[place];
    const link = neighbours.map((one) => one?.isConnected && $("a.row", one)).find(Boolean);
    (successor || link || $("main")).focus({ preventScroll: true });
  };
}

function show(page, pressed) {
  const row = pressed?.closest("[data-rows] > *");
  const pointed = hasMouse && (row || !pressed) && $("[data-rows]:hover");
  rowsHeld = Boolean(pointed) && rowIds(pointed) !== rowIds(page.getElementById(pointed.id));
  for (const part of $$("[data-live]")) {
    if (!rowsHeld || !part.contains(pointed)) morph(part, page.getElementById(part.id));
    else if (row) updateInPlace(row, page);
  }
  $("main").dataset.refresh = $("main", page).dataset.refresh;
  showSelection();
}

async function readPage() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) }).catch(() => null);
  if (!response) throw new Error("The server does not answer.");
  if (response.status === 401) location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if ($("[data-live]", page)) return page;
  throw new Error($("[role=alert]", page)?.textContent ?? `The server answered ${response.status}.`);
}

/** Reads the page again. `pressed` is the button whose action asks for it, and stays busy until then. */
export async function refresh(pressed) {
  if (pressed) latest++; // A reading that began before the action is out of date.
  const turn = latest;
  const page = await readPage().catch((error) => error);
  const failed = page instanceof Error;
  const restoreFocus = noteFocus(pressed);
  if (pressed) setBusy(pressed, false);
  $("#stale").textContent = failed ? `This page is out of date, and will try again. ${page.message}` : "";
  if (!failed && (pressed || (turn === latest && !occupied()))) show(page, pressed);
  restoreFocus();
  showStatus();
}

async function keepFresh() {
  for (let took = 0; ; ) {
    // A page that is slow to make is asked for less often, but not one that timed out in an outage.
    await sleep(Math.min(Math.max($("main").dataset.refresh * 1000, took * 5), 15000));
    const started = performance.now();
    if (live && !document.hidden && !occupied()) await refresh();
    took = $("#stale").textContent ? 0 : performance.now() - started;
  }
}

on("click", "#live", () => {
  remember("live", (live = !live) ? "on" : "off");
  showStatus();
});

on("pointerover", "body", (_, { pointerType, target }) => {
  hasMouse = pointerType === "mouse";
  if (!rowsHeld || target.closest("[data-rows]")) return;
  rowsHeld = false;
  refresh();
});

for (const type of ["change", "selectionchange"]) document.addEventListener(type, showStatus);
addEventListener("pageshow", ({ persisted }) => (persisted && live ? refresh() : showStatus()));
keepFresh();
