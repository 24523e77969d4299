// Hearing from the server what has changed on disk. A hidden tab hears nothing, and costs nothing.

const watchers = new Set();
let socket;
let report = () => {};

function send() {
  const topics = document.hidden ? [] : [...new Set([...watchers].map(({ topic }) => topic))];
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(topics));
}

function connect() {
  socket = new WebSocket(new URL("api/changes", location.href.split("#")[0].replace(/^http/, "ws")));
  socket.onopen = () => (report(true), send());
  socket.onclose = () => (report(false), setTimeout(connect, 2000));
  socket.onmessage = (event) => {
    const changed = JSON.parse(event.data);
    for (const { topic, action } of [...watchers]) if (changed.includes(topic)) action();
  };
}
connect();
document.addEventListener("visibilitychange", send);

export function watch(topic, action, life) {
  if (life.aborted) return;
  const watcher = { topic, action };
  watchers.add(watcher);
  life.addEventListener("abort", () => (watchers.delete(watcher), queueMicrotask(send)));
  queueMicrotask(send);
}

export const onConnection = (action) => (report = action);
