// The form of a new study. Dropped files open in its editors, and the server checks it as it changes.
const form = document.getElementById("new");
const [check, editors] = ["check", "editors"].map((id) => document.getElementById(id));
const picker = form.elements.files;
// Those that no editor can show. They are copies, so a later change on disk cannot break the upload.
let attached = new Map();
let opening = Promise.resolve();
let timer, request;

function markError() {
  const { problem } = form.elements;
  const error = check.querySelector("#refusal");
  problem.ariaInvalid = Boolean(error);
  const line = Number(error?.textContent.match(/^[^,:]*\.toml, line (\d+)/)?.[1]);
  if (!line) return;
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Show the line" });
  button.onclick = () => {
    const lines = problem.value.split("\n");
    const end = lines.slice(0, line).join("\n").length;
    problem.focus();
    problem.setSelectionRange(end - (lines[line - 1] ?? "").length, end);
    problem.scrollTop = (line - 4) * parseFloat(getComputedStyle(problem).lineHeight);
  };
  error.append(" ", button);
}

async function post(address, options) {
  const reply = await fetch(address, { method: "POST", body: new FormData(form), ...options });
  if (reply.status > 400 || reply.redirected) throw new Error(reply.status === 413 ? "the files are too large" : "reload the page");
  return reply;
}

async function ask() {
  request?.abort();
  if (!attached.size && !form.elements.problem.value.trim()) return check.replaceChildren();
  request = new AbortController();
  try {
    check.innerHTML = await (await post(form.dataset.check, { signal: request.signal })).text();
    markError();
  } catch (error) {
    if (error.name !== "AbortError") check.textContent = `It could not be checked: ${error.message}.`;
  }
}

function attach(files) {
  const all = new DataTransfer();
  for (const file of files.values()) all.items.add(file);
  picker.files = all.files;
}

async function open(added) {
  request?.abort();
  editors.inert = true;
  try {
    const files = new Map(attached);
    for (const file of added) files.set(file.name, new File([await file.arrayBuffer()], file.name));
    attach(files);
    const reply = await post(form.dataset.open);
    (reply.ok ? editors : check).innerHTML = await reply.text();
    if (!reply.ok) return;
    attached = new Map([...editors.querySelectorAll("[data-attached]")].map(({ dataset }) => [dataset.attached, files.get(dataset.attached)]));
    attach(attached);
    form.dispatchEvent(new Event("input", { bubbles: true }));
  } catch (error) {
    check.textContent = `The files could not be opened: ${error.message}.`;
  } finally {
    attach(attached);
    editors.inert = false;
  }
}

const take = ([...added]) => (opening = opening.then(() => open(added)));

picker.addEventListener("change", () => take(picker.files));
editors.addEventListener("click", ({ target }) => attached.delete(target.dataset.attached) && take([]));
form.addEventListener("input", ({ target }) => {
  clearTimeout(timer);
  if (target !== picker) timer = setTimeout(ask, target === form ? 0 : 500);
});
// Start waits for files that are still being opened.
form.addEventListener("submit", (event) => {
  if (!editors.inert) return;
  event.preventDefault();
  opening.then(() => form.requestSubmit());
});
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    form.classList.toggle("dropping", name === "dragover");
    if (name === "drop") take(event.dataTransfer.files);
  });
}
if (picker.files.length || form.querySelector(".unsaved")) take(picker.files);
else if (!check.firstElementChild) ask();
