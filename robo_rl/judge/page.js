// Replays `motion`, which worst_trial.py describes, in a parallel projection that follows the robot's base.
const [canvas, button, slider, clock] = ["canvas", "button", "input", "output"].map((tag) => document.querySelector(tag));
const pen = canvas.getContext("2d");
const view = { turn: 0.5, rise: motion.rise ?? 0.3, zoom: 1, time: 0, playing: true, last: null };
slider.max = motion.frames.length - 1;

const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];

function placed(pose, point) {
  const axis = pose.slice(4), twice = cross(axis, point).map((x) => 2 * x), bent = cross(axis, twice);
  return point.map((x, i) => pose[i] + x + pose[3] * twice[i] + bent[i]);
}

function hull(points) {
  const half = (sorted) => sorted.reduce((kept, p) => {
    for (let a, b; (a = kept.at(-2)) && (b = kept.at(-1)); kept.pop()) {
      if ((b[0] - a[0]) * (p[1] - a[1]) > (b[1] - a[1]) * (p[0] - a[0])) break;
    }
    return [...kept, p];
  }, []);
  const sorted = [...points].sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  return [...half(sorted), ...half(sorted.reverse())];
}

function trace(points, colour, width) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  if (points.length < 3) pen.lineTo(points[0][0] + 0.01, points[0][1]);
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: width, lineCap: "round", lineJoin: "round" });
  pen.stroke();
}

function draw(index) {
  const poses = motion.frames[index], scale = (view.zoom * canvas.height) / (2 * motion.reach);
  const seen = (point) => {
    const [x, y, z] = point.map((value, i) => value - poses[1][i]);
    const across = x * Math.cos(view.turn) + y * Math.sin(view.turn), away = y * Math.cos(view.turn) - x * Math.sin(view.turn);
    const up = z * Math.cos(view.rise) + away * Math.sin(view.rise);
    return [canvas.width / 2 + scale * across, canvas.height / 2 - scale * up, away * Math.cos(view.rise) - z * Math.sin(view.rise)];
  };
  pen.clearRect(0, 0, canvas.width, canvas.height);
  const { origin, cell, heights } = motion.ground;
  const grid = heights.map((row, i) => row.map((z, j) => seen([origin[0] + i * cell, origin[1] + j * cell, z])));
  for (const line of [...grid, ...grid[0].map((_, j) => grid.map((row) => row[j]))]) trace(line, "#c5cedb", 1);
  trace(motion.frames.slice(0, index + 1).map((frame) => seen(frame[1].slice(0, 3))), "#e08a2b", 1.5);
  const shapes = motion.shapes.map((shape) => {
    const points = shape.points.map((point) => seen(placed(poses[shape.body], point)));
    return { ...shape, points, depth: points.reduce((sum, point) => sum + point[2], 0) / points.length };
  });
  for (const { points, radius, colour } of shapes.sort((a, b) => b.depth - a.depth)) {
    for (const [shade, rim] of [[0.5, 2], [1, 0]]) {
      trace(hull(points), `rgb(${colour.map((x) => 255 * x * shade)})`, Math.max(2 * radius * scale, 0.5) + rim);
      pen.fill();
    }
  }
  slider.value = index;
  clock.value = `${(index * motion.dt).toFixed(2)} s`;
}

const redraw = () => draw(Math.floor(view.time / motion.dt + 1e-6) % motion.frames.length);

function animate(now) {
  if (view.playing) {
    view.time += Math.min((now - (view.last ?? now)) / 1000, 0.1);
    redraw();
  }
  view.last = now;
  requestAnimationFrame(animate);
}

function play(playing) {
  view.playing = playing;
  button.textContent = playing ? "Pause" : "Play";
}

button.onclick = () => play(!view.playing);
slider.oninput = () => { play(false); view.time = slider.value * motion.dt; redraw(); };
canvas.onpointermove = (event) => {
  if (!event.buttons) return;
  view.turn -= event.movementX / 150;
  view.rise = Math.min(Math.max(view.rise + event.movementY / 150, 0), Math.PI / 2);
  redraw();
};
canvas.onwheel = (event) => {
  event.preventDefault();
  view.zoom = Math.min(Math.max(view.zoom * Math.exp(-event.deltaY / 500), 0.05), 10);
  redraw();
};
requestAnimationFrame(animate);
