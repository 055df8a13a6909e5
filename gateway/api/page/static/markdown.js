// Draws a model's Markdown. The library only parses it: each element is made here, so the text
// never becomes HTML. An image becomes a link, and a link is followed only by a click.

import { copyButton } from "./clipboard.js";
import { element } from "./dom.js";
import { Lexer, Marked, Tokenizer } from "./marked.js";

// Markdown takes some signs out of a text, and 2*3*4 must not read 234. So where a sign is as likely
// to be meant for itself, these rules leave it.
const AS_TEXT = undefined, AS_USUAL = false;
const BOLD_IN_CJK = /^\*\*([^*`\n]*[\u3000-\u303f\uff00-\uff65])\*\*/; // Markdown wants a space after it
const tokenizer = {
  html: () => AS_TEXT,
  tag: () => AS_TEXT,
  del: (source) => (source.startsWith("~~") ? AS_USUAL : AS_TEXT),
  emStrong(source, _, before = "") {
    if (source[0] !== "*" || /[A-Za-z0-9)\]}*]/.test(before)) return AS_TEXT;
    const [raw, text] = BOLD_IN_CJK.exec(source) ?? [];
    return raw ? { type: "strong", raw, text, tokens: this.lexer.inlineTokens(text) } : AS_USUAL;
  },
  url(source) { // it ends where Chinese, Japanese or Korean goes on
    const [address] = /^https?:\/\/[^\s\u2e80-\uffef]+/.exec(source) ?? [];
    return address ? Tokenizer.prototype.url.call(this, address) : AS_TEXT;
  },
};
const parser = new Marked({ tokenizer });

const all = (tokens) => tokens.map((token) => (DRAW[token.type] ?? asWritten)(token));
const asWritten = (token) => token.raw;
const inside = (tag, properties) => (token) => element(tag, properties, ...all(token.tokens));
const OWN_DIRECTION = { dir: "auto" };
const plain = (text) => element("p", OWN_DIRECTION, text.trimEnd());

const DRAW = {
  space: () => "",
  text: (token) => (token.tokens ? inside("span", { className: "plain" })(token) : token.text),
  escape: (token) => ("*|`".includes(token.text) ? token.text : token.raw), // else it may be a path, or LaTeX
  def: (token) => plain(token.raw),
  paragraph({ raw, tokens }) {
    const isIndented = /\n[ \t]/.test(raw); // such as code with no fence, whose spaces `tokens` lack
    return element("p", OWN_DIRECTION, ...all(isIndented ? Lexer.lexInline(raw.trimEnd(), parser.defaults) : tokens));
  },
  blockquote: inside("blockquote", OWN_DIRECTION),
  heading: (token) => inside(`h${Math.min(6, token.depth + 2)}`, OWN_DIRECTION)(token),
  strong: inside("strong"),
  em: inside("em"),
  del: inside("del"),
  hr: () => element("hr"),
  codespan: (token) => element("code", {}, token.text),
  checkbox: (token) => (token.checked ? "☑ " : "☐ "),
  list_item: (token) => inside("li", /^ *\d/.test(token.raw) ? { value: parseInt(token.raw) } : {})(token),
  list: ({ ordered, items }) => element(ordered ? "ol" : "ul", OWN_DIRECTION, ...all(items)),
  link: ({ href, tokens }) => link(href, all(tokens)),
  image: ({ href, text }) => link(href, [`[Image: ${text || href}]`]),

  code({ lang, text }) {
    const bar = element("div", { className: "bar" }, element("span", {}, lang ?? ""), copyButton(() => text));
    return element("div", { className: "code" }, bar, element("pre", { tabIndex: 0 }, element("code", {}, text)));
  },

  table({ header, rows, raw }) {
    const cellsIn = (line) => line.replaceAll("\\|", "").trim().replace(/^\||\|$/g, "").split("|").length;
    if (raw.split("\n").some((line) => cellsIn(line) > header.length)) return plain(raw); // it would drop some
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
    target.replaceChildren(plain(text));
    sourcesIn.delete(target);
  }
}
