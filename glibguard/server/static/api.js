// The server's API. Every failure is a Failure, with a message for the visitor.
// A request that is refused for its key also fires the window's "locked" event.

class Failure extends Error {
  constructor(message, { code, status } = {}) {
    super(message);
    Object.assign(this, { code, status });
  }
}

const LOST = "The connection to the server was lost before the reply was complete.";

async function call(path, key, options = {}) {
  const headers = new Headers({ "Content-Type": "application/json" });
  try {
    if (key) headers.set("Authorization", `Bearer ${key}`);
  } catch {
    // No server has a key that a header cannot hold. Without it, the request is refused like any wrong key.
  }
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Failure("The server cannot be reached. Check that it is running and that you are online.");
  });
  if (response.ok) return response;
  const { status } = response;
  if (status === 401) {
    dispatchEvent(new Event("locked"));
    throw new Failure("This server needs its API key. Enter it below.", { status });
  }
  // A proxy's error page is not JSON.
  const body = await response.json().catch(() => null);
  throw new Failure(body?.error?.message ?? `The server answered ${status}.`, { code: body?.error?.code, status });
}

const post = (path, key, body, signal) => call(path, key, { method: "POST", body: JSON.stringify(body), signal });

// The model's `id`, the name of its `fallback` if it has one, and the server's settings as `glibguard`.
export async function modelCard(key) {
  return (await (await call("v1/models", key)).json()).data[0];
}

export async function sendRating(turnId, rating, key) {
  await post("v1/feedback", key, { turn_id: turnId, rating });
}

// A file's `passages`, and the `problems` with any part that could not be read.
export async function readFile(file, name, key) {
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Failure(`Cannot open ${name}. If it is a folder, add the files in it.`));
    reader.readAsDataURL(file);
  });
  return (await post("v1/documents", key, { name, data: url.split(";base64,")[1] ?? "" })).json();
}

// The `passages` to answer from, and whether they are the `whole` of the documents.
export async function choosePassages({ messages, documents, key, signal }) {
  const response = await post("v1/passages", key, { messages, documents }, signal);
  return response.json().catch(() => Promise.reject(new Failure(LOST)));
}

// Passes each piece of the reply to `onText`, and returns its verdict and its finish reason.
export async function complete({ messages, context, key, signal }, onText) {
  const body = { messages, stream: true, ...(context && { glibguard: { context } }) };
  let ending;
  for await (const chunk of chunks(await post("v1/chat/completions", key, body, signal))) {
    if (chunk.error) throw new Failure(chunk.error.message, { code: chunk.error.code });
    const [choice] = chunk.choices;
    if (choice?.delta.content) onText(choice.delta.content);
    if (choice?.finish_reason) ending = { verdict: chunk.glibguard, finish: choice.finish_reason };
  }
  if (!ending) throw new Failure(LOST);
  return ending;
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(() => ({ done: true }));
  let unread = "";
  for (let part = await read(); !part.done; part = await read()) {
    const lines = (unread + part.value).split("\n");
    unread = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
  }
}
