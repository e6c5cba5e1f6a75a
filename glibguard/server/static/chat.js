// The conversation lives in this tab alone. Text enters the page only as text nodes, never as markup.

const MARKS = { answer: "✓ Answered", flag: "⚑ Flagged", abstain: "✕ Abstained" };
const byId = (id) => document.getElementById(id);

let history = [];
let running = null;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${byId("key").value}` };
  const response = await fetch(path, { ...options, headers });
  byId("unlock").hidden = response.status !== 401;
  if (response.status === 401) byId("key").focus();
  if (response.ok) return response;
  // A proxy's error page is not JSON.
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (unread + part.value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the verdict.");
}

function highlighted({ draft, spans }) {
  // Offsets count code points, and a JavaScript string counts UTF-16 units.
  const letters = Array.from(draft);
  const text = element("p", "text");
  let at = 0;
  for (const span of spans.filter((span) => span.doubtful).sort((a, b) => a.start - b.start)) {
    if (span.start < at) continue;
    const mark = element("mark", "", span.text);
    mark.title = `Doubtful: risk ${span.risk.toFixed(2)}`;
    text.append(letters.slice(at, span.start).join(""), mark);
    at = span.end;
  }
  text.append(letters.slice(at).join(""));
  return text;
}

function energies(trace) {
  const values = trace?.spilled ?? trace?.logprob?.map((value) => (value === null ? null : -value));
  if (!values) return [];
  const highest = Math.max(1, ...values);
  const tokens = trace.tokens.flatMap((token, i) => {
    if (!token) return [];
    const item = element("li", "", token.trim() || "␣", element("small", "", values[i]?.toFixed(1) ?? "–"));
    item.style.setProperty("--heat", Math.max(0, values[i]) / highest);
    return [item];
  });
  const title = `${trace.spilled ? "Spilled energy" : "Surprise"} of each token (higher is riskier)`;
  return [element("h2", "", title), element("ol", "tokens", ...tokens)];
}

function alternatives({ posterior, usage }) {
  if (!posterior?.clusters) return [];
  const rows = posterior.clusters.map(({ text, count, served }) => {
    const bar = Object.assign(document.createElement("meter"), { max: usage.samples, value: count });
    const cells = [served ? element("b", "", `${text} (this reply)`) : text, bar, count.toFixed(1)];
    return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  });
  return [element("h2", "", `Answers in ${usage.samples} samples`), element("table", "", ...rows)];
}

function status(badge, ...rest) {
  return element("p", "status", element("b", "badge", badge), ...rest);
}

// Draws a finished turn, and returns the text that it served.
function show(reply, verdict) {
  const checked = verdict.risk !== null;
  const abstained = verdict.action === "abstain";
  const withheld = abstained && !verdict.shadow;
  const badge = !checked ? "Not checked" : abstained && !withheld ? "✕ Would abstain" : MARKS[verdict.action];
  const risk = checked ? [element("span", "risk", `risk ${verdict.risk.toFixed(2)}`)] : [];
  if (checked) reply.classList.add(verdict.action);
  reply.replaceChildren(
    withheld ? element("p", "text", verdict.text) : highlighted(verdict),
    status(badge, ...risk, element("span", "reason", verdict.reason)),
  );
  const draft = withheld && verdict.draft ? [element("h2", "", "Withheld draft"), highlighted(verdict)] : [];
  const details = [...draft, ...energies(verdict.trace), ...alternatives(verdict)];
  if (details.length) reply.append(element("details", "", element("summary", "", "Details"), ...details));
  return withheld ? verdict.text : verdict.draft;
}

async function ask(content) {
  const messages = [...history, { role: "user", content }];
  const text = element("p", "text");
  const reply = element("article", "reply", text, status("Thinking…"));
  const follow = () => reply.scrollIntoView({ block: "nearest" });
  byId("turns").append(element("p", "user", content), reply);
  reply.ariaBusy = "true";
  follow();
  running = new AbortController();
  byId("send").textContent = "Stop";
  try {
    const body = JSON.stringify({ messages, stream: true });
    const response = await call("v1/chat/completions", { method: "POST", body, signal: running.signal });
    let verdict;
    for await (const chunk of chunks(response)) {
      text.append(chunk.choices[0].delta.content ?? "");
      verdict ??= chunk.glibguard;
      follow();
    }
    history = [...messages, { role: "assistant", content: show(reply, verdict) }];
  } catch (error) {
    const stopped = running.signal.aborted;
    reply.classList.toggle("error", !stopped);
    reply.replaceChildren(stopped ? status("Stopped") : status("Error", element("span", "reason", error.message)));
    // The turn is not in the history, so hand the question back to be sent again.
    if (reply.isConnected) byId("message").value ||= content;
  } finally {
    running = null;
    reply.ariaBusy = "false";
    byId("send").textContent = "Send";
    follow();
  }
}

async function connect() {
  try {
    byId("model").textContent = (await (await call("v1/models")).json()).data[0].id;
    byId("message").focus();
  } catch (error) {
    byId("model").textContent = byId("unlock").hidden ? error.message : byId("key").value ? "Wrong key" : "";
  }
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  const content = byId("message").value.trim();
  if (running) {
    running.abort();
  } else if (content) {
    byId("message").value = "";
    ask(content);
  }
  byId("message").focus();
});

byId("message").addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) byId("ask").requestSubmit();
});

byId("new").addEventListener("click", () => {
  running?.abort();
  history = [];
  byId("turns").replaceChildren();
  byId("message").focus();
});

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  connect();
});

connect();
