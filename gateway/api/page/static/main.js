import { $, ask } from "./api.js";
import { startChat } from "./chat.js";
import { pause, showStatus, watchStatus } from "./status.js";
import { showTokens, startTokens } from "./tokens.js";

const tabs = [...document.querySelectorAll("[role=tab]")];

function select(chosen) {
  for (const tab of tabs) {
    tab.ariaSelected = String(tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    $(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  chosen.focus();
  if (!$("tokens").hidden) showTokens();
  showStatus();
}

tabs.forEach((tab, index) => {
  tab.onclick = () => select(tab);
  tab.onkeydown = ({ key }) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    if (step) select(tabs.at((index + step) % tabs.length));
  };
});

async function listModels() {
  for (;; await pause()) {
    try {
      if (await showStatus()) return (await ask("v1/models")).data;
    } catch (error) {
      $("chat-error").textContent = error.message;
    }
  }
}

const models = await listModels();
$("chat-error").textContent = "";
startChat(models);
startTokens(models, (await showStatus())?.encodings ?? []);
watchStatus();
