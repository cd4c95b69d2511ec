// Asking the agent. The page polls with short requests and parks none: a browser allows all its
// windows together six connections to the agent, and a long poll would occupy one of them.

const POLL_MS = 1000;
/** An agent that sends nothing for this long is taken to be away. */
const SILENCE_MS = 3000;

/**
 * The outcome of a request: a `body`, or a `problem` to show. `silent` means that nothing came.
 * @typedef {{body?: any, problem?: string, silent?: boolean}} Answer
 */

/**
 * @param {Response} reply
 * @param {() => void} onProgress
 * @returns {Promise<any>}
 */
async function readJson(reply, onProgress) {
  const reader = /** @type {ReadableStream<Uint8Array>} */ (reply.body).getReader();
  const decoder = new TextDecoder();
  let text = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    onProgress();
    text += decoder.decode(part.value, { stream: true });
  }
  return JSON.parse(text);
}

/**
 * Never rejects.
 * @param {string} url
 * @param {Answer} [previous] comes back as it is if its body's index is still current
 * @returns {Promise<Answer>}
 */
export async function ask(url, previous = {}) {
  const control = new AbortController();
  let timer = 0;
  const restartTimer = () => {
    clearTimeout(timer);
    timer = setTimeout(() => control.abort(), SILENCE_MS);
  };
  restartTimer();
  try {
    const headers = new Headers(previous.body ? { "If-None-Match": `"${previous.body.index}"` } : {});
    const reply = await fetch(url, { headers, signal: control.signal, cache: "no-store" });
    if (reply.status === 304) return previous;
    const body = await readJson(reply, restartTimer);
    return reply.ok ? { body } : { problem: body.detail || `HTTP status ${reply.status}.` };
  } catch (error) {
    return { problem: "The agent does not answer.", silent: true };
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Waits until it is time to ask again. A hidden tab waits until it is shown.
 * @returns {Promise<void>}
 */
export async function nextPoll() {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  while (document.hidden) {
    await new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { once: true });
    });
  }
}
