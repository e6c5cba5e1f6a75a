// Markdown as DOM nodes, built from markdown-it's tokens. No HTML is ever parsed, and no image is ever loaded.

import { element } from "./dom.js";

// A reference's definition would vanish from the page, and joined text could not be found in the source.
const parser = markdownit({ html: false }).disable(["reference", "text_join"]);
parser.validateLink = (url) => ["http:", "https:", "mailto:"].some((scheme) => url.toLowerCase().startsWith(scheme));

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
    for (const token of parser.parse(source, {})) this.#add(token);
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
    else if (type === "inline") token.children.forEach((child) => this.#add(child));
    else if (type === "softbreak" || type === "hardbreak" || type === "hr") parent.append(element(token.tag));
    else if (type === "image") parent.append(link(token.attrGet("src"), "Image: ", this.#text(content)));
    else if (type === "code_inline") parent.append(element("code", "", this.#text(content)));
    else if (type === "fence" || type === "code_block") {
      const lines = content.trimEnd().split("\n");
      parent.append(element("pre", "", element("code", "", ...lines.flatMap((line) => [this.#text(line), "\n"]))));
    } else parent.append(this.#text(content, type === "text_special" ? markup : content));
  }

  #text(content, written = content) {
    const node = new Text(content);
    if (content) this.#runs.push({ node, start: this.#seek(written) });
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

function split(run, at) {
  const offset = at - run.start;
  return offset > 0 && offset < run.node.length ? [run, { node: run.node.splitText(offset), start: at }] : [run];
}

function opened(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  const made = Object.assign(element(token.tag), token.level === 0 && token.block ? { dir: "auto" } : {});
  if (token.tag === "ol") made.start = token.attrGet("start") ?? 1;
  // The parser's only style is a column's alignment.
  if (token.attrGet("style")) made.style.cssText = token.attrGet("style");
  return made;
}

function link(href, ...children) {
  if (!href) return element("span", "", ...children);
  return Object.assign(element("a", "", ...children), { href, title: href, target: "_blank", rel: "noreferrer" });
}
