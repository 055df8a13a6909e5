// Talks to the server that sent this page, and asks for a key when that wants one.

import { $ } from "./dom.js";

export const hasKey = () => sessionStorage.getItem("key") !== null;

// Every failure has words for people and a `code`: the server's, or "unreachable".
export const failure = (message, code, param) => Object.assign(new Error(message), { code, param });

function asFailure(error, message) {
  return error instanceof TypeError ? failure(message, "unreachable") : error;
}

let asking = null;

function askForKey() {
  asking ??= new Promise((resolve) => {
    $("key-error").textContent = hasKey() ? "That key was not accepted." : "";
    $("key-dialog").onclose = () => asking && $("key-dialog").showModal();
    $("key-form").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("key", $("key").value.trim());
      $("key").value = "";
      asking = null;
      $("key-dialog").close();
      resolve();
    };
    $("key-dialog").showModal();
  });
  return asking;
}

async function call(path, body, signal) {
  const headers = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem("key")}` } : {};
  const method = body ? "POST" : "GET";
  const reply = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  if (reply.status === 401) {
    await askForKey();
    return call(path, body, signal);
  }
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  if (error?.message) throw failure(error.message, error.code, error.param);
  const code = reply.status >= 500 ? "unreachable" : null;
  throw failure(`A proxy in front of the server answered with status ${reply.status}.`, code);
}

export async function ask(path, body, signal) {
  try {
    return await (await call(path, body, signal)).json();
  } catch (error) {
    throw asFailure(error, "The server cannot be reached.");
  }
}

// Yields each event of a streamed reply. It is for the caller to see that the last one came.
export async function* stream(path, body, signal) {
  let message = "The server cannot be reached.";
  try {
    const reply = await call(path, { ...body, stream: true }, signal);
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    message = "The connection broke before the answer was done.";
    for (let rest = "", piece; !(piece = await reader.read()).done; ) {
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop();
      for (const line of lines.filter((each) => each.startsWith("data: {"))) {
        const event = JSON.parse(line.slice("data: ".length));
        if (event.error) throw failure(event.error.message, event.error.code, event.error.param);
        yield event;
      }
    }
  } catch (error) {
    throw asFailure(error, message);
  }
}
