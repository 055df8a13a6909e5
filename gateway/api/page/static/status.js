// The server's state, in the header and on the Status tab.

import { $, element, number, setText } from "./dom.js";
import { onServer, server } from "./server.js";

const size = (bytes) => (bytes < 1e9 ? `${Math.round(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

function card(model) {
  const facts = { State: model.state, Runner: model.runner, Running: number(model.running) };
  if (model.kv_blocks) {
    facts.Waiting = number(model.waiting);
    facts["KV blocks in use"] = `${number(model.kv_blocks_used)} of ${number(model.kv_blocks)}`;
  }
  if (model.memory_bytes) facts["Memory, at the most"] = size(model.memory_bytes);
  const rows = Object.entries(facts).flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return element("div", { className: "card" }, element("h3", {}, model.name), element("dl", {}, ...rows));
}

let shownModels = null;

function draw() {
  const { state, problem, health } = server;
  setText($("state"), state);
  $("state").className = health ? "ok" : "";
  $("state").title = problem;
  const memory = health?.resident_bytes ? `, holding ${size(health.resident_bytes)} of memory` : "";
  setText($("summary"), `Server: ${state}${memory}`);
  setText($("problem"), problem);
  const models = health?.models ?? [];
  if (JSON.stringify(models) !== shownModels) $("cards").replaceChildren(...models.map(card));
  shownModels = JSON.stringify(models);
}

export const startStatus = () => onServer(draw);
