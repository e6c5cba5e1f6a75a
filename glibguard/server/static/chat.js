// The page's controls, and the life of a turn.

import { complete, modelCard } from "./api.js";
import { fail, finish, messages, save, session } from "./conversation.js";
import { drawDocuments, setUpDocuments } from "./documents.js";
import { byId, element, follower } from "./dom.js";
import { drawReply } from "./reply.js";

const follow = follower(byId("scroller"));
const replies = new WeakMap();
const offers = { retry, resume: () => ask("Continue.") };
let running = null;

function draw(turn) {
  if (!replies.has(turn)) {
    replies.set(turn, element("article"));
    byId("turns").append(element("p", "user", turn.question), replies.get(turn));
  }
  drawReply(replies.get(turn), turn, turn === session.turns.at(-1) ? offers : null);
}

function changed() {
  const unsaved = "The browser cannot store this conversation, so a reload will lose it.";
  byId("unsaved").textContent = save() ? "" : unsaved;
  byId("send").textContent = running ? "Stop" : "Send";
  follow(drawDocuments);
}

function ask(question) {
  session.turns.push({ question });
  write(session.turns.at(-1));
}

function retry() {
  write(session.turns.at(-1));
}

async function write(turn) {
  const { signal } = (running = new AbortController());
  const redraw = () => session.turns.includes(turn) && follow(() => draw(turn));
  Object.assign(turn, { state: "writing", text: "", problem: null });
  // The turn before loses its Retry or Continue.
  follow(() => session.turns.slice(-2).forEach(draw), { jump: true });
  changed();
  byId("message").focus();
  try {
    const request = { messages: messages(), documents: session.documents, key: session.key, signal };
    const ending = await complete(request, (text) => {
      turn.text += text;
      redraw();
    });
    finish(turn, ending);
  } catch (error) {
    if (signal.aborted) turn.state = "stopped";
    else fail(turn, error);
    if (error.status === 401) askForKey();
  }
  running = null;
  redraw();
  changed();
}

function send() {
  const question = byId("message").value.trim();
  if (running || !question) return;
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
    const { id, fallback } = await modelCard(session.key);
    byId("model").textContent = fallback ? `${id}, then ${fallback}` : id;
    session.hasFallback = Boolean(fallback);
    byId("unlock").hidden = true;
    byId("key").value = "";
    byId("message").focus();
  } catch (error) {
    if (error.status === 401) askForKey();
    else byId(byId("unlock").hidden ? "model" : "wrong-key").textContent = error.message;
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
  Object.assign(session, { turns: [], documents: [] });
  byId("turns").replaceChildren();
  byId("message").focus();
  changed();
};

byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  session.key = byId("key").value.trim();
  connect();
};

addEventListener("keydown", ({ key, isComposing }) => {
  if (key === "Escape" && !isComposing && !byId("editor").open) running?.abort();
});

// The first click of a double click changes what is under the pointer: Send into Stop, or one document into the next.
addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });

// This comes before a reload, and before a phone drops a hidden tab, so the reply so far is kept.
document.addEventListener("visibilitychange", save);

setUpDocuments(changed);
follow(() => session.turns.forEach(draw));
follow(drawDocuments);
connect();
