// Keyboard, gamepad and touch, to one takeover. Its motion has a number from -1 to 1 for each of the task's axes.
const AXIS_KEYS = ["WS", "AD", "RF", "QE", "OL"], LONE_AXIS_KEYS = ["DA"]; // positive, then negative
const ARROWS = { W: "ArrowUp", S: "ArrowDown", A: "ArrowLeft", D: "ArrowRight" };
const PAD_PARTS = { W: "Left stick", A: "Left stick", R: "Right stick", Q: "Right stick", O: "Triggers" };
const moves = { count: 0, byCode: {} }; // each key's axis and sign
const STEP_KEYS = {
  Escape: "stop", KeyP: "pause", Digit1: "demonstrate", Digit2: "practise", Enter: "success", Backspace: "failure",
  Delete: "discard", KeyN: "next", KeyX: "close",
};
const PAD_STEPS = { 0: "success", 1: "failure", 8: "stop", 9: "pause" };
const PAD_HOLD = 5, PAD_OPEN = 6, PAD_SHUT = 7, DEAD_ZONE = 0.12, SLOW = 0.3, TOUCH_SPEED = 0.6, REPEAT_MS = 40;
const DOUBLE_PRESS_MS = 1000;
const input = { keys: new Set(), pointers: new Map(), pad: [], padArmed: true, driving: false, nextAt: -Infinity };

// `axes` has the labels of each one's two directions.
function layOutAxes(axes) {
  const keys = axes.length === 1 ? LONE_AXIS_KEYS : AXIS_KEYS, onPad = {};
  Object.assign(moves, { count: axes.length, byCode: {} });
  for (const button of document.querySelectorAll("[data-key]")) {
    const { key } = button.dataset, axis = keys.findIndex((pair) => pair.includes(key));
    if ((button.hidden = !axes[axis])) continue;
    const side = keys[axis].indexOf(key), sign = side ? -1 : 1;
    Object.assign(button.dataset, { axis, sign });
    button.firstChild.textContent = axes[axis][side];
    moves.byCode[`Key${key}`] = moves.byCode[ARROWS[key]] = [axis, sign];
  }
  for (const [key, part] of Object.entries(PAD_PARTS)) {
    const move = moves.byCode[`Key${key}`];
    if (move) (onPad[part] ??= []).push(axes[move[0]].join(" / "));
  }
  document.getElementById("pad-hint").textContent = Object.entries(onPad).map(([part, labels]) => `${part}: ${labels.join(", ")}.`).join(" ");
}

function step(name) {
  if (name === "reset" || name === "ready") {
    // Each takes the other's place and key, so a double press would start the robot in a scene that isn't ready.
    if (performance.now() - input.nextAt < DOUBLE_PRESS_MS) return;
    input.nextAt = performance.now();
  }
  if (name === "demonstrate" || name === "practise") closeReplay();
  send(name);
}

// While a replay is open, the keys and gamepad buttons that judge an episode leave the live one alone.
function keyStep(name) {
  if (name === "close") closeReplay();
  else if (name === "next") step(document.getElementById("ready").hidden ? "reset" : "ready");
  else if (page.chosen === null || !["success", "failure", "discard"].includes(name)) step(name);
  else if (name === "discard") send("keep", { episode: page.chosen, kept: false });
  else note("A replay is open. Close it with X to mark the live episode");
}

