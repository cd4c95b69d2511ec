// An ordinary Node client or server. test/system/harness/peers.py describes it.
//
//   peer.js call-fetch|call-http URL
//   peer.js serve PORT
const http = require("http");
const { buffer, text } = require("stream/consumers");
const { setTimeout: sleep } = require("timers/promises");

const MOST_CALLS = 50000;
const [role, argument] = process.argv.slice(2);

async function repeat(call) {
  for (let i = 0; i < MOST_CALLS; i++) {
    console.log(await call());
    await sleep(2);
  }
}

async function postWithFetch() {
  return (await fetch(argument, { method: "POST", body: "order" })).text();
}

const agent = new http.Agent({ keepAlive: true });

function postWithHttp() {
  return new Promise((resolve) => {
    http.request(argument, { method: "POST", agent }, (response) => resolve(text(response))).end("order");
  });
}

async function answer(request, response) {
  const body = await buffer(request);
  response.setHeader("Request-Version", `HTTP/${request.httpVersion}`);
  response.setHeader("Peer-Port", request.socket.remotePort);
  response.end(request.url === "/echo" ? body : argument);
}

const roles = {
  "call-fetch": () => repeat(postWithFetch),
  "call-http": () => repeat(postWithHttp),
  serve: () => http.createServer(answer).listen(argument, "127.0.0.1"),
};
roles[role]();
