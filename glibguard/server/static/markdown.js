// Markdown as DOM nodes, built from markdown-it's tokens. No HTML is ever parsed, and no image is ever loaded.

import { element } from "./dom.js";

// These rules would drop characters: a reference's definition, a backslash, an entity's name, a row of "=" under a line,
// and a line's indentation. Text that `text_join` has joined could not be found in the source.
const parser = markdownit({ html: false }).disable(["reference", "escape", "entity", "lheading", "newline", "text_join"]);
parser.validateLink = (url) => ["http:", "https:", "mailto:"].some((scheme) => url.toLowerCase().startsWith(scheme));

// What may stand just outside a mark of emphasis. Chinese, Japanese and Korean have no space there.
const CJK = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Hangul}\\u3000-\\u303f\\u30fc\\uff00-\\uffef";
const BEFORE = new RegExp(`(^|[\\s\\p{Ps}\\p{Pi}"'„—–:¿¡${CJK}])$`, "u");
const AFTER = new RegExp(`^($|[^\\p{L}\\p{N}]|[${CJK}])`, "u");

export class Markdown {
  root = element("div", "text");
  #open = [this.root];
  // Each text node, with its place in the source.
  #runs = [];
  #source;
  #lines;
  #at = 0;
  #limit = 0;

  constructor(source) {
    this.#source = source;
    this.#lines = [0, ...Array.from(source.matchAll(/\r\n?|\n/g), (found) => found.index + found[0].length)];
    const tokens = parser.parse(source, {});
    for (let i = 0; i < tokens.length; i++) {
      const { level, map } = tokens[i];
      let last = i;
      if (level === 0 && tokens[i].nesting > 0) while (tokens[++last].level > 0);
      if (level > 0 || !map) continue;
      const [block, start, end] = [tokens.slice(i, last + 1), this.#lines[map[0]], this.#lines[map[1]] ?? source.length];
      const written = source.slice(start, end);
      if (wouldChange(block, written)) this.#verbatim(written, start, end);
      else for (const token of block) this.#add(token);
      i = last;
    }
  }

  // Puts the text from `start` to `end` of the source in copies of `wrapper`, and returns the copies.
  wrap(start, end, wrapper) {
    this.#runs = this.#runs.flatMap((run) => split(run, start)).flatMap((run) => split(run, end));
    const inside = this.#runs.filter((run) => start <= run.start && run.start < end);
    return inside.map(({ node }) => {
      const copy = wrapper.cloneNode();
      node.replaceWith(copy);
      copy.append(node);
      return copy;
    });
  }

  #verbatim(written, start, end) {
    [this.#at, this.#limit] = [start, end];
    this.root.append(element("pre", "", element("code", "", ...this.#texts(written.trimEnd()))));
  }

  #add(token) {
    const { type, content, markup } = token;
    if (token.map) {
      const [first, last] = token.map;
      this.#at = Math.max(this.#at, this.#lines[first + (type === "fence" ? 1 : 0)] ?? 0);
      this.#limit = this.#lines[last] ?? this.#source.length;
    }
    if (type === "list_item_open") this.#seek(token.info + markup);
    if (token.hidden) return;
    const parent = this.#open.at(-1);
    if (token.nesting > 0) this.#open.push(parent.appendChild(opened(token)));
    else if (token.nesting < 0) this.#open.pop();
    else if (type === "inline") withPlainMarks(token.children).forEach((child) => this.#add(child));
    else if (type === "hr") parent.append(element(token.tag));
    else if (type === "image") parent.append(link(token.attrGet("src"), "Image: ", this.#text(content)));
    else if (type === "code_inline") parent.append(element("code", "", this.#text(content)));
    else if (type === "fence" || type === "code_block") {
      parent.append(element("pre", "", element("code", "", ...this.#texts(content.trimEnd()), "\n")));
    } else parent.append(...this.#texts(content));
  }

  // Line by line, since the marks of a list or a quotation stand between the lines in the source.
  #texts(content) {
    return content.split(/\r\n?|\n/).flatMap((line, number) => [...(number ? ["\n"] : []), this.#text(line)]);
  }

  #text(content) {
    const node = new Text(content);
    if (content) this.#runs.push({ node, start: this.#seek(content) });
    return node;
  }

  // Tokens know only their lines. They come in order, so a token's text is its next occurrence in those lines.
  #seek(written) {
    const offset = this.#source.slice(this.#at, this.#limit).indexOf(written);
    const start = this.#at + Math.max(0, offset);
    if (offset >= 0) this.#at = start + written.length;
    return start;
  }
}

// Whether a block must be shown as it was written: it is code with no fence, or formatting would drop some of it.
function wouldChange(block, written) {
  const [{ type, info }] = block;
  if (type === "code_block") return true;
  if (type === "fence") return /\s/.test(info.trim());
  if (type === "heading_open") return /^[ \t]/.test(written);
  if (type === "paragraph_open") return /^( {2}|\t)/m.test(written) && !block[1].children.some(isFormatted);
  // A row loses the cells that it has more of than the header.
  const letters = (text) => text.replace(/[^\p{L}\p{N}]/gu, "");
  return type === "table_open" && letters(block.map(({ content }) => content).join("")) !== letters(written);
}

const isFormatted = ({ type, markup }) => type === "code_inline" || type === "link_open" || markup === "**";

// The tokens with the marks in "2*3*4" and "__init__" as text. Only asterisks around whole words are emphasis.
function withPlainMarks(tokens) {
  const kept = tokens.filter(({ type, content }) => type !== "text" || content);
  const beside = (i) => (kept[i]?.type === "text" ? kept[i].content : "");
  const open = [];
  kept.forEach(({ tag, nesting, markup }, i) => {
    if (tag !== "em" && tag !== "strong") return;
    if (nesting > 0) return open.push(i);
    const first = open.pop();
    if (markup[0] === "*" && BEFORE.test(beside(first - 1).slice(-2)) && AFTER.test(beside(i + 1))) return;
    kept[first] = kept[i] = { type: "text", content: markup, nesting: 0 };
  });
  return kept;
}

function split(run, at) {
  const offset = at - run.start;
  return offset > 0 && offset < run.node.length ? [run, { node: run.node.splitText(offset), start: at }] : [run];
}

function opened(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  const made = Object.assign(element(token.tag), token.level === 0 && token.block ? { dir: "auto" } : {});
  if (token.tag === "ol") made.start = token.attrGet("start") ?? 1;
  // A list keeps the numbers that it was written with, and a plus sign may be a sign.
  if (token.tag === "li" && token.info) made.value = token.info;
  if (token.tag === "li" && token.markup === "+") made.style.listStyleType = '"+ "';
  // The parser's only style is a column's alignment.
  if (token.attrGet("style")) made.style.cssText = token.attrGet("style");
  return made;
}

function link(href, ...children) {
  if (!href) return element("span", "", ...children);
  return Object.assign(element("a", "", ...children), { href, title: href, target: "_blank", rel: "noreferrer" });
}
