// Draws a model's Markdown. The library only parses it: each element is made here, so the text
// never becomes HTML. An image becomes a link, and a link is followed only by a click.

import { copyButton } from "./clipboard.js";
import { element } from "./dom.js";
import { Marked } from "./marked.js";

const nothing = () => undefined;
// With no rules for HTML, a tag is text like any other.
const parser = new Marked({ breaks: true, tokenizer: { html: nothing, tag: nothing } });

const all = (tokens) => tokens.map((token) => (DRAW[token.type] ?? asWritten)(token));
const asWritten = (token) => token.raw;
const inside = (tag, properties) => (token) => element(tag, properties, ...all(token.tokens));
const OWN_DIRECTION = { dir: "auto" };

const DRAW = {
  space: () => "",
  text: (token) => (token.tokens ? inside("span")(token) : token.text),
  escape: (token) => token.text,
  paragraph: inside("p", OWN_DIRECTION),
  blockquote: inside("blockquote", OWN_DIRECTION),
  heading: (token) => inside(`h${Math.min(6, token.depth + 2)}`, OWN_DIRECTION)(token),
  strong: inside("strong"),
  em: inside("em"),
  del: inside("del"),
  br: () => element("br"),
  hr: () => element("hr"),
  codespan: (token) => element("code", {}, token.text),
  checkbox: (token) => (token.checked ? "☑ " : "☐ "),
  list_item: inside("li"),
  list: ({ ordered, start, items }) => element(ordered ? "ol" : "ul", { dir: "auto", start }, ...all(items)),
  link: ({ href, tokens }) => link(href, all(tokens)),
  image: ({ href, text }) => link(href, [`[Image: ${text || href}]`]),

  code({ lang, text }) {
    const bar = element("div", { className: "bar" }, element("span", {}, lang ?? ""), copyButton(() => text));
    return element("div", { className: "code" }, bar, element("pre", { tabIndex: 0 }, element("code", {}, text)));
  },

  table({ header, rows }) {
    const row = (tag) => (cells) =>
      element("tr", {}, ...cells.map((cell) => inside(tag, { className: cell.align ?? "" })(cell)));
    const parts = [element("thead", {}, row("th")(header)), element("tbody", {}, ...rows.map(row("td")))];
    return element("div", { className: "table", tabIndex: 0 }, element("table", OWN_DIRECTION, ...parts));
  },
};

function link(href, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return element("span", {}, ...children, ` (${href})`);
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...children);
}

const sourcesIn = new WeakMap(); // of each target, the text of each block that it shows

// Blocks that are as they were stay untouched, so that they can be selected while more text comes.
export function drawMarkdown(target, text) {
  const shown = sourcesIn.get(target) ?? [];
  try {
    const blocks = parser.lexer(text);
    const firstNew = blocks.findIndex((block, index) => block.raw !== shown[index]);
    const numKept = firstNew < 0 ? blocks.length : firstNew;
    while (target.childNodes.length > numKept) target.lastChild.remove();
    target.append(...all(blocks.slice(numKept)));
    sourcesIn.set(target, blocks.map(asWritten));
  } catch { // it is nested deeper than the stack
    target.replaceChildren(element("p", { className: "plain" }, text));
    sourcesIn.delete(target);
  }
}
