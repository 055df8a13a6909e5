// Talks to the server that sent this page, and asks for a key when that wants one.

export const $ = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const hasKey = () => sessionStorage.getItem("key") !== null;

// Text only ever enters the page through this and through textContent, so it stays text.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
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

export async function call(path, body, signal) {
  const headers = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem("key")}` } : {};
  const method = body ? "POST" : "GET";
  const reply = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  if (reply.status === 401) {
    await askForKey();
    return call(path, body, signal);
  }
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({ error: { message: `HTTP ${reply.status}` } }));
  throw Object.assign(new Error(error.message), { code: error.code });
}

export const ask = async (path, body, signal) => (await call(path, body, signal)).json();

export async function* chunks(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const chunk = JSON.parse(line.slice(6));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection broke before the answer was done.");
}

// Runs `work` once input has paused, and aborts the run before.
export function debounced(work) {
  let timer, running;
  return () => {
    clearTimeout(timer);
    running?.abort();
    timer = setTimeout(() => work((running = new AbortController()).signal), 300);
  };
}