// How far it presses each key that it stands for; null unless it has taken over.
function gamepadKeys() {
  const pads = [...(navigator.getGamepads?.() ?? [])].filter(Boolean);
  const pad = pads.find(({ mapping }) => mapping === "standard"); // on another, a trigger at rest may read as a stick
  document.getElementById("odd-pad").hidden = Boolean(pad) || !pads.length;
  const pressed = pad ? pad.buttons.map((button) => button.pressed) : [];
  for (const [index, name] of Object.entries(PAD_STEPS)) if (pressed[index] && !input.pad[index]) keyStep(name);
  input.pad = pressed;
  input.padArmed ||= !pressed[PAD_HOLD];
  if (!pressed[PAD_HOLD] || !input.padArmed) return null;
  const stick = (index) => (Math.abs(pad.axes[index] ?? 0) < DEAD_ZONE ? 0 : -pad.axes[index]);
  const triggers = (pad.buttons[PAD_OPEN]?.value ?? 0) - (pad.buttons[PAD_SHUT]?.value ?? 0);
  return { KeyW: stick(1), KeyA: stick(0), KeyR: stick(3), KeyQ: stick(2), KeyO: triggers };
}

function steer() {
  const byPad = gamepadKeys(), motion = Array(moves.count).fill(0);
  const speed = input.keys.has("ShiftLeft") || input.keys.has("ShiftRight") ? SLOW : 1;
  for (const [code, share] of [...Object.entries(byPad ?? {}), ...[...input.keys].map((code) => [code, speed])]) {
    const [axis, sign] = moves.byCode[code] ?? [];
    if (sign) motion[axis] += sign * share;
  }
  for (const { dataset } of input.pointers.values()) if (dataset.sign) motion[dataset.axis] += dataset.sign * TOUCH_SPEED;
  const driving = Boolean(byPad) || input.keys.has("Space") || input.pointers.size > 0;
  const follows = !document.getElementById("leader").hidden && document.getElementById("follow").checked;
  if (driving && follows && !motion.some(Boolean)) send("follow");
  else if (driving) send("drive", { motion: motion.map((value) => Math.max(-1, Math.min(1, value))) });
  else if (input.driving) send("release");
  if (driving && !input.driving) closeReplay();
  input.driving = driving;
  for (const button of document.querySelectorAll("[data-axis]")) {
    const { axis, sign } = button.dataset;
    button.classList.toggle("held", driving && (!sign || motion[axis] * sign > 0));
  }
}

// The page can no longer tell what is held. Nothing counts until it is pressed again.
function loseControls() {
  if (input.driving) send("lost");
  input.keys.clear();
  input.pointers.clear();
  input.driving = input.padArmed = false;
  steer();
}

addEventListener("keydown", (event) => {
  const { code, target } = event;
  if (event.metaKey) loseControls(); // macOS tells of no key that is let go while Command is down
  if (code !== "Escape" && (event.ctrlKey || event.metaKey || event.altKey)) return;
  const isTheControls = code === "Enter" ? target.matches("button:focus-visible, select") : code.startsWith("Arrow") && target.matches("input, select");
  if (isTheControls && !input.driving) return;
  if (!(STEP_KEYS[code] || moves.byCode[code] || code === "Space" || code.startsWith("Shift"))) return;
  event.preventDefault();
  if (event.repeat) return;
  if (STEP_KEYS[code]) keyStep(STEP_KEYS[code]);
  else input.keys.add(code);
  steer();
});
addEventListener("keyup", (event) => {
  if (event.code === "Space") event.preventDefault(); // or it would press the button that has the focus
  if (input.keys.delete(event.code)) steer();
});
for (const button of document.querySelectorAll("[data-axis]")) {
  button.addEventListener("pointerdown", (event) => {
    button.setPointerCapture(event.pointerId);
    input.pointers.set(event.pointerId, button);
    steer();
  });
  button.addEventListener("pointerup", (event) => input.pointers.delete(event.pointerId) && steer());
  button.addEventListener("pointercancel", loseControls);
  button.addEventListener("contextmenu", (event) => event.preventDefault());
}
addEventListener("contextmenu", (event) => event.defaultPrevented || loseControls());
for (const name of ["blur", "pagehide", "gamepaddisconnected"]) addEventListener(name, loseControls);
document.addEventListener("visibilitychange", () => {
  loseControls();
  send("watch", { views: !document.hidden });
});
setInterval(() => document.hasFocus() && steer(), REPEAT_MS);
