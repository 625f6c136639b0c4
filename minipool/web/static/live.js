// Fetches the page again every two seconds, and changes only the nodes that differ, so that
// scrolling, focus and a selection survive.
"use strict";

const PAUSE_MS = 2000;
const button = document.getElementById("live");
const stale = document.getElementById("stale");
let paused = false;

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
    const response = await fetch(location.href);
    const text = await response.text();
    if (response.headers.get("content-type").startsWith("text/html")) {
      const page = new DOMParser().parseFromString(text, "text/html");
      document.title = page.title;
      if (getSelection().isCollapsed) {
        patch(document.querySelector("main"), page.querySelector("main"));
      }
    } else {
      problem = text;
    }
  } catch {
    problem = "`minipool web` has stopped.";
  }
  stale.textContent = problem && `This page is out of date. ${problem}`;
  stale.hidden = !problem;
}

async function keepFresh() {
  if (!paused && !document.hidden) await refresh();
  setTimeout(keepFresh, PAUSE_MS);
}

button.addEventListener("click", () => {
  paused = button.classList.toggle("paused");
  button.textContent = paused ? "paused" : "live";
});
setTimeout(keepFresh, PAUSE_MS);
