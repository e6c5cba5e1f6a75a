// The texts that the visitor pastes or attaches. Each is sent with every question, as `{id, text}`.

import { session } from "./conversation.js";
import { button, byId, element } from "./dom.js";

const MAX_BYTES = 2_000_000;

let editing = null;
let onChange;

export function setUpDocuments(changed) {
  onChange = changed;
  byId("add").onclick = () => edit(null);
  byId("cancel").onclick = () => byId("editor").close();
  byId("attach").onclick = () => byId("files").click();
  byId("files").onchange = async ({ target }) => {
    await attach([...target.files]);
    target.value = "";
  };
  byId("document").onsubmit = (event) => {
    event.preventDefault();
    if (!byId("text").value.trim()) return complain("Paste some text, or attach a file.");
    keep(byId("name").value.trim() || "Pasted text", byId("text").value, editing);
    close();
  };
}

export function drawDocuments() {
  const chips = session.documents.map((kept) => {
    const remove = button("×", () => {
      session.documents = session.documents.filter((other) => other !== kept);
      onChange();
    });
    remove.ariaLabel = `Remove ${kept.id}`;
    return element("li", "", button(kept.id, () => edit(kept)), remove);
  });
  byId("documents").replaceChildren(...chips);
}

function edit(kept) {
  editing = kept;
  byId("name").value = kept?.id ?? "";
  byId("text").value = kept?.text ?? "";
  complain("");
  byId("editor").showModal();
}

function close() {
  byId("editor").close();
  byId("message").focus();
}

function complain(message) {
  byId("unreadable").textContent = message;
}

// A source is cited by its name, so no two may share one.
function keep(name, text, replaced = null) {
  const taken = new Set(session.documents.filter((other) => other !== replaced).map(({ id }) => id));
  let id = name;
  for (let number = 2; taken.has(id); number++) id = `${name} ${number}`;
  if (replaced) Object.assign(replaced, { id, text });
  else session.documents.push({ id, text });
  onChange();
}

async function attach(files) {
  const problems = [];
  for (const file of files) {
    try {
      keep(file.name, await textOf(file));
    } catch (error) {
      problems.push(`${file.name} ${error.message}`);
    }
  }
  complain(problems.join(" "));
  // Text that was pasted and not yet saved keeps the dialog open.
  if (!problems.length && byId("text").value === (editing?.text ?? "")) close();
}

async function textOf(file) {
  if (file.size > MAX_BYTES) throw new Error(`is over ${MAX_BYTES / 1e6} MB. Paste the part that matters.`);
  const text = await file
    .arrayBuffer()
    .then((bytes) => new TextDecoder("utf-8", { fatal: true }).decode(bytes))
    .catch(() => {
      throw new Error("is not plain text in UTF-8. Open it, and paste its text here.");
    });
  if (!text.trim()) throw new Error("is empty.");
  return text;
}
