// Keeps the page current and sends its actions to the JSON API. The server renders everything.
"use strict";

const LIVE_MS = 5_000;
// An ended run is refreshed less often, because it changes only when the judge or a person adds something.
const SETTLED_MS = 30_000;
const TIMEOUT_MS = 20_000;
// The wait between refreshes is at least this many times the last one's duration, so a slow web page is requested less.
const REST_FACTOR = 10;
const SAID_MS = 5_000;
const SAID_MS_PER_CHARACTER = 60;

const main = document.getElementById("main");
const liveButton = document.getElementById("live");
const staleNotice = document.getElementById("stale");
const saidNotice = document.getElementById("said");
// The address is rebuilt without credentials, because fetch refuses one that contains a password.
const here = location.origin + location.pathname;
const api = new URL(`${document.body.dataset.root}api/v1/`, here);

let refreshTimer, saidTimer;
let latestRefresh = 0;
let acting = false;

const isLive = () => liveButton.getAttribute("aria-checked") === "true";

// These elements are in use. A refresh neither changes nor removes them, even if the server no longer sends them. For
// this to work, each form or its dialog needs an id, and so does each element around it.
const IN_USE = "dialog[open], form:focus-within, form[data-edited]";

// Changes only what differs, so that focus, selection, open rows and half-filled forms survive.
function morph(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.matches(`${IN_USE}, .problem, [data-load]`)) return;
  for (const { name } of [...shown.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  let next = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = next;
    while (child.id && match && match.id !== child.id) match = match.nextSibling;
    if (!match || match.nodeName !== child.nodeName || (match.id || "") !== (child.id || "")) {
      shown.insertBefore(child, next);
      continue;
    }
    while (next !== match) next = removed(next);
    morph(match, child);
    next = match.nextSibling;
  }
  while (next) next = removed(next);
}

function removed(node) {
  const following = node.nextSibling;
  if (!node.matches?.(IN_USE) && !node.querySelector?.(IN_USE)) node.remove();
  return following;
}

// A row that someone has opened stays, though the run has moved on and the server would fold or drop it.
function keepOpenRows(fresh) {
  for (const row of main.querySelectorAll("[id] > li[id]:has(> details[open])")) {
    const list = fresh.getElementById(row.parentNode.id);
    if (!list || fresh.getElementById(row.id)) continue;
    const later = [...list.children].find((other) => Number(other.dataset.place) >= Number(row.dataset.place));
    list.insertBefore(row.cloneNode(true), later ?? null);
  }
}

