// Shows, while the user types, what a schedule means and when it would tick.

import { get } from "./api.js";
import { $ } from "./dom.js";

const TICK_FORMAT = { weekday: "short", day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short" };
let latest = 0;

async function read(schedule) {
  if (!schedule.every) return ["", []];
  try {
    const { every_in_words, timezone, ticks } = await get("preview", schedule);
    const format = new Intl.DateTimeFormat("en-GB", { timeZone: timezone, ...TICK_FORMAT });
    return [every_in_words, ticks.length ? ticks.map((tick) => format.format(new Date(tick))) : ["There are no more ticks."]];
  } catch (error) {
    return ["", [error.message]];
  }
}

let latestZone = 0;

/** Put the zone that a schedule's text names, or else `usual`, into a field that the user has not changed. */
export async function followZone(field, every, usual) {
  const turn = ++latestZone;
  const untouched = () => [usual, field.dataset.followed].includes(field.value);
  if (!untouched()) return;
  // The preview says why a text cannot be read.
  const reply = every && (await get("preview", { every, count: 1 }).catch(() => null));
  if (turn === latestZone && untouched()) field.value = field.dataset.followed = reply?.timezone_in_text ? reply.timezone : usual;
}

/** Fill a list of ticks, and the paragraph beside it. */
export async function showPreview(list, schedule) {
  const turn = ++latest;
  const [words, lines] = await read(schedule);
  if (turn !== latest) return;
  $(".meaning", list.parentElement).textContent = words;
  list.replaceChildren(...lines.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
}
