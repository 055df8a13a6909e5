// server.js knows the server, and conversation.js the conversation. Each view draws from those two.

import { startComposer } from "./composer.js";
import { startTalk } from "./conversation.js";
import { $ } from "./dom.js";
import { startMeter } from "./meter.js";
import { watchServer } from "./server.js";
import { startSettings } from "./settings.js";
import { startStatus } from "./status.js";
import { showTokens, startTokens } from "./tokens.js";
import { startTranscript } from "./transcript.js";

const tabs = [...document.querySelectorAll("[role=tab]")];

function select(chosen) {
  for (const tab of tabs) {
    tab.ariaSelected = String(tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    $(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  chosen.focus();
  showTokens();
}

tabs.forEach((tab, index) => {
  tab.onclick = () => select(tab);
  tab.onkeydown = ({ key }) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    if (step) select(tabs.at((index + step) % tabs.length));
  };
});

for (const start of [startStatus, startTokens, startSettings, startComposer, startMeter, startTranscript]) start();
startTalk();
watchServer();
