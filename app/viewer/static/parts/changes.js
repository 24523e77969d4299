// Subscriptions to changes on disk, over a websocket. A hidden tab subscribes to nothing.

const RECONNECT_MS = 2000;
const watchers = new Set();
let socket;
let reportConnection = () => {};

function sendTopics() {
  const topics = document.hidden ? [] : [...new Set([...watchers].map(({ topic }) => topic))];
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(topics));
}

function connect() {
  socket = new WebSocket(new URL("api/changes", location.href.split("#")[0].replace(/^http/, "ws")));
  socket.onopen = () => (reportConnection(true), sendTopics());
  socket.onclose = () => (reportConnection(false), setTimeout(connect, RECONNECT_MS));
  socket.onmessage = (event) => {
    const changed = JSON.parse(event.data);
    for (const { topic, action } of [...watchers]) if (changed.includes(topic)) action();
  };
}
connect();
document.addEventListener("visibilitychange", sendTopics);

export function watch(topic, action, signal) {
  if (signal.aborted) return;
  const watcher = { topic, action };
  watchers.add(watcher);
  signal.addEventListener("abort", () => (watchers.delete(watcher), queueMicrotask(sendTopics)));
  queueMicrotask(sendTopics);
}

export const onConnection = (action) => (reportConnection = action);
