// Making and finding elements.

export const $ = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// Text only ever enters the page through this and through textContent, so it stays text.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Writing the same text again would end a selection, and make a screen reader repeat it.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

// `choices` are pairs of a value and a name. A <select> cannot wrap a long name, so it is invisible,
// and lies over a copy of the name that can.
export function fillPicker(select, choices, chosen) {
  const offered = [...select.options].map((option) => [option.value, option.text]);
  if (JSON.stringify(offered) !== JSON.stringify(choices)) {
    select.replaceChildren(...choices.map(([value, name]) => new Option(name, value)));
  }
  select.selectedIndex = Math.max(0, choices.findIndex(([value]) => value === chosen));
  setText(select.nextElementSibling, select.selectedOptions[0]?.text ?? "None");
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
