// How a turn's reply looks: its text with each claim marked, its sources, and what became of it.

import { DEFAULT_GAP, placesIn, revealsDraft } from "./conversation.js";
import { button, element } from "./dom.js";
import { Markdown } from "./markdown.js";
import { thumbs } from "./thumbs.js";

const LEFT_OUT = "Something that could not be confirmed was left out here.";

// `offers` has the handlers `retry` and `resume`, and is for the last turn alone.
export function drawReply(reply, turn, offers) {
  const { state, text, outcome, verdict } = turn;
  const [tone, label] = badge(turn);
  const said = outcome ? explanation(outcome) : (turn.problem ?? "");
  const status = element("p", "status", element("b", "badge", label));
  if (typeof outcome?.risk === "number") status.append(element("span", "risk", `risk ${outcome.risk.toFixed(2)}`));
  if (outcome?.model) status.append(element("span", "model", outcome.model));
  status.append(element("span", "reason", said));
  if (text && !outcome && state !== "writing") status.append(element("span", "", "This text has no verdict."));
  if (state === "refused") status.append(element("span", "", "This message is left out of the conversation."));

  const parts = [...marked(text, outcome ?? { claims: [], spans: [] }), ...closest(outcome), status];
  if (outcome?.cut) parts.push(element("p", "cut", "The reply reached the token limit, and is incomplete."));
  if (offers && outcome?.cut) parts.push(button("Continue", offers.resume));
  if (offers && state !== "done" && state !== "writing") parts.push(button("Retry", offers.retry));
  if (outcome?.turnId) parts.push(thumbs(turn));
  if (verdict) parts.push(...details(verdict));
  reply.className = `reply ${tone}`;
  reply.ariaBusy = state === "writing";
  reply.replaceChildren(...parts);
}

function badge({ state, text, outcome }) {
  if (state === "writing") return ["", text ? "Writing…" : "Thinking…"];
  if (state === "stopped") return ["", "Stopped"];
  if (state !== "done") return ["error", text ? "Interrupted" : "Error"];
  const { action, cause, risk, shadow, cut, claims } = outcome;
  if (action === "abstain") return [action, shadow ? "✕ Would abstain" : "✕ Abstained"];
  if (cause === "trimmed") return [action, shadow ? "⚑ Would withhold a part" : "⚑ Partly withheld"];
  if (cut) return ["flag", "⚑ Cut short"];
  if (action === "flag") return [action, "⚑ Flagged"];
  if (risk === null) return ["", "Not checked"];
  if (claims.every(({ basis }) => basis === "memory")) return ["memory", "Answered from memory"];
  if (claims.every(({ basis }) => basis === "supported")) return [action, "✓ Supported"];
  return [claims.some(isDoubtful) ? "flag" : "memory", claims.some(isSupported) ? "Partly supported" : "Not supported"];
}

const isSupported = ({ basis }) => basis === "supported";
const isDoubtful = ({ action, basis }) => action !== "answer" || basis === "unsupported" || basis === "contradicted";

// What was checked. Of long documents that is only the passages that were chosen.
function explanation({ action, cause, reason, risk, shadow, claims, read }) {
  if (!read || risk === null || shadow) return reason;
  const some = read.count === 1 ? "the passage" : `the ${read.count} passages`;
  const sources = read.whole ? "the documents" : read.count ? `${some} closest to your question` : null;
  if (!sources) return `${reason} No passage was looked up for this message.`;
  if (action === "abstain") return cause === "unsupported" ? `The reply could not be confirmed in ${sources}.` : reason;
  const served = claims.filter(({ basis }) => basis !== null);
  const found = served.filter(isSupported).length;
  if (found < served.length) return `Found in ${sources}: ${found} of ${served.length} claims.`;
  return `${cause === "trimmed" ? "What is shown" : "Every claim"} was found in ${sources}.`;
}

// The text, and the numbered sources that its claims cite.
function marked(text, { claims, spans }) {
  const markdown = new Markdown(text);
  const sources = element("ol", "sources");
  const numbers = new Map();
  const cite = (source) => {
    if (!numbers.has(source.textContent)) {
      sources.append(source);
      numbers.set(source.textContent, numbers.size + 1);
    }
    return `[${numbers.get(source.textContent)}]`;
  };
  const mixed = claims.some(({ basis }) => basis !== "memory" && basis !== null);
  for (const claim of claims) {
    const marks = markdown.wrap(claim.start, claim.end, markOf(claim));
    const last = marks.at(-1);
    const cited = sourcesOf(claim, mixed).map(cite).join("");
    if (cited && last) (last.closest("a") ?? last).after(element("sup", claim.basis, cited));
    // An operator's own mark is shown in their words.
    if (claim.basis === null && claim.text === DEFAULT_GAP) marks.forEach((mark) => (mark.textContent = LEFT_OUT));
  }
  for (const { start, end } of spans) markdown.wrap(start, end, element("span", "doubtful"));
  return [...(text ? [markdown.root] : []), ...(numbers.size ? [sources] : [])];
}

function markOf(claim) {
  const { action, basis, risk } = claim;
  if (basis === null) return Object.assign(element("span", "gap"), { title: LEFT_OUT });
  const title = (basis === "memory" ? "from memory" : basis) + (risk === null ? "" : `, risk ${risk.toFixed(2)}`);
  return Object.assign(element(isDoubtful(claim) ? "mark" : "span", `claim ${action}`), { title });
}

// `mixed` is whether other claims of the reply were checked against passages.
function sourcesOf({ basis, evidence, nearest }, mixed) {
  if (basis === "memory") return mixed ? [element("li", basis, "From the model's memory, not from a document.")] : [];
  if (basis === "unsupported") {
    return [element("li", basis, "Not confirmed.", ...(nearest ? [" The closest is ", ...quoted(nearest)] : []))];
  }
  const lead = basis === "contradicted" ? "Contradicted by " : "";
  return evidence.map((excerpt) => element("li", basis, lead, ...quoted(excerpt)));
}

function quoted({ passage, text }) {
  // A passage that the server found in a message has a number for a name.
  return [element("cite", "", typeof passage === "string" ? passage : "Your message"), ": ", element("q", "", text)];
}

// With an abstention, the excerpts in which the visitor may find the answer for themselves.
function closest(outcome) {
  const items = (outcome?.closest ?? []).map((excerpt) => element("li", "", ...quoted(excerpt)));
  if (!items.length) return [];
  return [element("div", "closest", element("p", "", "The closest passages:"), element("ul", "", ...items))];
}

// What the server adds under --details and --reveal.
function details(verdict) {
  const { draft } = verdict;
  const parts = [...energies(verdict.trace), ...alternatives(verdict)];
  if (revealsDraft(verdict)) {
    parts.unshift(element("h2", "", "Withheld draft"), ...marked(draft, placesIn(draft, verdict)));
  }
  return parts.length ? [element("details", "", element("summary", "", "Details"), ...parts)] : [];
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
  const title = `${trace.spilled ? "Spilled energy" : "Surprisal"} of each token (higher is riskier)`;
  return [element("h2", "", title), element("ol", "tokens", ...tokens)];
}

function alternatives({ posterior, usage }) {
  if (!posterior?.clusters) return [];
  const rows = posterior.clusters.map(({ text, count, served }) => {
    const bar = Object.assign(document.createElement("meter"), { max: usage.samples, value: count });
    const cells = [served ? element("b", "", `${text} (this reply)`) : text, bar, count.toFixed(1)];
    return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  });
  return [element("h2", "", `Answers in ${usage.samples} samples`), element("table", "samples", ...rows)];
}
