// Sends every POST form in the background, one at a time. A refusal is shown inside the form, which stays
// as it was, files included. docs/dashboard.md has the attributes: data-confirm, data-draft, data-answer, data-native.
const FORM = "form[method=post]:not([data-native])";
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const element = (name, properties) => Object.assign(document.createElement(name), properties);
const unfold = (field) => field?.closest("details")?.setAttribute("open", "");
// The server acts once on the same fields under the same id, so sending again after a lost answer is safe.
let submissionId = newId();

function refuse(form, reasons) {
  const box = element("div", { className: "refusal stack tight", role: "alert" });
  for (const reason of reasons) {
    const line = box.appendChild(element("p", { className: "notice error" }));
    line.append(...(reason.childNodes ?? [reason]));
  }
  form.append(box);
  box.scrollIntoView({ block: "nearest" });
  form.dispatchEvent(new Event("refused"));
}

// The reasons on the page that the server answered with. Fields at fault are marked and brought into sight.
function reasonsOn(page, form) {
  const reasons = [...page.querySelectorAll("main [role=alert]:not([hidden])")];
  for (const list of page.querySelectorAll(".errorlist")) {
    const field = document.getElementById(list.id.replace(/_error$/, ""));
    const text = [...list.children].map((each) => each.textContent).join(" ");
    reasons.push(field?.labels?.length ? `${field.labels[0].textContent.replace(/:$/, "")}: ${text}` : text);
    field?.setAttribute("aria-invalid", "true");
    unfold(field);
  }
  // The user has now seen the newer edit, so sending again replaces it.
  for (const { name, value } of page.querySelectorAll("input[data-newer]")) form.elements[name].value = value;
  return reasons;
}

async function whyUnsent(body) {
  for (const file of body.values()) {
    try {
      await (file.name && file.slice(0, 1).arrayBuffer());
    } catch {
      return `${file.name} has changed on disk since you chose it. Choose it again.`;
    }
  }
  return "The server did not answer. Send the form again: it acts only once.";
}

function go(address) {
  const url = new URL(address, location);
  if (url.pathname + url.search !== location.pathname + location.search) return location.assign(url);
  if (url.hash) history.replaceState(null, "", url);
  location.reload();
}

// Resolves to true if the browser is leaving the page.
async function send(form, submitter) {
  const body = new FormData(form, submitter);
  body.set("submission_id", submissionId);
  // Signing in again, in another tab, renews the cookie.
  const token = document.cookie.match(/(?:^|; )ridgetune_csrf=(\w+)/)?.[1];
  if (token) body.set("csrfmiddlewaretoken", token);
  const address = submitter?.getAttribute("formaction") ?? form.getAttribute("action") ?? location.href;
  let reply, text;
  try {
    reply = await fetch(address, { method: "POST", body, headers: { "X-Form": "background" } });
    text = await reply.text();
  } catch {
    return refuse(form, [await whyUnsent(body)]);
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  const reasons = reasonsOn(page, form);
  if (!reply.ok || reasons.length) {
    const said = (page.querySelector("main p:not([hidden])") ?? page.body).textContent.trim();
    keepDraft(form);
    return refuse(form, reasons.length ? reasons : [said || `The server answered ${reply.status}.`]);
  }
  sessionStorage.removeItem(draftKey(form));
  if (reply.headers.has("X-Location")) {
    go(reply.headers.get("X-Location"));
    return true;
  }
  submissionId = newId();
  const answer = document.getElementById(form.dataset.answer ?? "main");
  answer.replaceChildren(...page.getElementById(answer.id).childNodes);
  answer.dispatchEvent(new Event("panel", { bubbles: true }));
}

const draftKey = (form) => `draft ${location.pathname} ${form.dataset.draft} ${form.id}`;
const drafted = (form) => [...form.querySelectorAll("textarea, select, input:not([type=file], [type=password], [data-key])")];
const valueOf = (field) => (field.type === "checkbox" ? "checked" : "value");

function keepDraft(form) {
  if (!form?.matches("[data-draft]")) return;
  const fields = drafted(form).map((field) => [field.name, field[valueOf(field)]]);
  const files = [...form.querySelectorAll("[type=file]")].flatMap((picker) => [...picker.files].map((file) => file.name));
  sessionStorage.setItem(draftKey(form), JSON.stringify({ fields, files }));
}

function restoreDraft(form) {
  const { fields = [], files = [] } = JSON.parse(sessionStorage.getItem(draftKey(form))) ?? {};
  const draft = new Map(fields);
  const changed = drafted(form).filter((field) => draft.has(field.name) && draft.get(field.name) !== field[valueOf(field)]);
  const holder = form.querySelector("[data-added-fields]");
  const added = holder ? fields.filter(([name]) => !form.elements[name]) : [];
  if (!added.length && !files.length && changed.every((field) => field.type === "hidden")) return;
  for (const field of changed) field[valueOf(field)] = draft.get(field.name);
  changed.forEach(unfold);
  for (const [name, value] of added) holder.append(element("input", { type: "hidden", name, value }));
  const discard = element("button", { type: "button", textContent: "Discard" });
  discard.onclick = () => {
    sessionStorage.removeItem(draftKey(form));
    location.reload();
  };
  const notice = element("p", { className: "unsaved notice warning", textContent: "This is what you typed earlier. It has not been sent. " });
  if (files.length) notice.append(`A reload does not keep data files, so choose ${files.join(", ")} again. `);
  notice.append(discard);
  form.prepend(notice);
}

addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.type !== "submit" || !button.form?.matches(FORM)) return;
  // The second half of a double click may land on the page that the first one has loaded.
  const repeated = event.detail > 1 || button.form.ariaBusy;
  if (repeated || (button.dataset.confirm && !confirm(button.dataset.confirm))) event.preventDefault();
});
addEventListener("submit", async (event) => {
  const form = event.target;
  if (event.defaultPrevented || !form.matches(FORM)) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  form.querySelector(".refusal")?.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
  if (!(await send(form, event.submitter))) form.ariaBusy = null;
});
// The browser cannot point at a folded field, so it would refuse the form without a word.
addEventListener("invalid", ({ target }) => unfold(target), true);
addEventListener("input", ({ target }) => keepDraft(target.closest("form")));
addEventListener("pageshow", () => document.querySelectorAll("form[aria-busy]").forEach((form) => (form.ariaBusy = null)));
document.querySelectorAll("form[data-draft]").forEach(restoreDraft);
