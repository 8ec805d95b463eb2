// Ticked rows, and the bar of actions for them.

import { $, $$, number, on } from "./dom.js";
import { showFilterInForce } from "./filters.js";

export const tickedIds = () => $$("[name=id]:checked").map((box) => box.value);
export const wantsAllThatMatch = () => Boolean($("#pick-matching:checked"));

export function showSelection() {
  if (!$("#bulk")) return;
  const count = tickedIds().length;
  const whole = count > 0 && count === $$("[name=id]").length;
  if ($("#pick-all")) Object.assign($("#pick-all"), { checked: whole, indeterminate: count > 0 && !whole });
  $("#pick-matching").checked &&= whole;
  $("#pick-matching").parentElement.hidden = !whole || !$("#list .pager");
  $("#picked").textContent = wantsAllThatMatch() ? "All pages selected" : `${number(count)} selected`;
  $("#bulk").hidden = !count;
}

export function tickAll(checked) {
  for (const box of $$("[name=id]")) box.checked = checked;
  showSelection();
}

on("change", "#pick-all", (box) => tickAll(box.checked));
on("change", ".pick, #bulk", () => {
  showFilterInForce();
  showSelection();
});

// Back may restore ticks by their position, and other jobs may be there by now.
addEventListener("pageshow", () => tickAll(false));
