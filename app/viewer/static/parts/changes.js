// Subscriptions to changes on disk, over a websocket. A hidden tab subscribes to nothing.
import { redraw } from "./redraw.js";

const RECONNECT_MS = 2000;
const watchers = new Set();
let socket;
let connected = true;

function sendTopics() {
  const topics = document.hidden ? [] : [...new Set([...watchers].flatMap(({ topics }) => topics))];
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(topics));
}

function setConnected(open) {
  connected = open;
  redraw();
}

function connect() {
  socket = new WebSocket(new URL("api/changes", location.href.split("#")[0].replace(/^http/, "ws")));
  socket.onopen = () => (setConnected(true), sendTopics());
  socket.onclose = () => (setConnected(false), setTimeout(connect, RECONNECT_MS));
  socket.onmessage = (event) => {
    const changed = JSON.parse(event.data);
    for (const { topics, action } of [...watchers]) if (topics.some((topic) => changed.includes(topic))) action();
  };
}
connect();
document.addEventListener("visibilitychange", sendTopics);

export const isConnected = () => connected;

/** Call `action` whenever one of the topics changes. Returns the function that ends this. */
export function watch(topics, action) {
  const watcher = { topics, action };
  watchers.add(watcher);
  queueMicrotask(sendTopics);
  return () => (watchers.delete(watcher), queueMicrotask(sendTopics));
}

/** As if every topic had changed. After its own edit, the page need not wait to be told. */
export function refresh() {
  for (const { action } of [...watchers]) action();
}
