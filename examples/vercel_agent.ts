// An ordinary Vercel AI SDK agent, with nothing of mastwatch in it. With Node.js 22.18 or later:
//
//     npm install ai @ai-sdk/openai zod
//     mastwatch run --guard nudge -- node vercel_agent.ts "Where is order A-1009?"
import { openai } from "@ai-sdk/openai";
import { APICallError, generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const get_order = tool({
  description: "Look up an order.",
  inputSchema: z.object({ order_id: z.string() }),
  execute: async ({ order_id }): Promise<string> => `403: this account may not read order ${order_id}`,
});

try {
  const { text } = await generateText({
    model: openai("gpt-5"),
    tools: { get_order },
    stopWhen: stepCountIs(50),
    prompt: process.argv[2],
  });
  console.log(text);
} catch (error) {
  // Optional: a stop is an API error with the code `run_stopped`.
  if (!(APICallError.isInstance(error) && error.responseBody?.includes('"run_stopped"'))) throw error;
  console.log(`Gave up. ${error.message}`);
}
