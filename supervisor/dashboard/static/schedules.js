// Shows a schedule's next times under its expression, while it is typed.
"use strict";

const PAUSE_MS = 250;
const form = document.getElementById("schedule");

if (form) {
  const { schedule, timezone } = form.elements;
  const times = Object.assign(document.createElement("p"), { id: "foreseen", className: "help plain", ariaLive: "polite" });
  document.getElementById("schedule-schedule-about").append(times);
  let timer, asking;

  const foresee = async () => {
    asking?.abort();
    asking = new AbortController();
    const query = new URLSearchParams({ schedule: schedule.value, timezone: timezone.value });
    try {
      const response = await fetch(`times?${query}`, { headers: { "X-Live": "1" }, signal: asking.signal });
      times.textContent = response.ok ? await response.text() : "";
    } catch {
      times.textContent = "";
    }
  };

  form.addEventListener("input", ({ target }) => {
    if (target !== schedule && target !== timezone) return;
    clearTimeout(timer);
    timer = setTimeout(foresee, PAUSE_MS);
  });
}
