// Has the doctor run, once for each load of the page, if its findings are missing or old.
"use strict";

// Someone who only passes through after logging in starts nothing.
const PASSING_MS = 1500;

setTimeout(async () => {
  const form = document.querySelector("form[data-due]");
  if (!form) return;
  const body = new URLSearchParams(new FormData(form));
  // If this fails the button is still there, and the page says when the server is out of reach.
  await fetch(form.action, { method: "POST", body, redirect: "manual" }).catch(() => {});
}, PASSING_MS);
