// The page's controls, and the life of a turn.

import { choosePassages, complete, modelCard } from "./api.js";
import { fail, finish, interrupt, messages, RELOADED, remove, save, session, undo } from "./conversation.js";
import { drawDocuments, isReading, passages, setUpDocuments } from "./documents.js";
import { byId, element, follower } from "./dom.js";
import { drawReply } from "./reply.js";

const follow = follower(byId("scroller"));
let replies = new WeakMap();
const offers = { retry, resume: () => ask("Continue.") };
let running = null;
let leaving = false;

function draw(turn) {
  if (!replies.has(turn)) {
    replies.set(turn, element("article"));
    byId("turns").append(element("p", "user", turn.question), replies.get(turn));
  }
  drawReply(replies.get(turn), turn, turn === session.turns.at(-1) ? offers : null);
}

function drawTurns() {
  replies = new WeakMap();
  byId("turns").replaceChildren();
  follow(() => session.turns.forEach(draw), { jump: true });
}

function changed() {
  const unsaved = "The browser cannot store this conversation, so a reload will lose it.";
  byId("unsaved").textContent = save() ? "" : unsaved;
  byId("send").textContent = running ? "Stop" : "Send";
  // A question would be answered without the file that is still being read.
  byId("send").disabled = !running && isReading();
  follow(() => {
    byId("removed").hidden = !session.removed;
    byId("removed-label").textContent = session.removed?.label ?? "";
    byId("has-documents").hidden = !session.server.has_documents;
    byId("no-documents").hidden = session.server.has_documents;
    drawDocuments();
  });
}

function ask(question) {
  session.removed = null;
  byId("unreadable").replaceChildren();
  session.turns.push({ question });
  write(session.turns.at(-1));
}

function retry() {
  write(session.turns.at(-1));
}

async function write(turn) {
  const { signal } = (running = new AbortController());
  const redraw = () => session.turns.includes(turn) && follow(() => draw(turn));
  Object.assign(turn, { state: "writing", text: "", earlier: turn.text, problem: null });
  // The turn before loses its Retry or Continue.
  follow(() => session.turns.slice(-2).forEach(draw), { jump: true });
  changed();
  byId("message").focus();
  try {
    const request = { messages: messages(), key: session.key, signal };
    const hasDocuments = session.documents.length || session.server.has_documents;
    const chosen = hasDocuments ? await choosePassages({ ...request, documents: passages() }) : undefined;
    const ending = await complete({ ...request, context: chosen?.passages }, (text) => {
      Object.assign(turn, { text: turn.text + text, earlier: "" });
      redraw();
    });
    finish(turn, ending, chosen);
  } catch (error) {
    if (signal.aborted) interrupt(turn, "stopped");
    else if (leaving) interrupt(turn, "failed", RELOADED);
    else fail(turn, error);
  }
  running = null;
  redraw();
  changed();
}

function send() {
  const question = byId("message").value.trim();
  if (running || isReading() || !question) return;
  byId("message").value = "";
  ask(question);
}

function askForKey() {
  byId("wrong-key").textContent = session.key && "Wrong key. Check it and try again.";
  byId("unlock").hidden = false;
  byId("key").select();
  session.key = "";
}

async function connect() {
  try {
    const { id, fallback, glibguard } = await modelCard(session.key);
    byId("model").textContent = fallback ? `${id}, then ${fallback}` : id;
    Object.assign(session, { hasFallback: Boolean(fallback), server: glibguard });
    byId("unlock").hidden = true;
    byId("key").value = "";
    byId("message").focus();
  } catch (error) {
    if (error.status !== 401) byId(byId("unlock").hidden ? "model" : "wrong-key").textContent = error.message;
  }
  changed();
}

byId("send").onclick = () => (running ? running.abort() : send());

byId("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};

byId("new").onclick = () => {
  running?.abort();
  if (session.turns.length || session.documents.length) remove("The chat was cleared.", session);
  drawTurns();
  byId("message").focus();
  changed();
};

byId("undo").onclick = () => {
  undo();
  drawTurns();
  byId("message").focus();
  changed();
};

byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  session.key = byId("key").value.trim();
  connect();
};

addEventListener("locked", askForKey);

// A browser ends a page's requests as it leaves, which looks like a lost connection. It may yet stay, as for a download.
addEventListener("beforeunload", () => {
  leaving = true;
  setTimeout(() => (leaving = false), 5000);
});
addEventListener("pagehide", () => (leaving = true));
addEventListener("pageshow", () => (leaving = false));

addEventListener("keydown", ({ key, isComposing }) => {
  if (key === "Escape" && !isComposing && !byId("editor").open) running?.abort();
});

// The first click of a double click changes what is under the pointer: Send into Stop, or one document into the next.
addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });

// This comes before a reload, and before a phone drops a hidden tab, so the reply so far is kept.
document.addEventListener("visibilitychange", save);

setUpDocuments(changed);
drawTurns();
changed();
connect();