async function fetchPage(address) {
  const response = await fetch(new URL(address, here), {
    headers: { Accept: "text/html" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  return [response, new DOMParser().parseFromString(await response.text(), "text/html")];
}

// A part that takes seconds to compute has its own address. It is fetched once, and not at each refresh.
function loadSlowParts() {
  for (const place of main.querySelectorAll("[data-load]:not([data-asked], details:not([open]) *)")) {
    place.dataset.asked = "";
    fetchPage(place.dataset.load)
      .then(([, page]) => place.replaceChildren(page.getElementById("fragment").cloneNode(true)))
      .then(() => place.firstChild.removeAttribute("id"))
      .catch(() => place.append("That failed. The link tries again."));
  }
}

async function refresh() {
  const mine = ++latestRefresh;
  const began = performance.now();
  let problem = "";
  try {
    const [response, fresh] = await fetchPage(location.search);
    if (mine !== latestRefresh) return;
    const content = fresh.getElementById("main");
    if (content && response.status < 500) {
      const focused = document.activeElement;
      keepOpenRows(fresh);
      morph(main, content);
      loadSlowParts();
      if (!focused.isConnected) main.focus({ preventScroll: true });
      document.title = fresh.title;
    } else {
      problem = `The service answered ${response.status}.`;
    }
  } catch {
    problem = "The service does not answer.";
  }
  const warning = problem && `${problem} This page is from ${main.dataset.time}.`;
  if (staleNotice.textContent !== warning) staleNotice.textContent = warning;
  schedule(problem ? 0 : performance.now() - began);
}

function schedule(tookMs = 0) {
  clearTimeout(refreshTimer);
  const usual = main.querySelector("[data-settled]") ? SETTLED_MS : LIVE_MS;
  refreshTimer = setTimeout(refreshIfWatched, Math.max(usual, REST_FACTOR * tookMs));
}

function refreshIfWatched() {
  if (isLive() && !document.hidden && !main.querySelector("[data-still]")) refresh();
}

function say(text) {
  saidNotice.textContent = text;
  clearTimeout(saidTimer);
  saidTimer = setTimeout(() => (saidNotice.textContent = ""), SAID_MS + SAID_MS_PER_CHARACTER * text.length);
}

// Makes the call that a form or a button declares, as `data-call="PUT path"`. Returns what to tell the user.
async function send(element, fields) {
  const { call, body = "{}", done } = element.dataset;
  const [method, path] = call.split(" ");
  try {
    const response = await fetch(new URL(path, api), {
      method,
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...JSON.parse(body), ...fields }),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const answer = await response.json().catch(() => ({}));
    if (response.ok) return { done: answer.message ?? done, hint: answer.hint };
    return { problem: `Not done: ${answer.detail ?? `the service answered ${response.status}`}.` };
  } catch {
    return { problem: "The service did not answer, so this may not have been done." };
  }
}

// Only one action runs at a time, because until the refresh the buttons still reflect the earlier state.
async function act(element, fields = {}) {
  if (acting) return;
  acting = true;
  try {
    const { done, hint, problem } = await send(element, fields);
    const beside = element.querySelector(".problem");
    if (beside) beside.textContent = problem ?? "";
    if (beside && problem) return;
    element.reset?.();
    element.closest("dialog")?.close();
    // The hint is also shown in the form, where it stays after the floating notice has gone.
    if (beside && hint && !element.closest("dialog")) beside.textContent = hint;
    say(problem ?? [done, hint].filter(Boolean).join(" "));
    await refresh();
  } finally {
    acting = false;
  }
}

function filledIn(form) {
  const fields = {};
  for (const field of form.elements) {
    if (!field.name || (field.type === "checkbox" && !field.checked)) continue;
    // A silence matches names exactly, and the displayed name may have been altered, so the exact one is sent.
    const value = field.dataset.exact ? decodeURIComponent(field.dataset.exact) : field.value.trim();
    if (value) fields[field.name] = field.name === "seconds" ? Number(value) : value;
  }
  return fields;
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.call) return void event.target.toggleAttribute("data-submitted", true);
  event.preventDefault();
  act(event.target, filledIn(event.target));
});

// Offers only the chosen service's releases, and drops a chosen release that the service does not have.
function narrowReleases(form) {
  const service = form.elements.service.value.trim().toLowerCase();
  const release = form.elements.release;
  for (const option of form.querySelectorAll("option[data-services]")) {
    const offered = !service || JSON.parse(option.dataset.services).some((name) => name.toLowerCase() === service);
    option.hidden = option.disabled = !offered;
    if (!offered && release.value === option.value) release.value = "";
  }
}

document.addEventListener("input", (event) => event.target.form?.toggleAttribute("data-edited", true));
document.addEventListener("reset", (event) => event.target.removeAttribute("data-edited"));

document.addEventListener("change", (event) => {
  const { form, name } = event.target;
  if (!form) return;
  form.toggleAttribute("data-edited", true);
  if (name === form.dataset.reloadOn) {
    // The other choices belong to the old value, so the server chooses them anew.
    const fields = new URLSearchParams(new FormData(form));
    for (const field of form.querySelectorAll("[data-depends]")) fields.delete(field.name);
    form.toggleAttribute("data-submitted", true);
    location.search = fields;
  } else if (name === "service" && form.elements.release) {
    narrowReleases(form);
  }
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const { open, close, call } = button.dataset;
  if (event.detail > 1) {
    // Ignore the second click of a double click, which may land on a button that the first click put there.
    event.preventDefault();
  } else if (open) {
    document.getElementById(open).showModal();
  } else if (close !== undefined) {
    button.closest("dialog").close();
  } else if (call) {
    act(button);
  } else if (button === liveButton) {
    liveButton.setAttribute("aria-checked", String(!isLive()));
    refreshIfWatched();
  }
});

function revealTarget() {
  document.getElementById(location.hash.slice(1))?.querySelector(":scope:is(li) > details")?.setAttribute("open", "");
}

document.addEventListener("toggle", loadSlowParts, true);
document.addEventListener("visibilitychange", refreshIfWatched);
// After Back, a browser restores what was last typed. Reset the filters, so that they match the results that are shown.
window.addEventListener("pageshow", () => {
  for (const form of main.querySelectorAll("form.filters:not([data-edited]), form.filters[data-submitted]")) {
    form.removeAttribute("data-submitted");
    for (const option of form.querySelectorAll("option")) option.disabled = false;
    form.reset();
    if (form.elements.service && form.elements.release) narrowReleases(form);
  }
});
window.addEventListener("hashchange", revealTarget);
liveButton.hidden = false;
revealTarget();
loadSlowParts();
schedule();
