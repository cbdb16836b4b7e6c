// Runs statements through hdb and prints their results as JSON.
// Standard input: {"options": <hdb client options>, "steps": [{"sql", "parameters"?}]}.
// A step with parameters is prepared. Binary data is written {"hex": "..."}, both ways.

import { Buffer } from "node:buffer";
import { stdin, stdout } from "node:process";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import hdb from "hdb";

const call = (target, method, ...parameters) => promisify(target[method]).apply(target, parameters);
const decode = (value) => (value?.hex === undefined ? value : Buffer.from(value.hex, "hex"));

function encode(value) {
  if (Buffer.isBuffer(value)) return { hex: value.toString("hex").toUpperCase() };
  // JSON cannot carry a lone surrogate to every reader.
  if (typeof value === "string" && !value.isWellFormed()) {
    return { units: value.split("").map((unit) => unit.charCodeAt(0)) };
  }
  return value;
}

async function run(client, { sql, parameters }) {
  const options = { rowsAsArray: true };
  if (!parameters) return call(client, "exec", sql, options);
  const statement = await call(client, "prepare", sql);
  const result = await call(statement, "exec", parameters.map(decode), options);
  await call(statement, "drop");
  return result;
}

const { options, steps } = await json(stdin);
const client = hdb.createClient(options);
await call(client, "connect");
const results = [];
for (const step of steps) {
  const result = await run(client, step).catch((error) => ({ error: error.code ?? error.message }));
  results.push(Array.isArray(result) ? result.map((row) => row.map(encode)) : (result ?? null));
}
await call(client, "disconnect");
client.close();
stdout.write(JSON.stringify(results));
