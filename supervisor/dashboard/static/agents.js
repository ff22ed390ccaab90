// The assembled prompt is made only when it is unfolded, since that can call plugins and Langfuse.
"use strict";

addEventListener("toggle", async ({ target }) => {
  if (!target.matches("[data-prompt]") || !target.open) return;
  const place = target.querySelector("#assembled");
  place.textContent = "Assembling…";
  try {
    const response = await fetch(target.dataset.prompt, { headers: { "X-Live": "1" } });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    place.replaceChildren(...page.getElementById("assembled").childNodes);
  } catch {
    place.textContent = "The prompt could not be fetched. Reload the page.";
  }
}, true);
