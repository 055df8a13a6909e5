// The one place that knows the server's state. Others read `server`, and call `onServer` to hear of it.

import { ask } from "./api.js";

const EVERY_MS = 2000;
const PATIENCE_MS = 4000;
const STATE_OF = { draining: "stopping", audit_failed: "cannot write its audit log" };

export const server = {
  state: "connecting", // "ready", or else in words why not
  problem: "", // a sentence on that
  health: null, // while it is ready
  models: null, // the last list that came; likewise the next two
  encodings: [],
  stores: null,
};

const listeners = [];
export const onServer = (listener) => listeners.push(listener);
export const chatModels = () => (server.models ?? []).filter((model) => model.tasks.includes("generate"));

function update(news) {
  const changed = Object.keys(news).filter((key) => JSON.stringify(news[key]) !== JSON.stringify(server[key]));
  Object.assign(server, news);
  for (const listener of listeners) listener(new Set(changed));
}

let numAsked = 0, numHeard = 0;

export async function checkServer() {
  const turn = ++numAsked;
  const news = await askHealth();
  if (turn < numHeard) return; // a later question was answered first
  numHeard = turn;
  update(news);
  if (news.health) listModels(news.health);
}

async function askHealth() {
  try {
    const health = await ask("health?quiet=1", undefined, AbortSignal.timeout(PATIENCE_MS));
    return { state: "ready", problem: "", health };
  } catch (error) {
    if (error.name === "TimeoutError" || error.name === "AbortError") {
      return { state: "not answering", problem: "It may be frozen, or very busy.", health: null };
    }
    const state = STATE_OF[error.code] ?? String(error.code ?? "failing").replaceAll("_", " ");
    return { state, problem: error.message, health: null };
  }
}

let listedFor = null, isListing = false;

// Only after a start or a change of keys: unlike /health, these count against a key's rate.
async function listModels({ started_at: startedAt, models, encodings }) {
  const mark = startedAt ? JSON.stringify([startedAt, models.map((model) => model.name)]) : null;
  if (isListing || (mark && mark === listedFor)) return;
  isListing = true;
  try {
    update({ models: (await ask("v1/models")).data, encodings: encodings ?? [] });
    listedFor = mark;
    await listStores();
  } catch (error) {
    update({ problem: error.message });
  }
  isListing = false;
}

export async function listStores() {
  const stores = [];
  try {
    for (let page = { has_more: true }; page.has_more; ) {
      page = await ask(`v1/vector_stores?limit=100${page.last_id ? `&after=${page.last_id}` : ""}`);
      stores.push(...page.data.map(({ id, name }) => ({ id, name })));
    }
    update({ stores });
  } catch {
    // A server may keep none. If one that is chosen cannot be had, a question to it will say why.
  }
}

export async function watchServer() {
  addEventListener("visibilitychange", () => document.hidden || checkServer());
  addEventListener("focus", () => server.health && listedFor && listStores());
  for (;;) {
    if (!document.hidden) await checkServer();
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
  }
}
