import { $, ask, call, chunks, debounced, element, hasKey, number } from "./api.js";

let turns = [];
let running = null;

function request() {
  const system = $("system").value.trim();
  const draft = $("draft").value.trim();
  const messages = [
    ...(system ? [{ role: "system", content: system }] : []),
    ...turns,
    ...(draft ? [{ role: "user", content: draft }] : []),
  ];
  const body = { model: $("model").value, messages };
  for (const name of ["temperature", "top_p", "max_tokens", "seed"]) {
    if ($(name).value !== "") body[name] = $(name).valueAsNumber;
  }
  return body;
}

function showWindow(used) {
  const size = Number($("model").selectedOptions[0]?.dataset.window);
  $("window").value = size ? used / size : 0;
  $("window-text").textContent = `${number(used)}${size ? ` of ${number(size)}` : ""} tokens`;
}

const count = debounced(async (signal) => {
  const body = request();
  if (running) return;
  if (!body.messages.length) return showWindow(0);
  try {
    showWindow((await ask("v1/chat/completions/input_tokens", body, signal)).input_tokens);
  } catch (error) {
    if (error.name !== "AbortError") $("window-text").textContent = "cannot be counted";
  }
});

function setRunning(controller) {
  running = controller;
  $("send").hidden = Boolean(running);
  $("stop").hidden = !running;
  $("messages").ariaBusy = String(Boolean(running));
  $("draft").focus();
}

async function stream(body, bubble, answer) {
  const options = { stream: true, stream_options: { include_usage: true } };
  const reply = await call("v1/chat/completions", { ...body, ...options }, running.signal);
  const log = $("messages");
  let firstAt, numTokens = 0, thought;
  for await (const { choices, usage } of chunks(reply)) {
    const { content, reasoning_content: reasoning } = choices[0]?.delta ?? {};
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
    if (reasoning) (thought ??= bubble.appendChild(element("div", "thought"))).append(reasoning);
    if (content) bubble.append(content);
    answer.content += content ?? "";
    if (isAtEnd) log.scrollTop = log.scrollHeight;
    if (content || reasoning) {
      firstAt ??= performance.now();
      numTokens += 1; // near enough, until the usage comes
    }
    if (usage) showWindow(usage.total_tokens);
    const rate = ((usage?.completion_tokens ?? numTokens) - 1) / ((performance.now() - firstAt) / 1000);
    if (numTokens > 2) $("speed").textContent = `${rate.toFixed(1)} tokens/s`;
    if (choices[0]?.finish_reason === "length") $("chat-error").textContent = "It reached the token limit.";
  }
}

async function send(event) {
  event.preventDefault();
  const [draft, body, own] = [$("draft").value.trim(), request(), turns];
  if (!draft || running) return;
  const answer = { role: "assistant", content: "" };
  const [question, bubble] = [element("div", "user", draft), element("div", "assistant")];
  $("messages").append(question, bubble);
  bubble.scrollIntoView({ block: "end" });
  $("draft").value = $("chat-error").textContent = $("speed").textContent = "";
  setRunning(new AbortController());
  try {
    await stream(body, bubble, answer);
  } catch (error) {
    if (error.name !== "AbortError") $("chat-error").textContent = error.message;
  }
  if (bubble.hasChildNodes()) {
    own.push(body.messages.at(-1), answer);
  } else { // nothing came, so the question goes back to be changed
    question.remove();
    bubble.remove();
    $("draft").value ||= draft;
  }
  setRunning(null);
  count();
}

function snippet(language) {
  const body = request();
  if (body.messages.at(-1)?.role === "assistant") body.messages.pop();
  if (body.messages.at(-1)?.role !== "user") body.messages.push({ role: "user", content: "Hello!" });
  const base = new URL("v1", location).href;
  if (language === "curl") {
    const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
    const key = hasKey() ? '  -H "Authorization: Bearer $INHOUSE_API_KEY" \\\n' : "";
    return `curl ${quoted(`${base}/chat/completions`)} \\\n${key}  -d ${quoted(JSON.stringify(body, null, 2))}\n`;
  }
  const fields = Object.entries(body).map(([name, value]) => `    ${name}=${JSON.stringify(value)},`);
  return [
    ...(hasKey() ? ["import os"] : []),
    "from openai import OpenAI\n",
    `client = OpenAI(base_url=${JSON.stringify(base)}, api_key=${hasKey() ? 'os.environ["INHOUSE_API_KEY"]' : '"none"'})`,
    "reply = client.chat.completions.create(", ...fields, ")",
    "print(reply.choices[0].message.content)\n",
  ].join("\n");
}

async function copy(button, language) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(snippet(language));
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1200);
  } catch { // there is no clipboard over plain HTTP from another machine
    $("code").value = snippet(language);
    $("code-dialog").showModal();
    $("code").select();
  }
}

export function startChat(models) {
  const others = ["embedding", "reranking", "speech"];
  for (const model of models.filter((each) => !others.includes(each.kind))) {
    $("model").appendChild(new Option(model.id)).dataset.window = model.max_model_len;
  }
  $("options").open = !matchMedia("(max-width: 46rem)").matches;
  $("composer").onsubmit = send;
  $("draft").onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
  };
  $("stop").onclick = () => running?.abort();
  addEventListener("keydown", (event) => event.key === "Escape" && running?.abort());
  $("clear").onclick = () => {
    running?.abort();
    turns = [];
    $("messages").replaceChildren();
    $("chat-error").textContent = $("speed").textContent = "";
    count();
  };
  for (const id of ["draft", "system", "model"]) $(id).oninput = count;
  for (const name of ["curl", "python"]) $(`copy-${name}`).onclick = (event) => copy(event.target, name);
  showWindow(0);
}
