"use strict";
// The WebSocket to `robo-rl teach`. It connects again by itself.
const CHANNELS = ["model", "wrist", "table", "replay_model", "replay_wrist"];
const link = { socket: null, on: {} };

function send(type, fields = {}) {
  if (link.socket?.readyState === WebSocket.OPEN) link.socket.send(JSON.stringify({ type, ...fields }));
}

function connect() {
  const socket = (link.socket = new WebSocket(`ws://${location.host}/socket${location.search}`));
  socket.binaryType = "arraybuffer";
  socket.onopen = () => send("watch", { views: !document.hidden });
  socket.onmessage = ({ data }) => {
    if (typeof data === "string") {
      const message = JSON.parse(data);
      link.on[message.type]?.(message);
    } else {
      link.on.picture(CHANNELS[new Uint8Array(data)[0]], new Blob([data.slice(1)], { type: "image/jpeg" }));
    }
  };
  socket.onclose = ({ reason }) => {
    link.on.closed(reason);
    setTimeout(connect, 1000);
  };
}
