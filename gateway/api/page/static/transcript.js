// Draws the conversation's turns.

import { chip } from "./attachments.js";
import { copyButton } from "./clipboard.js";
import { isRunning, onTalk, talk } from "./conversation.js";
import { $, counted, element, number, setText } from "./dom.js";
import { drawMarkdown } from "./markdown.js";

const NEAR_END_PX = 60;

function figuresOf({ usage, times }) {
  if (!usage) return [];
  const figures = [`${number(usage.cached)} of ${counted(usage.input, "prompt token")} cached`];
  if (!times) return figures;
  const { waitS, writingS } = times;
  const speed = writingS > 0.02
    ? `${((usage.output - 1) / writingS).toFixed(1)} tokens/s`
    : `${(usage.output / (waitS + writingS)).toFixed(1)} tokens/s with the wait`; // it came all at once
  return [speed, `first after ${waitS.toFixed(2)} s`, ...figures];
}

function whyItEnded({ ending, usage, window, text }) {
  if (ending === "stopped") return "You stopped it.";
  if (ending === "failed") return "It broke off here.";
  if (ending === "done") return text ? "" : "The model gave no answer.";
  const isFull = window && usage.input + usage.output >= window;
  return isFull ? "It filled the model's window. Start a new chat to go on." : "It reached its token limit. For more, raise Max tokens in Settings.";
}

// What the model was shown, by file. Those that the answer draws on come first.
function sourcesOf({ passages, cited = [] }) {
  const files = new Map();
  for (const each of passages) files.set(each.file_id, [...(files.get(each.file_id) ?? []), each]);
  const ids = [...new Set([...cited, ...files.keys()])];
  const source = (id) => {
    const mark = cited.includes(id) ? [element("mark", {}, "cited")] : [];
    const quotes = files.get(id).map(({ text }) => element("blockquote", { className: "plain", dir: "auto" }, text));
    return element("details", {}, element("summary", {}, files.get(id)[0].filename, " ", ...mark), ...quotes);
  };
  return element("div", { className: "sources" }, ids.length ? "Sources" : "The search found nothing.", ...ids.map(source));
}

class TurnView {
  constructor({ question, answer }) {
    this.answer = answer;
    this.heading = element("summary");
    this.thinking = element("div", { className: "plain", dir: "auto" });
    this.thought = element("details", { className: "thought", hidden: true }, this.heading, this.thinking);
    this.text = element("div", { className: "answer" });
    this.reply = element("div", { className: "assistant" }, this.thought, this.text);
    const asked = element("div", { className: "plain", dir: "auto" }, question.text);
    const bubble = element("div", { className: "user" }, ...question.files.map((file) => chip(file)), asked);
    this.root = element("article", {}, bubble, this.reply);
  }

  draw(isOver) {
    const { answer } = this;
    this.thought.hidden = !answer.thought.trim();
    setText(this.heading, answer.text || isOver ? "Thought" : "Thinking…");
    this.thinking.append(answer.thought.trimStart().slice(this.thinking.textContent.length));
    drawMarkdown(this.text, answer.text);
    this.reply.classList.toggle("waiting", !isOver && !answer.text && !answer.thought);
    if (!isOver) return;
    this.isDone = true;
    if (answer.passages) this.reply.append(sourcesOf(answer));
    const figures = element("span", { className: "speed" }, figuresOf(answer).join(" · "));
    const ending = element("p", { className: "ending" }, whyItEnded(answer));
    this.reply.append(ending, element("footer", {}, figures, copyButton(() => answer.text)));
  }
}

const views = new Map();
let frame = null, isAtEnd = true;

function followEnd() {
  if (isAtEnd) $("messages").scrollTop = $("messages").scrollHeight;
}

function draw() {
  frame = null;
  const log = $("messages");
  for (const [turn, view] of views) {
    if (!talk.turns.includes(turn)) {
      view.root.remove();
      views.delete(turn);
    }
  }
  for (const turn of talk.turns) {
    if (!views.has(turn)) {
      views.set(turn, new TurnView(turn));
      log.append(views.get(turn).root);
      isAtEnd = true;
    }
    const view = views.get(turn);
    if (view.isDone) continue;
    view.draw(!isRunning() || turn !== talk.turns.at(-1));
    followEnd();
  }
  log.ariaBusy = String(isRunning());
}

export function startTranscript() {
  const log = $("messages");
  log.onscroll = () => (isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PX);
  new ResizeObserver(followEnd).observe(log);
  onTalk(() => (frame ??= requestAnimationFrame(draw)));
}
