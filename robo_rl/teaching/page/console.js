// Shows what the server says. All of its text goes in as text.
const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const OUTCOMES = { success: "Success", failure: "Failure", cut: "Cut short" };
const LISTED = 500, SILENCE_MS = 1500;
const REPLAY_HZ = 10; // pictures for each second of an episode, at most
const page = { about: null, episodes: [], chosen: null, playing: false };

function note(text) {
  if ($("notes").lastChild?.textContent === text) return;
  const item = $("notes").appendChild(document.createElement("li"));
  item.textContent = text;
  setTimeout(() => item.remove(), 6000);
}

function banner(driver, text) {
  $("stage").dataset.driver = driver;
  if ($("banner").textContent !== text) $("banner").textContent = text;
}

function situation(state) {
  if (state.safety === "safe") return ["stopped", `Stopped: ${state.cause}`];
  if (state.safety !== "run") return ["nobody", state.safety === "ramp" ? "Arming" : "Not armed. Stand clear, and arm the robot"];
  if (state.notice) return [state.driver, state.notice];
  if (state.driver === "operator") {
    const unrecorded = state.mode === "pause" ? ". Not recording: choose Demonstrate or Practise" : state.stage !== "episode" ? ". Not recording until the scene is ready" : "";
    return ["operator", (state.seat === "yours" ? "You are driving" : "Another console is driving") + unrecorded];
  }
  if (state.mode === "pause") return ["nobody", "Paused. Choose Demonstrate or Practise"];
  if (state.stage === "waiting") return ["nobody", `${page.about.reset_hint}, then choose Scene is ready`];
  if (state.stage !== "episode") return ["script", "Resetting"];
  if (state.mode === "practise" && state.trial !== null) {
    return ["policy", `The policy is driving, in a trial of ${state.trial ? "what it has learned" : "how it started"}. A takeover counts as a failure`];
  }
  return state.mode === "practise" ? ["policy", "The policy is driving"] : ["nobody", "Take over, and show it how"];
}

function showSeat(isTaken) {
  $("seat").hidden = !isTaken;
  for (const item of [...$("notes").children]) if (!isTaken && item.textContent.startsWith("another console has")) item.remove();
}

link.on.hello = (about) => {
  page.about = about;
  $("about").textContent = `${about.task} · ${about.robot} · on ${about.rig}${about.has_base ? " · correcting a trained policy" : ""}`;
  $("leader").hidden = !about.has_leader;
  if (about.has_base) $("advice").textContent = "Choose Practise, and take over only when the robot goes wrong, and briefly. If it hardly ever succeeds, first give about ten demonstrations.";
  $("task-hint").textContent = about.hint;
  layOutAxes(about.axes);
  lookFrom(look.angle ?? (look.usual = about.angle));
  about.notes.forEach(note);
};

link.on.state = (state) => {
  const runs = state.safety === "run", { learner, classifier } = state;
  banner(...situation(state));
  clearTimeout(page.silence);
  page.silence = setTimeout(() => {
    loseControls();
    banner("stopped", "No answer from the robot. Use its physical stop");
  }, SILENCE_MS);
  showSeat(state.seat === "taken");
  $("reset").disabled = !runs;
  $("clock").value = (state.rows ?? 0) / page.about.control_hz / page.about.episode_seconds;
  $("arm").hidden = !["passive", "hold", "safe"].includes(state.safety);
  $("ready").hidden = state.stage !== "waiting";
  $("reset").hidden = state.stage === "waiting";
  for (const button of document.querySelectorAll("[data-mode]")) {
    button.setAttribute("aria-pressed", runs && button.dataset.send === state.mode);
    button.disabled = !runs;
  }
  for (const button of document.querySelectorAll("[data-ends]")) button.disabled = !runs || !state.rows;
  $("learner").textContent = learner.alive ? `Learner (${page.about.method}): ${learner.updates.toLocaleString("en")} updates` : "The learner is starting";
  $("evaluation").textContent = learner.evaluation ? `${learner.evaluation.summary}.` : "";
  for (const name of ["trials", "classifier"]) {
    $(`${name}-job`).hidden = learner.job?.name !== name;
    $(`${name}-job`).control.value = learner.job?.share ?? 0;
  }
  $("classify").disabled = learner.job?.name === "classifier";
  if (state.reward_source && document.activeElement !== $("reward")) $("reward").value = state.reward_source;
  if (classifier) {
    $("classifier").textContent = `Classifier: precision ${percent(classifier.precision)} and recall ${percent(classifier.recall)} ` +
      `on ${classifier.held_out} held-out frames, after learning from ${classifier.frames}.`;
  }
};

link.on.history = ({ episodes }) => {
  page.episodes = episodes;
  const points = rates(episodes.filter((episode) => episode.kept), page.about.control_hz), last = points.at(-1);
  const seconds = Math.round(last?.seconds ?? 0);
  plot($("plot"), points);
  $("success-rate").textContent = last ? percent(last.success) : "–";
  $("operated-rate").textContent = last ? percent(last.operated) : "–";
  $("minutes").textContent = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  listEpisodes();
};

