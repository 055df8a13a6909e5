// Drives the Vercel AI SDK with each provider, and prints what it got as JSON.
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, Output, streamText } from "ai";
import { z } from "zod";

const address = { baseURL: process.argv[2], apiKey: "none" };
const models = {
  responses: createOpenAI(address)("gpt-4o"),
  chat: createOpenAI(address).chat("gpt-4o"),
  compatible: createOpenAICompatible({
    ...address,
    name: "inhouse",
    includeUsage: true,
    supportsStructuredOutputs: true,
  })("gpt-4o"),
};
const person = z.object({ name: z.string(), age: z.number().int().min(0), email: z.email() });

async function drive(model) {
  const common = { model, maxRetries: 0, maxOutputTokens: 60 };
  const stream = streamText({ ...common, prompt: "Was ist die Hauptstadt von Österreich?" });
  const pieces = [];
  for await (const piece of stream.textStream) pieces.push(piece);
  const { output } = await generateText({
    ...common,
    output: Output.object({ schema: person }),
    prompt: "Give this person as JSON: Zoë is 36 years old, and her address is zoe@example.org.",
  });
  return { pieces, outputTokens: (await stream.usage).outputTokens, object: output };
}

const results = Object.entries(models).map(async ([name, model]) => [name, await drive(model)]);
console.log(JSON.stringify(Object.fromEntries(await Promise.all(results))));
