// A conversation as a request, and a streamed reply as an answer.
// It is a chat completion, or a response where a vector store is to be searched.

import { failure, stream } from "./api.js";

const NUMBERS = {
  temperature: { least: 0, most: 2, rule: "Temperature must be a number from 0 to 2." },
  top_p: { least: 0, most: 1, rule: "Top p must be a number from 0 to 1." },
  max_tokens: { least: 1, isWhole: true, rule: "Max tokens must be a whole number, 1 or more." },
  seed: { isWhole: true, rule: "Seed must be a whole number of up to 15 digits." },
};

// Returns undefined for an empty field, and throws for one that breaks its rule.
export function readNumber(name, typed) {
  const { least = -Infinity, most = Infinity, isWhole, rule } = NUMBERS[name];
  const text = typed.normalize("NFKC").trim();
  if (!text) return undefined;
  const value = Number(text.replace(",", "."));
  const form = isWhole ? /^-?\d{1,15}$/ : /^\d*[.,]?\d*$/;
  if (form.test(text) && value >= least && value <= most) return value;
  throw new Error(`${rule} Change it in Settings, or leave it empty.`);
}

export const isNumber = (name) => name in NUMBERS;

const CHAT_PARTS = {
  text: (text) => ({ type: "text", text }),
  image: ({ data }) => ({ type: "image_url", image_url: { url: data } }),
  document: ({ name, data }) => ({ type: "file", file: { filename: name, file_data: data } }),
};
const RESPONSE_PARTS = {
  text: (text) => ({ type: "input_text", text }),
  image: ({ data }) => ({ type: "input_image", image_url: data }),
  document: ({ name, data }) => ({ type: "input_file", filename: name, file_data: data }),
};

export function messagesOf(system, turns, parts = CHAT_PARTS) {
  const messages = system.trim() ? [{ role: "system", content: system }] : [];
  for (const { question: { text, files }, answer } of turns) {
    const attached = files.map((file) => (file.data ? parts[file.kind](file) : parts.text(`(${file.name} is no longer attached.)`)));
    const content = attached.length ? [...attached, ...(text ? [parts.text(text)] : [])] : text;
    messages.push({ role: "user", content });
    if (answer) messages.push({ role: "assistant", content: answer.text });
  }
  return messages;
}

// The server names a file by its place in the request, as in messages[2].content[0].
export function inPlainWords({ message, param }, { body }, turns) {
  const [, index, place] = /^\w+\[(\d+)\]\.content\[(\d+)\]/.exec(param ?? "") ?? [];
  const questions = (body.messages ?? body.input).slice(0, Number(index)).filter(({ role }) => role === "user");
  const turn = turns[questions.length], file = turn?.question.files[place];
  if (!file) return message;
  const cure = turn === turns.at(-1) ? "" : " It is in an earlier message, so choose another model or start a new chat.";
  return message.replace(`The file in '${param}'`, () => file.name) + cure;
}

export function requestFor(settings, turns) {
  const { model, store, system } = settings;
  const numbers = Object.keys(NUMBERS).map((name) => [name, readNumber(name, settings[name])]);
  const { max_tokens, ...sampling } = Object.fromEntries(numbers);
  if (!store) {
    return { path: "v1/chat/completions", body: { model, messages: messagesOf(system, turns), ...sampling, max_tokens } };
  }
  const body = {
    model,
    input: messagesOf(system, turns, RESPONSE_PARTS),
    tools: [{ type: "file_search", vector_store_ids: [store] }],
    include: ["file_search_call.results"],
    store: false,
    ...sampling,
    max_output_tokens: max_tokens,
  };
  return { path: "v1/responses", body };
}

// Fills in the `answer`: its `text` and `thought` as they come; at the end its `ending` ("done" or
// "length"), `usage` and `times`; and from a search, the `passages` and the ids of `cited` files.
export async function readAnswer({ path, body }, answer, signal, onProgress) {
  const [read, options] = body.messages ? [readChunk, { stream_options: { include_usage: true } }] : [readEvent, {}];
  const sentAt = performance.now();
  let firstAt;
  for await (const event of stream(path, { ...body, ...options }, signal)) {
    read(event, answer);
    if (answer.text || answer.thought) firstAt ??= performance.now();
    onProgress();
  }
  if (!answer.usage) throw failure("The connection broke before the answer was done.", "unreachable");
  if (firstAt) answer.times = { waitS: (firstAt - sentAt) / 1000, writingS: (performance.now() - firstAt) / 1000 };
}

function readChunk({ choices: [choice], usage }, answer) {
  answer.text += choice?.delta.content ?? "";
  answer.thought += choice?.delta.reasoning_content ?? "";
  if (choice?.finish_reason) answer.ending = choice.finish_reason === "length" ? "length" : "done";
  if (usage) {
    const cached = usage.prompt_tokens_details.cached_tokens;
    answer.usage = { input: usage.prompt_tokens, cached, output: usage.completion_tokens };
  }
}

function readEvent({ type, delta, item, annotation, response }, answer) {
  if (type === "response.output_text.delta") answer.text += delta;
  if (type === "response.reasoning_text.delta") answer.thought += delta;
  if (type === "response.output_text.annotation.added") (answer.cited ??= []).push(annotation.file_id);
  if (type === "response.output_item.done" && item.type === "file_search_call") {
    const found = item.results.map(({ file_id, filename, text }) => ({ file_id, filename, text }));
    answer.passages = [...(answer.passages ?? []), ...found];
  }
  if (type === "response.completed" || type === "response.incomplete") {
    const { input_tokens: input, input_tokens_details: details, output_tokens: output } = response.usage;
    answer.ending = type === "response.completed" ? "done" : "length";
    answer.usage = { input, cached: details.cached_tokens, output };
  }
}
