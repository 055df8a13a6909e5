// The Settings panel.

import { hasKey } from "./api.js";
import { copy } from "./clipboard.js";
import { change, changeSettings, onTalk, talk } from "./conversation.js";
import { $, fillPicker, setText } from "./dom.js";
import { isNumber, readNumber } from "./exchange.js";
import { chatModels, listStores, onServer, server } from "./server.js";
import { asCurl, asPython } from "./snippets.js";

function problemWith(name) {
  try {
    readNumber(name, talk.settings[name]);
    return "";
  } catch (error) {
    return error.message;
  }
}

function draw() {
  const { model, store, ...typed } = talk.settings;
  const stores = server.stores ?? (store ? [{ id: store }] : []);
  fillPicker($("model"), chatModels().map(({ id }) => [id, id]), model);
  fillPicker($("store"), [["", stores.length ? "None" : "None on this server"], ...stores.map(({ id, name }) => [id, name || id])], store);
  for (const [name, value] of Object.entries(typed)) {
    if ($(name).value !== value) $(name).value = value;
    if (isNumber(name)) $(name).ariaInvalid = String(Boolean(problemWith(name)));
  }
  const problem = Object.keys(typed).filter(isNumber).map(problemWith).find(Boolean);
  setText($("settings-error"), problem ?? "");
  $("key-hint").hidden = !hasKey();
  if (!problem && talk.notice?.code === "setting") change({ notice: null });
}

export function startSettings() {
  $("options").open = !matchMedia("(max-width: 46rem)").matches;
  for (const name of Object.keys(talk.settings)) {
    $(name).oninput = () => changeSettings({ [name]: $(name).value });
  }
  $("store").onfocus = listStores;
  for (const [id, write] of [["copy-curl", asCurl], ["copy-python", asPython]]) {
    $(id).onclick = () => {
      try {
        copy($(id), write());
      } catch (error) {
        change({ notice: { message: error.message, code: "setting" } });
      }
    };
  }
  onTalk(draw);
  onServer(draw);
}
