// The texts that the visitor pastes, and the files that they pick or drop. The server reads a file, and keeps nothing.

import { readFile } from "./api.js";
import { remove, save, session } from "./conversation.js";
import { button, byId, element } from "./dom.js";

// The names of the files that the server is reading.
const reading = new Set();
let editing = null;
let onChange;

export function setUpDocuments(changed) {
  onChange = changed;
  byId("add").onclick = () => edit(null);
  byId("close").onclick = () => byId("editor").close();
  byId("attach").onclick = () => byId("files").click();
  byId("files").onchange = ({ target }) => {
    attach([...target.files]);
    target.value = "";
  };
  // Text that is not yet saved is there again when the dialog is next opened.
  byId("document").oninput = ({ target }) => {
    if (target !== byId("files")) (editing ?? session).unsaved = { id: byId("name").value, text: byId("text").value };
  };
  byId("editor").onclose = save;
  byId("document").onsubmit = (event) => {
    event.preventDefault();
    saveText();
  };
  addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    attach([...event.dataTransfer.files]);
  });
}

// All of the visitor's documents, as the server takes them.
export function passages(documents = session.documents) {
  return documents.flatMap(({ id, text, passages }) => passages ?? { id, text });
}

export function isReading() {
  return reading.size > 0;
}

export function drawDocuments() {
  const chips = session.documents.map((kept) => {
    const cross = button("×", () => {
      remove(`${kept.id} was removed.`, { documents: [kept] });
      onChange();
    });
    cross.ariaLabel = `Remove ${kept.id}`;
    return element("li", "", button(kept.id, () => edit(kept)), cross);
  });
  byId("documents").replaceChildren(...chips, ...[...reading].map((name) => element("li", "busy", `Reading ${name}…`)));
}

// A file's text is shown as it was read, and cannot be changed.
function edit(kept) {
  editing = kept;
  const isFile = Boolean(kept?.passages);
  const shown = (kept ?? session).unsaved ?? kept;
  byId("name").value = shown?.id ?? "";
  byId("text").value = isFile ? kept.passages.map(({ text }) => text).join("\n\n") : (shown?.text ?? "");
  byId("name").readOnly = byId("text").readOnly = byId("save").hidden = isFile;
  byId("unusable").textContent = "";
  const most = session.server.max_document_bytes;
  byId("size-limit").textContent = most ? ` of up to ${most / 1e6} MB each` : "";
  byId("editor").showModal();
}

function close() {
  byId("editor").close();
  byId("message").focus();
}

function saveText() {
  if (editing?.passages) return close();
  const pasted = { id: unused(byId("name").value.trim() || "Pasted text", editing), text: byId("text").value };
  const problem = pasted.text.trim() ? excess(pasted, editing) : "Paste some text, or choose a file.";
  byId("unusable").textContent = problem;
  if (problem) return;
  delete (editing ?? session).unsaved;
  if (editing) Object.assign(editing, pasted);
  else session.documents.push(pasted);
  close();
  onChange();
}

// A source is cited by its name, so no two may share one. The ending stays last, since it says what kind a file is.
function unused(name, replaced = null) {
  const others = session.documents.filter((other) => other !== replaced);
  const taken = new Set([...others.map(({ id }) => id), ...reading]);
  let id = name;
  for (let number = 2; taken.has(id); number++) id = name.replace(/(\.\w+)?$/, ` ${number}$1`);
  return id;
}

// Why the documents would be too long with this one, if they would.
function excess(added, replaced = null) {
  const all = passages([...session.documents.filter((other) => other !== replaced), added]);
  const most = session.server.max_document_characters ?? Infinity;
  if (all.reduce((sum, { text }) => sum + text.length, 0) <= most) return "";
  return `With ${added.id}, the documents would be over ${most.toLocaleString("en")} characters. Remove one first.`;
}

async function attach(files) {
  close();
  byId("unreadable").replaceChildren();
  const named = files.map((file) => {
    const id = unused(file.name);
    reading.add(id);
    return [file, id];
  });
  onChange();
  for (const [file, id] of named) {
    const problems = await add(file, id).catch(({ message }) => [
      message.includes(id) ? message : `${id} was not added. ${message}`,
    ]);
    byId("unreadable").append(...problems.map((problem) => element("p", "", problem)));
    reading.delete(id);
    onChange();
  }
}

// Returns what went wrong, if anything.
async function add(file, id) {
  const most = session.server.max_document_bytes ?? Infinity;
  if (file.size > most) return [`Cannot read ${id}. It is over the limit of ${most.toLocaleString("en")} bytes. Split it.`];
  const { passages, problems } = await readFile(file, id, session.key);
  const problem = excess({ id, passages });
  if (problem) return [problem];
  session.documents.push({ id, passages });
  return problems;
}
