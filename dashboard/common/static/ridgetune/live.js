// Keeps a page's panels and figures current over its socket. After a break it gets them all anew.
// Links and forms inside [data-filter] change the URL's query, and the socket answers in place.
const FORBIDDEN = 4403;
const TYPED_INTO = "input:not([type=checkbox]), select, textarea";
const FOCUSABLE = "a, button, summary, input, select, .scroll, pre";
const notice = document.getElementById("connection");
const heldBack = new Map();
let socket = null;
let pause = 250;
let pointerDown = false;
let askedUntil = 0;
let aim = { target: null, until: 0 };

// Replacing a panel would swallow a click, move a row from under the pointer, or drop typed or selected text.
function inUse(panel) {
  const selection = getSelection();
  const typing = panel.contains(document.activeElement) && document.activeElement.matches(TYPED_INTO);
  const aiming = performance.now() < aim.until && panel.contains(aim.target);
  const selected = !selection.isCollapsed && selection.containsNode(panel, true);
  const sending = panel.querySelector("form[aria-busy]");
  return (pointerDown && panel.matches(":hover")) || (typing && performance.now() > askedUntil) || aiming || selected || sending;
}

function replace(panel, html) {
  const all = (selector) => [...panel.querySelectorAll(selector)];
  const focused = all(FOCUSABLE).indexOf(document.activeElement);
  const open = new Map(all("details[id]").map((each) => [each.id, each.open]));
  const ticked = new Set(all("input:checked").map((each) => `${each.name}=${each.value}`));
  const scrolled = all(".scroll, pre").map((each) => [each.scrollLeft, each.scrollTop]);
  const typed = all("input[name]:not([type=checkbox], [type=hidden])").filter((each) => each.value !== each.defaultValue);
  const refusals = all("form > .refusal").map((each) => [each, each.parentElement.getAttribute("action")]);
  panel.innerHTML = html;
  panel.dispatchEvent(new Event("panel", { bubbles: true }));
  for (const each of all("details[id]")) each.open = open.get(each.id) ?? each.open;
  for (const each of all("input[type=checkbox]")) each.checked ||= ticked.has(`${each.name}=${each.value}`);
  for (const { name, value } of typed) for (const each of all("input")) if (each.name === name) each.value = value;
  for (const [refusal, action] of refusals) all("form").find((each) => each.getAttribute("action") === action)?.append(refusal);
  all(".scroll, pre").forEach((each, place) => scrolled[place]?.some(Boolean) && each.scrollTo(...scrolled[place]));
  all(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}

function showPanels() {
  for (const [id, html] of heldBack) {
    const panel = document.getElementById(id);
    if (panel && inUse(panel)) continue;
    if (panel) replace(panel, html);
    heldBack.delete(id);
  }
}

function receive({ data }) {
  const { panels = {}, figures = {} } = JSON.parse(data);
  notice.hidden = true;
  document.body.dataset.live = "on";
  pause = 250;
  for (const [id, html] of Object.entries(panels)) heldBack.set(id, html);
  showPanels();
  for (const [id, detail] of Object.entries(figures)) {
    document.getElementById(id)?.dispatchEvent(new CustomEvent("figure", { bubbles: true, detail }));
  }
}

function connect() {
  if (socket || document.hidden) return;
  const scheme = location.protocol === "https:" ? "wss" : "ws";
  const search = location.search;
  socket = new WebSocket(`${scheme}://${location.host}/live${location.pathname}${search}`);
  socket.onopen = () => search === location.search || sendQuery();
  socket.onmessage = receive;
  socket.onclose = ({ code }) => {
    notice.hidden = false;
    document.body.dataset.live = "off";
    if (code === FORBIDDEN) {
      notice.textContent = "This was deleted, or you can no longer see it. If you were signed out, reload the page.";
      return;
    }
    socket = null;
    setTimeout(connect, pause);
    pause = Math.min(2 * pause, 4000);
  };
}

// A tab that nobody sees costs the server nothing.
function followVisibility() {
  if (!document.hidden) return connect();
  if (!socket) return;
  socket.onclose = null;
  socket.close();
  socket = null;
}

function sendQuery() {
  aim.until = 0;
  askedUntil = performance.now() + 3000;
  if (socket?.readyState === WebSocket.OPEN) socket.send(location.search.slice(1));
}

function show(search, replacing = false, hash = "") {
  history[replacing ? "replaceState" : "pushState"](null, "", location.pathname + search + (hash || location.hash));
  sendQuery();
}

function filter(changes, replacing = false) {
  const query = new URLSearchParams(location.search);
  query.delete("page");
  for (const [name, value] of changes) value === "" ? query.delete(name) : query.set(name, value);
  show(query.size ? `?${query}` : "", replacing);
}

addEventListener("click", (event) => {
  const link = event.target.closest("[data-filter] a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  show(link.search, false, link.hash);
  if (!link.hash) return;
  dispatchEvent(new Event("hashchange"));
  document.querySelector(link.hash).scrollIntoView();
});
for (const name of ["input", "submit"]) {
  addEventListener(name, (event) => {
    const form = event.target.closest("form[data-filter]");
    if (!form) return;
    event.preventDefault();
    filter(new FormData(form), true);
  });
}
addEventListener("filter", ({ detail }) => filter(detail));
addEventListener("popstate", sendQuery);
addEventListener("visibilitychange", followVisibility);
addEventListener("pointermove", ({ target }) => (aim = { target: target.closest?.("tbody"), until: performance.now() + 800 }));
addEventListener("pointerdown", () => (pointerDown = true));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (pointerDown = false));
setInterval(showPanels, 250);
connect();
