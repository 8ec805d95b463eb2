// Loads an error's sample traceback when it is opened. A refresh leaves it as it is.

import { $ } from "./dom.js";

async function load({ target: details }) {
  if (!details.open || !details.dataset.load) return;
  const place = $("[data-loaded]", details);
  place.textContent = "Loading…";
  const html = await fetch(details.dataset.load).then((response) => response.text(), () => "");
  const page = new DOMParser().parseFromString(html, "text/html");
  place.replaceChildren($("[data-sample], [role=alert]", page) ?? "The server did not answer. Close this and open it again.");
}

document.addEventListener("toggle", load, { capture: true });
