// Keeps the conversation over a reload, in this tab's sessionStorage.
//
// That holds about five million characters. The newest files are kept as far as they fit beside
// the text, and the others come back with no `data`.

const NAME = "conversation";
const VERSION = 1;
const ROOM_CHARS = 4_500_000;
const EVERY_MS = 500;

export function load() {
  const { version, ...kept } = JSON.parse(sessionStorage.getItem(NAME) ?? "{}");
  return version === VERSION ? kept : {};
}

let timer = null, write = null, hasFailed = false;

// It writes a little later, since it is called for each token.
export function save(talk, warn) {
  write = () => {
    timer = null;
    try {
      sessionStorage.setItem(NAME, encode(talk));
      hasFailed = false;
    } catch {
      sessionStorage.removeItem(NAME); // an older state would pass for the whole
      if (!hasFailed) warn("This conversation is too long for the browser to keep. A reload will lose it.");
      hasFailed = true;
    }
  };
  timer ??= setTimeout(() => write(), EVERY_MS);
}

addEventListener("pagehide", () => write?.());

function encode({ settings, turns, draft }) {
  const encodeWith = (kept) =>
    JSON.stringify({ version: VERSION, settings, turns, draft }, (_, value) =>
      value?.data && !kept.has(value) ? { ...value, data: null } : value,
    );
  const kept = new Set();
  let room = ROOM_CHARS - encodeWith(kept).length;
  for (const file of [...turns.flatMap(({ question }) => question.files), ...draft.files].reverse()) {
    if (file.data?.length <= room) {
      room -= file.data.length;
      kept.add(file);
    }
  }
  return encodeWith(kept);
}
