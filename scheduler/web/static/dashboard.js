"use strict";
const base = document.documentElement.dataset.base;
const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
const jobs = (count) => `${count.toLocaleString("en")} ${count === 1 ? "job" : "jobs"}`;

async function api(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body };
  const response = await fetch(`${base}/api/${path}`, body ? post : {});
  const reply = await response.json().catch(() => null);
  if (!response.ok || !reply) throw new Error(reply?.error?.message ?? `The server answered ${response.status}.`);
  return reply;
}

let toastTimer;
function toast(text, failed = false) {
  Object.assign($("#toast"), { textContent: text, className: failed ? "failed" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), failed ? 10000 : 4000);
}

// Refreshing

/** Changes only what differs, so that focus, scrolling and open runs stay. */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id || old.nodeType !== Node.ELEMENT_NODE) {
    return old.replaceWith(fresh);
  }
  // A focused button must not turn into another action.
  if (old.dataset.action !== fresh.dataset.action || old.dataset.open !== fresh.dataset.open) return old.replaceWith(fresh);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((node, n) => (before[n] ? patch(before[n], node) : old.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

let live = sessionStorage.getItem("scheduler-live") !== "off";
let stale = "";
let latest = 0;
let aimedAt = -Infinity;

/** Rows must not move while someone chooses among them. */
const held = () => $("[name=id]:checked") || getSelection().type === "Range";
const busy = () => held() || $("dialog[open]") || performance.now() - aimedAt < 1500;

function showStatus() {
  const status = stale ? "Stale" : !live ? "Stopped" : held() ? "Held" : "Live";
  Object.assign($("#live"), { textContent: status, title: stale || "Stop or start refreshing" });
  $("#live").dataset.status = status;
}

async function refresh(force) {
  const turn = ++latest;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
    if (response.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!$("[data-live]", page)) throw new Error($("[role=alert]", page)?.textContent ?? response.statusText);
    stale = "";
    if (turn === latest && (force || !busy())) {
      const row = document.activeElement.closest("tr[id]");
      for (const part of $$("[data-live]")) patch(part, page.getElementById(part.id));
      if (row && !row.isConnected) document.getElementById(row.id)?.querySelector(".row").focus({ preventScroll: true });
      $("main").dataset.refresh = $("main", page).dataset.refresh;
    }
  } catch (error) {
    if (!stale) toast(`This page is out of date. ${error.message}`, true);
    stale = error.message || "No answer.";
  }
  showPicked();
}

async function keepFresh() {
  for (let took = 0; ; ) {
    // A page that is slow to make is asked for less often.
    const wait = Math.min(Math.max($("main").dataset.refresh * 1000, took * 5), 15000);
    await new Promise((resolve) => setTimeout(resolve, wait));
    const started = performance.now();
    if (live && !document.hidden && !busy()) await refresh(false);
    took = performance.now() - started;
  }
}

// Selecting and acting

const picked = () => $$("[name=id]:checked").map((box) => box.value);

function showPicked() {
  showStatus();
  if (!$("#bulk")) return;
  const count = picked().length;
  const whole = count > 0 && count === $$("[name=id]").length;
  const matching = $("#pick-matching");
  $("#bulk").hidden = !count;
  $("#picked").textContent = `${count} selected`;
  if ($("#pick-all")) Object.assign($("#pick-all"), { checked: whole, indeterminate: count > 0 && !whole });
  if (matching) {
    matching.parentElement.hidden = !whole;
    matching.checked &&= whole;
  }
}

function confirmed(verb, what, consequence) {
  const dialog = $("#confirm");
  $("#question").textContent = `${verb} ${what}?`;
  $("#consequence").textContent = consequence;
  $("#yes").textContent = `Yes, ${verb.toLowerCase()}`;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

const WARNINGS = {
  "jobs/remove": "Removed jobs cannot be brought back. A run in progress is interrupted.",
  "jobs/cancel": "A run in progress is interrupted, and a schedule ends.",
};

const RESTART_WARNING = "Its recorded steps are forgotten, so every step runs again.";

async function act(button) {
  const { action, target: own } = button.dataset;
  const matching = !own && $("#pick-matching:checked")?.dataset.target;
  const target = own || matching ? JSON.parse(own || matching) : { ids: picked() };
  const warning = target.restart ? RESTART_WARNING : WARNINGS[action];
  if (matching || warning) {
    const filter = Object.entries(target).map(([word, value]) => `${word}: ${value}`).join(", ");
    const what = matching ? `every job with ${filter}` : own ? "this job" : jobs(target.ids.length);
    if (!(await confirmed(button.textContent, what, warning ?? "This includes those on other pages."))) return;
  }
  try {
    const { changed } = await api(action, JSON.stringify(target));
    if (action === "jobs/remove" && $("#job")) return location.assign(`${base}/jobs`);
    if (action.startsWith("names/")) toast(`${action === "names/pause" ? "Paused" : "Resumed"} ${target.name}.`);
    else toast(changed ? `${button.textContent}: ${jobs(changed)} changed.` : `${button.textContent} applies to none of these jobs.`);
    for (const box of $$("[name=id]")) box.checked = false;
    await refresh(true);
  } catch (error) {
    toast(error.message, true);
  }
}

// Forms

function onSubmit(form, send) {
  if (!form) return;
  if (form.elements.timezone) form.elements.timezone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const [problem, button] = [$("[role=alert]", form), $(".primary", form)];
    problem.hidden = button.disabled = true;
    try {
      await send(Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim())));
      form.closest("dialog").close();
    } catch (error) {
      Object.assign(problem, { textContent: error.message, hidden: false });
    }
    button.disabled = false;
  };
}

