// Keeps the page up to date, and adds copying and logs that follow. The server renders all HTML,
// and this script only ever adds text.
"use strict";

const VERSION = "Trainwarden-Version";
const PAUSE = 400, RETRY = 1500, PATIENCE = 15000, TYPING = 150, MOST_LINES = 5000;

// Makes `old` equal to `fresh` in place, so that focus, scrolling and selections survive.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // What the user is typing, and the lines of a log, are not the server's to replace.
  const isSameLog = old.dataset.follow && old.dataset.follow === fresh.dataset.follow;
  const isInUse = old === document.activeElement && old.matches("input, select");
  if (isSameLog || isInUse || old.isEqualNode(fresh)) return;
  const isUsers = (name) => name === "open" || name === "data-copied";
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !isUsers(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !isUsers(name)) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const byId = new Map();
  for (const child of [...old.children]) {
    if (child.id && wanted.has(child.id)) byId.set(child.id, child);
    else if (child.id) child.remove();
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const known = child.id ? byId.get(child.id) : null;
    // Spare nodes go, rather than that a known one moves and so loses its focus.
    while (known && next && !next.id) {
      const spare = next;
      next = next.nextSibling;
      spare.remove();
    }
    const isAlike = next && !child.id && !next.id && next.nodeName === child.nodeName;
    const match = known ?? (isAlike ? next : null);
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? child, next);
    if (match) patch(match, child);
  }
  while (next) {
    const spare = next;
    next = next.nextSibling;
    spare.remove();
  }
}

let request, timer;

// The server holds the request until it has something newer than `version`.
function refresh(version = "none") {
  clearTimeout(timer);
  request?.abort();
  if (document.hidden) return;
  const own = (request = new XMLHttpRequest());
  own.open("GET", location.href);
  own.setRequestHeader(VERSION, version);
  own.responseType = "document";
  own.timeout = PATIENCE;
  own.onload = () => {
    const fresh = own.response?.getElementById("page");
    if (!fresh) return own.onerror();
    document.documentElement.classList.remove("stopped");
    document.title = own.response.title;
    patch(document.getElementById("page"), fresh);
    followLog();
    timer = setTimeout(refresh, PAUSE, own.getResponseHeader(VERSION));
  };
  own.onerror = own.ontimeout = () => {
    document.documentElement.classList.add("stopped");
    timer = setTimeout(refresh, RETRY);
  };
  own.send();
}

let source, followed;

// A browser allows a server only six connections, so a hidden tab gives its own up.
function followLog() {
  const log = document.hidden ? null : document.querySelector("[data-follow]");
  if (log?.dataset.follow === followed) return;
  source?.close();
  followed = log?.dataset.follow;
  if (!log) return;
  const own = (source = new EventSource(followed));
  own.onopen = () => {
    log.replaceChildren();
    log.dataset.state = "following";
  };
  own.onerror = keepingToEnd(log, () => (log.dataset.state = "lost"));
  own.addEventListener("end", keepingToEnd(log, () => {
    own.close();
    log.dataset.state = "ended";
  }));
  own.onmessage = keepingToEnd(log, (event) => {
    log.append(...JSON.parse(event.data).map(lineOf));
    while (log.childElementCount > MOST_LINES) log.firstElementChild.remove();
  });
}

// The log scrolls with what `change` adds, unless the user has scrolled up to read.
function keepingToEnd(log, change) {
  return (event) => {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    change(event);
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  };
}

function lineOf([time, replica, text]) {
  const line = document.createElement("div");
  line.className = time ? "line" : "line remark";
  for (const [tag, content] of [["time", time], ["b", replica], ["span", text]]) {
    line.appendChild(document.createElement(tag)).textContent = content;
  }
  return line;
}

function applyForm(form) {
  const fields = [...new FormData(form)].filter(([, value]) => value);
  const query = String(new URLSearchParams(fields));
  history.replaceState(null, "", location.pathname + (query && `?${query}`) + location.hash);
  request?.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING);
}

document.addEventListener("input", ({ target }) => target.form && applyForm(target.form));
document.addEventListener("submit", (event) => {
  event.preventDefault();
  applyForm(event.target);
});

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("button.copy");
  if (!button) return;
  await navigator.clipboard.writeText(button.querySelector("code").textContent);
  button.dataset.copied = "";
  document.getElementById("announcement").textContent = "Copied";
  setTimeout(() => {
    delete button.dataset.copied;
    document.getElementById("announcement").textContent = "";
  }, 1500);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
  if (event.key === "/" && isPlain && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});

// Pointing at a job of a sweep, or at its curve, picks out both.
const picked = new CSSStyleSheet();
document.adoptedStyleSheets = [picked];
for (const type of ["mouseover", "focusin"]) {
  document.addEventListener(type, ({ target }) => {
    const classes = target.closest(".comparison [class*='curve-']")?.getAttribute("class");
    const name = classes?.match(/curve-\d+/)[0];
    picked.replaceSync(name ? `.comparison { --rest: 0.2 } .${name} { --picked: 1 }` : "");
  });
}

document.addEventListener("visibilitychange", () => {
  refresh();
  followLog();
});
refresh();
followLog();