function whoDrove({ operated, by_policy }) {
  if (!operated) return "";
  return by_policy ? `${percent(Math.max(0.01, Math.min(0.99, operated / (operated + by_policy))))} corrected` : "demonstration";
}

function listEpisodes() {
  $("episodes").replaceChildren(...page.episodes.slice(-LISTED).reverse().map((episode) => {
    const item = document.createElement("li"), button = item.appendChild(document.createElement("button"));
    const remarks = [episode.is_trial && "trial", episode.marked && "marked"].filter(Boolean).join(", ");
    const cells = [[`#${episode.number}`], [OUTCOMES[episode.outcome], episode.outcome], [`${(episode.rows / page.about.control_hz).toFixed(1)} s`], [whoDrove(episode), "operated"], [remarks]];
    for (const [text, kind = ""] of cells) Object.assign(button.appendChild(document.createElement("span")), { textContent: text, className: kind });
    button.classList.toggle("discarded", !episode.kept);
    button.setAttribute("aria-current", episode.number === page.chosen);
    button.onclick = () => choose(episode);
    return item;
  }));
  const isDiscarded = chosen()?.kept === false;
  $("keep").firstChild.textContent = isDiscarded ? "Restore episode" : "Discard episode";
  $("keep").lastChild.hidden = isDiscarded;
}

const chosen = () => page.episodes.find((episode) => episode.number === page.chosen);
const replay = () => send("replay", { episode: page.chosen, row: Number($("row").value) });

function choose(episode) {
  page.chosen = episode.number;
  $("replay").hidden = false;
  Object.assign($("row"), { max: episode.rows - 1, value: 0 });
  listEpisodes();
  play(true);
}

function closeReplay() {
  if (page.chosen === null) return;
  page.chosen = null;
  $("replay").hidden = true;
  play(false);
  listEpisodes();
}

function play(playing) {
  page.playing = playing;
  $("play").textContent = playing ? "Stop replay" : "Play";
  if (playing && $("row").value === $("row").max) $("row").value = 0;
  if (playing) replay();
}

link.on.replayed = ({ episode, row, reward, stints, policy_stints }) => {
  if (episode !== page.chosen) return;
  const within = ([first, end]) => first <= row && row < end;
  const driver = stints.some(within) ? "the operator" : policy_stints.some(within) ? "the policy" : "nobody", from = chosen().success_from;
  $("replay-facts").textContent = `${(row / page.about.control_hz).toFixed(1)} s · ${driver} drove · reward ${reward}` +
    (from === null ? "" : ` · marked as success from ${(from / page.about.control_hz).toFixed(1)} s`);
  $("stints").setAttribute("viewBox", `0 0 ${chosen().rows} 1`);
  $("stints").replaceChildren();
  for (const [kind, spans] of [["operated", stints], ["policy", policy_stints]]) {
    for (const [first, end] of spans) shape($("stints"), "rect", { class: kind, x: first, width: end - first, height: 1 });
  }
  clearTimeout(page.timer);
  const stride = Math.ceil(page.about.control_hz / REPLAY_HZ);
  page.timer = setTimeout(() => {
    if (!page.playing || $("row").value === $("row").max) return play(false);
    $("row").stepUp(stride);
    replay();
  }, 600 * stride / page.about.control_hz);
};

link.on.picture = (channel, blob) => {
  const image = $(channel);
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
  (image.closest("figure") ?? image).hidden = false;
};
link.on.note = link.on.refusal = ({ text }) => note(text);
link.on.closed = (reason) => {
  clearTimeout(page.silence);
  loseControls();
  showSeat(false);
  if (reason || !$("banner").textContent.startsWith("Not connected")) banner("stopped", `Not connected: ${reason || "trying again"}`);
};

for (const button of document.querySelectorAll("[data-send]")) {
  button.onclick = () => step(button.dataset.send);
  // A second finger makes no click, and a stop must not wait for one.
  button.onpointerdown = (event) => (!event.isPrimary || button.id === "stop") && !button.disabled && button.onclick();
}
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur()); // so that Enter stays Success
$("row").oninput = () => { play(false); replay(); };
$("close").onclick = closeReplay;
$("play").onclick = () => play(!page.playing);
$("mark").onclick = () => { play(false); send("label", { episode: page.chosen, row: Number($("row").value) }); replay(); };
$("mark-none").onclick = () => { send("label", { episode: page.chosen, row: null }); replay(); };
$("keep").onclick = () => send("keep", { episode: page.chosen, kept: !chosen().kept });
$("reward").onchange = () => { send("reward", { source: $("reward").value }); $("reward").blur(); };
plot($("plot"), []);
connect();
