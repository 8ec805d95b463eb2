// Keyboard shortcuts. A control with a `data-key` is focused or pressed by that key.

import { $, $$ } from "./dom.js";

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (target.matches("input:not([type=checkbox]), textarea, select")) return;
  const row = target.closest("[data-rows] > *, li");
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
