// The conversation's last request, as a program to copy.

import { hasKey } from "./api.js";
import { talk, turnsWithDraft } from "./conversation.js";
import { requestFor } from "./exchange.js";

const SET_THE_KEY = "Set INHOUSE_API_KEY to your API key first";

function lastRequest() {
  const turns = turnsWithDraft();
  const question = turns.at(-1)?.question ?? { text: "Hello!", files: [] };
  return requestFor(talk.settings, [...turns.slice(0, -1), { question }]);
}

// The body goes in on standard input, since one with a file is too long for an argument.
export function asCurl() {
  const { path, body } = lastRequest();
  return [
    `curl '${new URL(path, location).href.replaceAll("'", "%27")}' \\`,
    ...(hasKey() ? [`  -H "Authorization: Bearer \${INHOUSE_API_KEY:?${SET_THE_KEY}}" \\`] : []),
    "  -d @- <<'JSON'",
    JSON.stringify(body, null, 2),
    "JSON\n",
  ].join("\n");
}

export function asPython() {
  const { body } = lastRequest();
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  const [method, answer] = body.messages ? ["chat.completions", "choices[0].message.content"] : ["responses", "output_text"];
  const field = ([name, value]) => {
    if (name === "seed" && !body.messages) return `extra_body={"seed": ${value}}`; // the SDK has none there
    return `${name}=${value === false ? "False" : JSON.stringify(value)}`;
  };
  return [
    ...(hasKey() ? ["import os, sys"] : []),
    "from openai import OpenAI\n",
    hasKey() ? `key = os.environ.get("INHOUSE_API_KEY") or sys.exit("${SET_THE_KEY}.")` : 'key = "none"',
    `client = OpenAI(base_url=${JSON.stringify(new URL("v1", location).href)}, api_key=key)`,
    `reply = client.${method}.create(`,
    ...given.map((each) => `    ${field(each)},`),
    ")",
    `print(reply.${answer})\n`,
  ].join("\n");
}
