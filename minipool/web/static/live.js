// Fetches the page again every two seconds, and changes only the nodes that differ, so that
// scrolling, focus and a selection survive.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 20000;
const REST_PER_MS_TAKEN = 2; // so that a long search is not repeated without a break
const button = document.getElementById("live");
const stale = document.getElementById("stale");
let paused = false;

const isSelecting = () => !getSelection().isCollapsed;

function showState() {
  const isStill = paused || isSelecting();
  button.classList.toggle("paused", isStill);
  button.textContent = isStill ? "paused" : stale.hidden ? "live" : "stale";
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const news = [...fresh.childNodes];
  news.forEach((child, i) => (olds[i] ? patch(olds[i], child) : old.append(child)));
  olds.slice(news.length).forEach((child) => child.remove());
}

async function refresh() {
  let problem = "";
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const text = await response.text();
    if (response.headers.get("content-type").startsWith("text/html")) {
      const page = new DOMParser().parseFromString(text, "text/html");
      document.title = page.title;
      if (!isSelecting()) {
        patch(document.querySelector("main"), page.querySelector("main"));
      } else if (response.status === 503 && !document.querySelector(".down")) {
        problem = `${page.querySelector("h1").textContent}.`;
      }
    } else {
      problem = text;
    }
  } catch {
    problem = "`minipool web` has stopped, or does not answer.";
  }
  stale.textContent = problem && `This page is out of date. ${problem}`;
  stale.hidden = !problem;
  showState();
}

async function keepFresh() {
  const began = performance.now();
  if (!paused && !document.hidden) await refresh();
  setTimeout(keepFresh, Math.max(PAUSE_MS, REST_PER_MS_TAKEN * (performance.now() - began)));
}

button.addEventListener("click", () => {
  paused = !button.classList.contains("paused");
  if (!paused) getSelection().removeAllRanges();
  showState();
});
document.addEventListener("selectionchange", showState);
setTimeout(keepFresh, PAUSE_MS);
