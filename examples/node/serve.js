// Serves the page, since browsers load no modules from file:// addresses:  node serve.js [PORT]

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";

const server = createServer(async (request, response) => {
  const script = request.url.match(/^\/(\w+\.js)$/)?.[1];
  try {
    const content = await readFile(new URL(script ?? "index.html", import.meta.url));
    response.writeHead(200, { "Content-Type": script ? "text/javascript" : "text/html" });
    response.end(content);
  } catch {
    response.writeHead(404).end();
  }
});
server.listen(process.argv[2] ?? 0, "127.0.0.1", () => {
  console.log(`Open http://127.0.0.1:${server.address().port}/`);
});
