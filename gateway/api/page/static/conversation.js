// The one place that knows the conversation. Others read `talk`, change it through the functions
// here, and call `onTalk` to hear of it.

import { inPlainWords, readAnswer, requestFor } from "./exchange.js";
import { load, save } from "./keeping.js";
import { chatModels, checkServer, onServer, server } from "./server.js";

const UNSET = { model: "", store: "", system: "", temperature: "", top_p: "", max_tokens: "", seed: "" };

export const talk = {
  settings: UNSET, // as they were typed
  // Each is a `question` of a `text` and `files`, and an `answer` as `readAnswer` fills it in.
  turns: [],
  draft: { text: "", files: [] },
  ...load(),
  notice: null, // a `message` for the user, with the `code` of its failure if it is of one
};

const listeners = [];
let running = null;

export const onTalk = (listener) => listeners.push(listener);
export const isRunning = () => running !== null;
export const chosenModel = () => chatModels().find((model) => model.id === talk.settings.model);

export function change(news = {}) {
  Object.assign(talk, news);
  for (const listener of listeners) listener();
  save(talk, (message) => change({ notice: { message } }));
}

export const changeSettings = (news) => change({ settings: { ...talk.settings, ...news } });
export const changeDraft = (news) => change({ draft: { ...talk.draft, ...news } });
export const stop = () => running?.abort();

export function clear() {
  stop();
  if (running) takeBackIfUnanswered(talk.turns.at(-1));
  change({ turns: [], notice: null });
}

// Those of the conversation, and the draft if there is one.
export function turnsWithDraft() {
  const { text, files } = talk.draft;
  return text.trim() || files.length ? [...talk.turns, { question: talk.draft }] : talk.turns;
}

export async function send() {
  const turns = turnsWithDraft();
  if (running || turns === talk.turns) return;
  let request;
  try {
    request = requestFor(talk.settings, turns);
  } catch (error) {
    return change({ notice: { message: error.message, code: "setting" } });
  }
  const turn = turns.at(-1);
  turn.answer = { text: "", thought: "", ending: null };
  running = new AbortController();
  change({ turns, draft: { text: "", files: [] }, notice: null });
  try {
    await readAnswer(request, turn.answer, running.signal, change);
  } catch (error) {
    turn.answer.ending = running.signal.aborted ? "stopped" : "failed";
    takeBackIfUnanswered(turn);
    if (!running.signal.aborted) {
      talk.notice = { message: inPlainWords(error, request, turns), code: error.code };
      checkServer();
    }
  }
  turn.answer.window = chosenModel()?.max_model_len;
  running = null;
  change();
}

// The question returns to the message box, before whatever was typed since.
function takeBackIfUnanswered(turn) {
  if (!turn || talk.turns.at(-1) !== turn || turn.answer.text.trim()) return;
  const { question } = turn;
  talk.turns = talk.turns.slice(0, -1);
  talk.draft = {
    text: [question.text, talk.draft.text].filter(Boolean).join("\n\n"),
    files: [...question.files, ...talk.draft.files],
  };
}

// What was chosen may be gone after a restart.
function followServer(changed) {
  const { model, store } = talk.settings;
  const [first] = chatModels();
  const isPassing = ["unreachable", "starting", "draining", "context_length_exceeded"].includes(talk.notice?.code);
  if (changed.has("state") && server.state === "ready" && isPassing) change({ notice: null });
  if (first && !chosenModel()) {
    if (model) talk.notice = { message: `${model} is no longer served, so ${first.id} is chosen.` };
    changeSettings({ model: first.id });
  }
  if (store && server.stores && !server.stores.some(({ id }) => id === store)) {
    talk.notice = { message: "The vector store that was chosen is gone, so nothing is searched." };
    changeSettings({ store: "" });
  }
}

export function startTalk() {
  const last = talk.turns.at(-1);
  if (last && !last.answer.ending) { // the page was reloaded in the middle of it
    last.answer.ending = "failed";
    takeBackIfUnanswered(last);
  }
  onServer(followServer);
  change();
}
