// Copying. Over plain HTTP from another machine there is no clipboard, so a dialog shows the text.

import { $, element } from "./dom.js";

export async function copy(button, text) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1200);
  } catch {
    $("code").value = text;
    $("code-dialog").showModal();
    $("code").select();
  }
}

export function copyButton(getText) {
  const onclick = (event) => copy(event.target, getText());
  return element("button", { type: "button", className: "quiet", onclick }, "Copy");
}

$("code-close").onclick = () => $("code-dialog").close();
