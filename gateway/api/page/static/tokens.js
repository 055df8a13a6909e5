// The Tokens tab.

import { ask } from "./api.js";
import { $, counted, debounced, element, fillPicker, number } from "./dom.js";
import { onServer, server } from "./server.js";

const MAX_SHOWN = 5000;
const BYTES = /^bytes:(\\x[0-9a-f]{2})+$/; // how the server spells a token that is not whole characters

// A piece is a token of whole characters, or else one character with each token that has a part of it.
function piecesOf(tokens, ids) {
  const pieces = [];
  tokens.forEach((token, index) => {
    if (!BYTES.test(token)) return pieces.push({ bytes: [...new TextEncoder().encode(token)], ids: [ids[index]] });
    token.split("\\x").slice(1).forEach((digits, place) => {
      const byte = parseInt(digits, 16);
      const startsCharacter = (byte & 0xc0) !== 0x80 || !pieces.length;
      if (startsCharacter) pieces.push({ bytes: [], ids: [] });
      if (startsCharacter || place === 0) pieces.at(-1).ids.push(ids[index]);
      pieces.at(-1).bytes.push(byte);
    });
  });
  return pieces;
}

function drawPiece({ bytes, ids }) {
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(Uint8Array.from(bytes));
  const shown = element("span", {}, text.replaceAll("\n", "↵"));
  const piece = element("div", { className: "piece" }, shown, element("small", {}, ids.join(" + ")));
  return text.includes("\n") ? [piece, element("br")] : [piece];
}

function draw({ tokens = [], token_ids: ids = [], count }, problem = "") {
  const cut = count > MAX_SHOWN ? `, of which the first ${number(MAX_SHOWN)} are shown` : "";
  $("count").textContent = problem ? "" : counted(count, "token") + cut;
  $("pieces").replaceChildren(...piecesOf(tokens.slice(0, MAX_SHOWN), ids).flatMap(drawPiece));
  $("ids").textContent = ids.slice(0, MAX_SHOWN).join(" ");
  $("tokens-error").textContent = problem;
}

export const showTokens = debounced(async (signal) => {
  const name = $("tokenizer").value;
  if (!name || $("tokens").hidden) return;
  const field = server.models.some(({ id }) => id === name) ? "model" : "encoding";
  try {
    draw(await ask("tokenize", { [field]: name, text: $("text").value }, signal));
  } catch (error) {
    if (!signal.aborted) draw({}, error.message);
  }
});

function refresh() {
  const names = [...(server.models ?? []).map(({ id }) => id), ...server.encodings];
  fillPicker($("tokenizer"), names.map((name) => [name, name]), $("tokenizer").value);
  showTokens();
}

export function startTokens() {
  $("tokenizer").oninput = refresh;
  $("text").oninput = showTokens;
  onServer((changed) => server.health && ["state", "models", "encodings"].some((key) => changed.has(key)) && refresh());
}