/** A body with one more field, which goes as typed: JavaScript would round a 64-bit number. */
function withTyped(fields, name, typed, complaint) {
  try {
    JSON.parse(typed);
  } catch (error) {
    throw new Error(`${complaint}: ${error.message}`);
  }
  return `{"${name}":${typed},${JSON.stringify(fields).slice(1)}`;
}

onSubmit($("#create form"), async ({ kind, when, data = "{}", ...fields }) => {
  const body = withTyped({ name: "", ...fields, [kind]: when }, "data", data, "The arguments are not JSON");
  const job = await api(kind === "every" ? "schedules" : "jobs", body);
  location.assign(`${base}/jobs/${job.id}`);
});

onSubmit($("#move form"), async (fields) => {
  const { changed } = await api("jobs/reschedule", JSON.stringify({ id: $("#job").dataset.id, ...fields }));
  if (!changed) throw new Error("The job has ended meanwhile, or waits for a signal or a join.");
  await refresh(true);
});

/** Each opening of the form gets its own `once`, so it sends one signal however often it is submitted. */
function prepareSignal(name) {
  const form = $("#signal form");
  form.reset();
  $("[role=alert]", form).hidden = true;
  form.elements.signal.value = name;
  form.elements.once.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
}

onSubmit($("#signal form"), async ({ signal = "", payload = "null", once }) => {
  const { id } = $("#job").dataset;
  const { changed } = await api("jobs/signal", withTyped({ id, signal, once }, "payload", payload, "The payload is not JSON"));
  if (!changed) {
    const { state } = await api(`jobs/${id}`);
    if (state === "succeeded" || state === "cancelled") throw new Error(`Nothing was sent now: the job has ended (${state}).`);
  }
  toast(changed ? `Sent the signal “${signal}”.` : `The job already has the signal “${signal}” from this form.`);
  await refresh(true);
});

async function suggestNames() {
  const [stats, workers] = await Promise.all([api("stats"), api("workers")]);
  const names = new Set([...Object.keys(stats.names), ...workers.flatMap((worker) => worker.names)]);
  $("#known-names").replaceChildren(...[...names].sort().map((name) => new Option(name)));
}

// Events

document.addEventListener("change", ({ target }) => {
  if (target.id === "pick-all") for (const box of $$("[name=id]")) box.checked = target.checked;
  if (target.matches(".filters :is(select, [type=checkbox])")) target.form.requestSubmit();
  if (target.name === "kind") {
    $("#timing").hidden = $("#timing").disabled = target.value === "now";
    $("#timing input").placeholder = target.value === "every" ? "5 minutes, or 0 3 * * *" : "tomorrow at 9am";
  }
  showPicked();
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const { action, open, close } = button.dataset;
  if (action) act(button);
  if (open === "signal") prepareSignal(button.dataset.signal);
  if (open) document.getElementById(open).showModal();
  if (open === "create") suggestNames().catch((error) => toast(error.message, true));
  if (close !== undefined) button.closest("dialog").close();
  if (button.id === "live") {
    sessionStorage.setItem("scheduler-live", (live = !live) ? "on" : "off");
    showStatus();
  }
  if (button.id === "theme") {
    const { dataset } = document.documentElement;
    const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("scheduler-theme", (dataset.theme = dark ? "light" : "dark"));
  }
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (target.matches("input:not([type=checkbox]), textarea, select")) return;
  const row = target.closest("tbody tr, li");
  const control = $$("[data-key]").find((one) => one.dataset.key === key);
  if (key === "j" || key === "k") {
    const links = $$("a.row");
    const at = links.findIndex((link) => row?.contains(link));
    links[Math.max(0, at + (key === "j" ? 1 : -1))]?.focus();
  } else if (key === "x") row?.querySelector("[name=id]")?.click();
  else if (control?.matches("input")) control.focus();
  else if (control) control.click();
  else return;
  event.preventDefault();
});

document.addEventListener("pointermove", ({ target }) => {
  if (target.closest?.(".jobs")) aimedAt = performance.now();
});
document.addEventListener("selectionchange", showStatus);
addEventListener("pageshow", showPicked); // Going back restores ticked boxes.
keepFresh();
