// An MCP server with no library: it pages its tools, prints noise, and exits at a method that it does not know.
const pages = [
  [{ name: "shout", description: "Shout.", inputSchema: { type: "object", properties: { text: {} } } }],
  [{ name: "broken", inputSchema: { type: "object", properties: { a: { $ref: "other.json" } } } }],
  [{ name: "last", inputSchema: { type: "object" } }],
];
const methods = {
  initialize: () => ({
    protocolVersion: "2025-06-18",
    capabilities: { tools: {} },
    serverInfo: { name: "plain", version: "1" },
  }),
  "tools/list": (params) => {
    const page = Number(params?.cursor ?? 0);
    return { tools: pages[page], ...(pages[page + 1] && { nextCursor: String(page + 1) }) };
  },
  "tools/call": (params) => ({ content: [{ type: "text", text: params.arguments.text.toUpperCase() }] }),
};
console.log("Listening on stdio");
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: methods[method](params) }));
});
