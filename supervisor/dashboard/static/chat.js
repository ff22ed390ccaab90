// A conversation: following its stream, and posting its forms without leaving the page. All HTML is the server's.
"use strict";

(() => {
  const AGAIN_MS = 1000;
  const NEAR_PX = 60;
  const UNREAD_MS = 600;
  const $ = (selector) => document.querySelector(selector);
  const [thread, composer, editor] = [$("[data-stream]"), $("#composer"), $("#text")];
  const draftKey = `draft ${location.pathname} ${composer?.elements.edit.value}`;
  let cursor = thread?.dataset.cursor;
  let source, timer;
  let following = true;
  let lastY = 0;
  let unread = null;

  function parsed(html) {
    const template = document.createElement("template");
    template.innerHTML = html;
    return template.content;
  }

  function follow() {
    if (following) scrollTo(0, document.documentElement.scrollHeight);
  }

  function showHistory({ from, html }) {
    const [history, fresh] = [$("#history"), parsed(html)];
    for (const fold of fresh.querySelectorAll("details[id]")) fold.open = document.getElementById(fold.id)?.open;
    const first = document.getElementById(`entry-${from}`);
    if (!first) return history.replaceChildren(fresh);
    while (first.nextSibling) first.nextSibling.remove();
    first.replaceWith(fresh);
  }

  function showDraft({ anew, blocks, tail }) {
    const [finished, open] = $("#draft").children;
    if (anew) finished.replaceChildren();
    finished.append(parsed(blocks));
    open.replaceChildren(parsed(tail));
  }

  function lockPrompts() {
    for (const button of document.querySelectorAll(".prompt button")) button.disabled = unread !== null;
  }

  // A question that has just appeared or moved may lie under a click that was meant for something else.
  function holdPrompts() {
    clearTimeout(unread);
    unread = setTimeout(() => {
      unread = null;
      lockPrompts();
    }, UNREAD_MS);
  }

  function showStatus({ html, running }) {
    const [status, fresh] = [$("#status"), parsed(html)];
    const focused = status.contains(document.activeElement) ? document.activeElement : null;
    const shown = status.querySelector(".prompt")?.id;
    const asked = (within) => [...within.querySelectorAll(".prompt")].map((prompt) => prompt.id).join();
    if (asked(fresh) !== asked(status)) holdPrompts();
    status.replaceChildren(fresh);
    lockPrompts();
    composer?.classList.toggle("running", running);
    // The keyboard never lands on another question's button.
    const same = focused && shown && document.getElementById(shown)?.querySelector(`button[value="${focused.value}"]`);
    if (focused) (same && !same.disabled ? same : editor)?.focus({ preventScroll: true });
  }

  function disconnect() {
    clearTimeout(timer);
    source?.close();
  }

  // A hidden tab holds no connection, and catches up from its cursor.
  function connect() {
    disconnect();
    if (!thread || document.hidden) return;
    let heard = false;
    source = new EventSource(`${thread.dataset.stream}?cursor=${cursor}`);
    source.onmessage = (event) => {
      const news = JSON.parse(event.data);
      heard = $("[data-offline]").hidden = true;
      cursor = event.lastEventId;
      if (news.history) showHistory(news.history);
      if (news.draft) showDraft(news.draft);
      if (news.status) showStatus(news.status);
      if (news.title) $("h1").textContent = news.title;
      follow();
    };
    source.onerror = async () => {
      disconnect();
      timer = setTimeout(connect, AGAIN_MS);
      if (heard) return;
      const response = await fetch(location.pathname, { method: "HEAD", headers: { "X-Live": "1" } }).catch(() => null);
      if ([401, 404].includes(response?.status)) location.reload();
      else $("[data-offline]").hidden = false;
    };
  }

  function write(text) {
    editor.value = text;
    keepDraft();
  }

  function keepDraft() {
    try {
      sessionStorage.setItem(draftKey, editor.value);
    } catch {
      sessionStorage.removeItem(draftKey); // it is over the browser's quota, and an older one would mislead
    }
  }

  function tell(problem) {
    $("#problem").textContent = problem;
    $("#problem").hidden = !problem;
  }

  async function post(form, button) {
    const to = button?.getAttribute("formaction") ?? form.getAttribute("action");
    const sent = to.endsWith("/send") ? editor.value : null;
    if (form.ariaBusy === "true" || sent?.trim() === "") return;
    form.ariaBusy = "true";
    try {
      const body = new URLSearchParams(new FormData(form, button));
      const response = await fetch(to, { method: "POST", body, headers: { "X-Live": "1" } });
      if (!response.headers.get("content-type")?.includes("json")) {
        const said = parsed(await response.text()).querySelector(".card .notice.bad");
        return tell(said?.textContent.trim().replace(/\s+/g, " ") || `The server answered ${response.status}.`);
      }
      const outcome = await response.json();
      if (!response.ok) return tell(outcome.problem ?? outcome.error.message);
      tell("");
      // What was typed while it was on its way stays.
      if (sent !== null && editor.value.startsWith(sent)) write(editor.value.slice(sent.length));
      if (outcome.back.length) write([...outcome.back, editor.value].filter(Boolean).join("\n\n"));
      if (outcome.go) return location.assign(outcome.go);
      if (form === composer || outcome.back.length) editor.focus({ preventScroll: true });
      following = true;
      follow();
    } catch {
      tell("The server did not answer. What you typed is kept; see whether it arrived before you send it again.");
    } finally {
      form.ariaBusy = "false";
    }
  }

  async function showOlder(link) {
    const response = await fetch(link.href, { headers: { "X-Live": "1" } }).catch(() => null);
    const older = response?.ok && parsed(await response.text()).querySelector("#history");
    if (!older) return tell("The earlier messages could not be loaded.");
    const next = link.nextElementSibling;
    if (!next) return;
    const top = next.getBoundingClientRect().top;
    link.replaceWith(...older.childNodes);
    scrollBy(0, next.getBoundingClientRect().top - top);
  }

  addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.matches("textarea")) return;
    event.preventDefault();
    if (!event.repeat) event.target.form.requestSubmit();
  });
  if (!$("#history")) {
    // A second Enter must not start a second chat.
    let starting = false;
    addEventListener("pageshow", () => (starting = false));
    return $("#new").addEventListener("submit", (event) => (starting ? event.preventDefault() : (starting = true)));
  }

  addEventListener("submit", (event) => {
    if (event.defaultPrevented || !event.target.closest("main")) return;
    event.preventDefault();
    post(event.target, event.submitter);
  });
  addEventListener("click", (event) => {
    // By the second click of a double one, another button can be in that place: Stop, or the next question's.
    if (event.detail > 1 && event.target.closest("main form button")) return event.preventDefault();
    if (!event.target.matches(".older")) return;
    event.preventDefault();
    showOlder(event.target);
  });
  addEventListener("scroll", () => {
    const atEnd = document.documentElement.scrollHeight - innerHeight - scrollY < NEAR_PX;
    following = atEnd || (following && scrollY >= lastY);
    lastY = scrollY;
  });
  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", disconnect);
  addEventListener("pageshow", () => {
    follow();
    connect();
  });

  history.scrollRestoration = "manual";
  if (editor) {
    editor.value = sessionStorage.getItem(draftKey) || editor.value;
    editor.addEventListener("input", keepDraft);
    if (matchMedia("(pointer: fine)").matches) editor.focus({ preventScroll: true });
  }
})();
