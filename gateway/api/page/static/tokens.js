import { $, ask, debounced, element, number } from "./api.js";

const MAX_SHOWN = 5000;

export const showTokens = debounced(async (signal) => {
  const option = $("tokenizer").selectedOptions[0];
  if (!option) return;
  try {
    const body = { [option.dataset.field]: option.value, text: $("text").value };
    const { tokens, token_ids: ids, count } = await ask("tokenize", body, signal);
    const cut = count > MAX_SHOWN ? `, of which the first ${number(MAX_SHOWN)} are shown` : "";
    $("count").textContent = `${number(count)} ${count === 1 ? "token" : "tokens"}${cut}`;
    const pieces = tokens.slice(0, MAX_SHOWN).map((token, index) => {
      const shown = token.replace(/^bytes:(?=\\x)/, "").replaceAll("\n", "↵\n");
      return Object.assign(element("span", "", shown), { title: ids[index] });
    });
    $("pieces").replaceChildren(...pieces);
    $("ids").textContent = ids.slice(0, MAX_SHOWN).join(" ");
    $("tokens-error").textContent = "";
  } catch (error) {
    if (error.name !== "AbortError") $("tokens-error").textContent = error.message;
  }
});

export function startTokens(models, encodings) {
  for (const { id } of models) $("tokenizer").appendChild(new Option(id)).dataset.field = "model";
  for (const name of encodings) $("tokenizer").appendChild(new Option(name)).dataset.field = "encoding";
  $("tokenizer").oninput = $("text").oninput = showTokens;
}
