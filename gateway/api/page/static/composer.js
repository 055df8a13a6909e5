// The message box, its buttons, and the notice above it.

import { acceptedTypes, attach, chip } from "./attachments.js";
import { changeDraft, chosenModel, clear, isRunning, onTalk, send, stop, talk } from "./conversation.js";
import { $, element, number, setText } from "./dom.js";
import { chatModels, onServer, server } from "./server.js";

function noticeText() {
  if (server.models && !chatModels().length) return "This server has no chat model. Start it with one to chat.";
  const { message = "", code } = talk.notice ?? {};
  if (code === "unreachable") return `${message} Nothing that you wrote is lost. Go on once the header says “ready”.`;
  if (code !== "context_length_exceeded") return message;
  const size = chosenModel()?.max_model_len;
  const cures = ["shorten your message"];
  if (talk.settings.max_tokens) cures.unshift("lower Max tokens in Settings");
  if (talk.turns.length) cures.push("start a new chat");
  const subject = talk.settings.store ? "With search results and an answer, this" : "This";
  return `${subject} is more than the model can hold at once${size ? `, which is ${number(size)} tokens` : ""}. Please ${cures.join(", or ")}.`;
}

function fitBox() {
  const box = $("draft");
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}

let shownFiles = null, fittedText = null;

function drawFiles() {
  shownFiles = talk.draft.files;
  const removal = (file) => {
    const onclick = () => changeDraft({ files: talk.draft.files.filter((other) => other !== file) });
    return element("button", { type: "button", className: "quiet", ariaLabel: `Remove ${file.name}`, onclick }, "×");
  };
  $("attached").replaceChildren(...shownFiles.map((file) => chip(file, removal(file))));
}

function draw() {
  const { text, files } = talk.draft;
  if ($("draft").value !== text) $("draft").value = text;
  if (text !== fittedText) fitBox();
  fittedText = text;
  if (files !== shownFiles) drawFiles();
  if (!isRunning() && document.activeElement === $("stop")) $("draft").focus();
  $("stop").hidden = !isRunning();
  $("send").disabled = isRunning();
  $("file").accept = acceptedTypes();
  setText($("chat-error"), noticeText());
}

function takeFiles(event, carrier) {
  if (!carrier.files.length) return;
  event.preventDefault();
  attach([...carrier.files]);
}

export function startComposer() {
  $("draft").oninput = () => changeDraft({ text: $("draft").value });
  $("draft").onkeydown = (event) => {
    const isConfirmingInput = event.isComposing || event.keyCode === 229; // Safari tells only by the code
    if (event.key !== "Enter" || event.shiftKey || isConfirmingInput) return;
    event.preventDefault();
    if (!event.repeat) send();
  };
  $("send").onclick = (event) => {
    if (event.detail > 1) return; // the first click's request may have failed already
    $("draft").focus();
    send();
  };
  $("stop").onclick = stop;
  $("clear").onclick = clear;
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing && !document.querySelector("dialog[open]")) stop();
  });

  $("attach").onclick = () => $("file").click();
  $("file").onchange = () => {
    attach([...$("file").files]);
    $("file").value = ""; // so that the same file can be picked again
  };
  // Text that is copied from an office program comes with a picture of itself.
  $("draft").onpaste = (event) => event.clipboardData.getData("text/plain") ? true : takeFiles(event, event.clipboardData);
  $("chat").ondragover = (event) => void (event.dataTransfer.types.includes("Files") && event.preventDefault());
  $("chat").ondrop = (event) => takeFiles(event, event.dataTransfer);

  let width;
  new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width !== width) requestAnimationFrame(fitBox);
    width = contentRect.width;
  }).observe($("composer"));
  onTalk(draw);
  onServer(draw);
}
