// What the page knows, kept in the tab's session storage so that it outlasts a reload and no more.
//
// A turn has its `question`, the `text` that was served, and a `state`: "writing", "done", "stopped", "failed" or
// "refused". One that is done has an `outcome`, and one that failed or was refused has a `problem`. One that
// the visitor has rated has a `rating`. One that is being tried again keeps its `earlier` text until it has some new.
//
// A document has an `id`, and either the `text` that was pasted or the `passages` of a file.
// `removed` holds the turns and documents that Undo brings back, until the next message is sent.

const STORE = `glibguard:${location.pathname}`;
export const DEFAULT_GAP = "[withheld]";
export const RELOADED = "The page was reloaded before the reply was complete.";
// Many chat templates insist that the roles take turns.
const NO_REPLY = "[no reply]";

export const session = { turns: [], documents: [], removed: null, key: "", server: {}, ...stored() };

function stored() {
  try {
    const found = JSON.parse(sessionStorage.getItem(STORE));
    const last = found?.turns.at(-1);
    if (last?.state === "writing") interrupt(last, "failed", RELOADED);
    return found;
  } catch {
    return null;
  }
}

// Whether the browser kept it. The whole verdict is left out, since under --reveal it holds what was withheld.
export function save() {
  try {
    sessionStorage.removeItem(STORE);
    sessionStorage.setItem(STORE, JSON.stringify(session, (name, value) => (name === "verdict" ? undefined : value)));
    return true;
  } catch {
    return false;
  }
}

// The conversation as it stands on screen. A message that the server refused would have every later one refused too.
export function messages() {
  return session.turns
    .filter(({ state }) => state !== "refused")
    .flatMap(({ question, text, state }) => [
      { role: "user", content: question },
      ...(state === "writing" ? [] : [{ role: "assistant", content: text || NO_REPLY }]),
    ]);
}

// `chosen` is absent if there are no documents.
export function finish(turn, { verdict, finish }, chosen) {
  const { action, cause, reason, risk, shadow, closest } = verdict;
  // What comes before the content is the model's reasoning, which is never checked.
  const text = [...(shadow ? verdict.draft : verdict.text)].slice(verdict.content_start).join("");
  const places = revealsDraft(verdict)
    ? { claims: servedClaims(verdict), spans: [] }
    : placesIn(text, verdict, verdict.content_start);
  const outcome = { action, cause, reason, risk, shadow, closest, cut: finish === "length", ...places };
  if (chosen) outcome.read = { whole: chosen.whole, count: chosen.passages.length };
  if (session.hasFallback || verdict.fell_back) outcome.model = verdict.model;
  if (verdict.recorded) outcome.turnId = verdict.turn_id;
  Object.assign(turn, { state: "done", text, earlier: "", outcome, verdict });
}

// Whether the verdict holds a draft that was not served, as it does under --reveal.
export const revealsDraft = ({ draft, text, shadow }) => !shadow && draft !== undefined && draft !== text;

export function fail(turn, { message, code, status }) {
  // The server has taken back the text that it streamed.
  if (code === "stream_interrupted") turn.text = "";
  interrupt(turn, [400, 413].includes(status) ? "refused" : "failed", message);
}

export function interrupt(turn, state, problem = null) {
  Object.assign(turn, { state, problem, text: turn.text || (turn.earlier ?? ""), earlier: "" });
}

export function remove(label, { turns = [], documents = [] }) {
  const before = session.removed ?? { turns: [], documents: [] };
  session.removed = { label, turns: [...before.turns, ...turns], documents: [...before.documents, ...documents] };
  session.turns = session.turns.filter((turn) => !turns.includes(turn));
  session.documents = session.documents.filter((kept) => !documents.includes(kept));
}

export function undo() {
  const { turns, documents } = session.removed;
  session.turns.unshift(...turns);
  // One that has been added again under its name takes its place.
  const all = [...documents, ...session.documents];
  session.documents = [...new Map(all.map((kept) => [kept.id, kept])).values()];
  session.removed = null;
}

// The claims and the doubtful spans of a text that starts at the server's offset `from`.
// The server's offsets count code points, and JavaScript's count UTF-16 units.
export function placesIn(text, { claims, spans = [] }, from = 0) {
  const units = [0];
  for (const letter of text) units.push(units.at(-1) + letter.length);
  const place = ({ start, end }) => ({ start: units[Math.max(0, start - from)], end: units[end - from] });
  return {
    claims: claims.map((claim) => ({ ...claim, ...place(claim) })),
    spans: spans.filter((span) => span.doubtful).map(place),
  };
}

// Under --reveal the server places the claims in the draft, so those that it served are looked up in the text.
function servedClaims({ action, text, claims }) {
  const find = (wanted) => {
    let end = 0;
    return wanted.flatMap((claim) => {
      const start = text.indexOf(claim.text, end);
      return start < 0 ? [] : { ...claim, start, end: (end = start + claim.text.length) };
    });
  };
  const mark = session.server.gap_mark ?? DEFAULT_GAP;
  const gaps = Array(text.split(mark).length - 1).fill({ text: mark, action: "abstain", basis: null, evidence: [] });
  return action === "abstain" ? [] : [...find(claims.filter((claim) => claim.action !== "abstain")), ...find(gaps)];
}
