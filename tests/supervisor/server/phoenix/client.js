// Talks to a server as an application would, and prints what it saw. Arguments: the socket's URL, and a token.
const { Socket } = require("phoenix");
const WebSocket = require("ws");

const [url, token] = process.argv.slice(2);
const seen = [];

const reply = (push) =>
  new Promise((resolve) => {
    for (const status of ["ok", "error", "timeout"]) push.receive(status, (response) => resolve([status, response]));
  });
const next = (channel, event) => new Promise((resolve) => channel.on(event, resolve));

async function talk(channel, text) {
  const done = next(channel, "done");
  seen.push(await reply(channel.push("prompt", { text })));
  await done;
}

async function main() {
  const socket = new Socket(url, { transport: WebSocket, params: { token } });
  socket.connect();
  const channel = socket.channel("agent:default", { session: "node" });
  for (const event of ["delta", "tool_call", "tool_result", "done", "error"]) {
    channel.on(event, (payload) => seen.push([event, payload]));
  }
  seen.push(await reply(channel.join()));
  await talk(channel, "one");
  await new Promise((resolve) => socket.ping(resolve));

  // The client reconnects and joins again by itself, and sends what was pushed meanwhile.
  const lost = next(channel, "phx_error");
  socket.conn.terminate();
  await lost;
  await talk(channel, "two");

  const stray = socket.channel("agent:nobody");
  seen.push(await reply(stray.join()));
  stray.leave();
  socket.disconnect();

  const second = new Socket(url, { transport: WebSocket, authToken: token });
  second.connect();
  const other = second.channel("agent:assistant");
  seen.push(await reply(other.join()), await reply(other.push("reset")));
  second.disconnect();

  const refused = new Socket(url, { transport: WebSocket });
  refused.connect();
  seen.push(await new Promise((resolve) => refused.onError((error) => resolve(error.message))));
  console.log(JSON.stringify(seen));
  process.exit(0);
}

main();
