// Plays `replay`, which replay.py describes, while it is in view.
const [canvas, button, slider, clock] = ["canvas", "button", "input", "output"].map((tag) => document.querySelector(tag));
const view = new View(canvas, replay.scene), last = replay.poses.length - 1;
const film = { time: 0, shown: null, playing: true, visible: false, then: null };
const REST = 1; // s on the last frame, before it begins again
slider.max = last;

function show(index) {
  if (index === film.shown) return;
  const poses = replay.poses[index], goals = replay.goals.slice(index, index + 1), path = replay.path.slice(0, index + 1);
  view.show({ poses, goals, path, focus: replay.focus[index], plumbs: replay.flies ? [path.at(-1), ...goals] : goals });
  slider.value = film.shown = index;
  clock.value = `${(index * replay.dt).toFixed(2)} s`;
}

function animate(now) {
  if (film.playing && film.visible) {
    film.time = (film.time + Math.min((now - (film.then ?? now)) / 1000, 0.25)) % (last * replay.dt + REST);
    show(Math.min(Math.floor(film.time / replay.dt + 1e-6), last));
  }
  film.then = now;
  requestAnimationFrame(animate);
}

function play(playing) {
  film.playing = playing;
  button.textContent = playing ? "Pause" : "Play";
}

button.onclick = () => play(!film.playing);
slider.oninput = () => {
  play(false);
  film.time = slider.valueAsNumber * replay.dt;
  show(slider.valueAsNumber);
};
new IntersectionObserver((changes) => (film.visible = changes.at(-1).isIntersecting)).observe(canvas);
show(0);
requestAnimationFrame(animate);
