// How much of the model's window the conversation takes, with the draft.

import { ask } from "./api.js";
import { chosenModel, isRunning, onTalk, talk, turnsWithDraft } from "./conversation.js";
import { $, counted, debounced, number, setText } from "./dom.js";
import { messagesOf } from "./exchange.js";
import { onServer, server } from "./server.js";

let used = 0; // null where it cannot be counted

function words(size) {
  if (used === null) return "Not counted";
  if (!size) return counted(used, "token");
  if (used < size) return `${number(used)} of ${number(size)} tokens`;
  const hasDraft = turnsWithDraft() !== talk.turns;
  const cure = !talk.turns.length ? "Shorten the message." : hasDraft ? "Shorten the message, or start a new chat." : "Start a new chat.";
  return `The window of ${number(size)} tokens is full. ${cure}`;
}

function draw() {
  const size = chosenModel()?.max_model_len;
  $("window").value = size ? used / size : 0;
  $("window-text").classList.toggle("error", Boolean(size) && used >= size);
  setText($("window-text"), words(size));
}

const count = debounced(async (signal) => {
  const { model, system } = talk.settings;
  const messages = messagesOf(system, turnsWithDraft());
  if (isRunning() || (messages.length && server.state !== "ready")) return;
  $("window-text").title = "";
  try {
    const path = "v1/chat/completions/input_tokens";
    used = messages.length ? (await ask(path, { model, messages }, signal)).input_tokens : 0;
  } catch (error) {
    if (signal.aborted) return;
    used = null;
    $("window-text").title = error.message;
  }
  draw();
});

let countedFor = [];

export function startMeter() {
  onTalk(() => {
    const now = [talk.settings.model, talk.settings.system, talk.turns, talk.draft, isRunning()];
    if (now.some((each, index) => each !== countedFor[index])) count();
    countedFor = now;
    draw();
  });
  onServer((changed) => {
    if (changed.has("models") || changed.has("state")) count();
    draw();
  });
}
