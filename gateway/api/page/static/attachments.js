// Files that go with a message. Each is a `name`, a `kind` ("image" or "document") and `data`, a URL.

import { change, changeDraft, chosenModel, talk } from "./conversation.js";
import { element } from "./dom.js";
import { chatModels } from "./server.js";

const MAX_BYTES = 20_000_000; // in base64, it then fits the usual limit on a request
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];

const canSee = (model) => model?.takes_images !== false; // of an upstream's, it may be unknown

export const acceptedTypes = () => [...(canSee(chosenModel()) ? IMAGE_TYPES : []), ".pdf", ".txt", ".md"].join(",");

function whyNot({ name, type, size }) {
  if (size > MAX_BYTES) return `${name} is over ${MAX_BYTES / 1e6} MB. Attach a smaller file.`;
  if (!size) return `${name} is empty.`;
  if (!type.startsWith("image/")) return null;
  if (!IMAGE_TYPES.includes(type)) return `${name} cannot be read. Save it as a PNG, JPEG, WebP or GIF.`;
  if (canSee(chosenModel())) return null;
  const others = chatModels().filter(canSee).map((model) => model.id);
  const cure = others.length ? `Choose ${others.join(" or ")} in Settings.` : "No model on this server can.";
  return `${talk.settings.model} cannot see images. ${cure}`;
}

function dataOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be opened. Is it a folder?`));
    reader.readAsDataURL(file);
  });
}

export async function attach(files) {
  const problems = [];
  for (const file of files) {
    try {
      const problem = whyNot(file);
      if (problem) throw new Error(problem);
      const attached = { name: file.name, kind: IMAGE_TYPES.includes(file.type) ? "image" : "document", data: await dataOf(file) };
      changeDraft({ files: [...talk.draft.files, attached] });
    } catch (error) {
      problems.push(error.message);
    }
  }
  change({ notice: problems.length ? { message: problems.join(" ") } : null });
}

export function chip({ name, kind, data }, ...more) {
  const picture = kind === "image" && data ? [element("img", { src: data, alt: "" })] : [];
  const label = data ? name : `${name} was too large to keep over the reload, so the model no longer gets it.`;
  return element("div", { className: data ? "chip" : "chip error" }, ...picture, element("span", {}, label), ...more);
}
