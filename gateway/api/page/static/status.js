import { $, ask, element, number } from "./api.js";

const EVERY_MS = 2000;
const size = (bytes) => (bytes < 1e9 ? `${Math.round(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

function card(model) {
  const facts = { State: model.state, Runner: model.runner, Running: number(model.running) };
  if (model.kv_blocks) {
    facts.Waiting = number(model.waiting);
    facts["KV blocks in use"] = `${number(model.kv_blocks_used)} of ${number(model.kv_blocks)}`;
  }
  if (model.memory_bytes) facts["Memory, at the most"] = size(model.memory_bytes);
  const rows = Object.entries(facts).flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  return element("div", "card", element("h3", "", model.name), element("dl", "", ...rows));
}

// Returns the server's health, or null while it takes no requests.
export async function showStatus() {
  let health = null, state;
  try {
    health = await ask("health");
    state = "ready";
  } catch (error) {
    state = error.code?.replace("_", " ") ?? "unreachable";
  }
  if ($("state").textContent !== state) $("state").textContent = state;
  $("state").className = health ? "ok" : "";
  const memory = health?.resident_bytes ? `, and holds ${size(health.resident_bytes)} of memory` : "";
  $("summary").textContent = `The server is ${state}${memory}.`;
  $("cards").replaceChildren(...(health?.models ?? []).map(card));
  return health;
}

export const pause = () => new Promise((resolve) => setTimeout(resolve, EVERY_MS));

export async function watchStatus() {
  for (;;) {
    await pause();
    if (!document.hidden && !$("status").hidden) await showStatus();
  }
}
