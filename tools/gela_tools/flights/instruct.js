const STEP_MS = 200;
let task = null, playing = false, frames = new Map();

/** What is typed is kept in the browser until it is accepted, so a reload loses nothing. */
async function begin(next) {
  if (!next) return;
  [task, frames] = [next, new Map()];
  setPlaying(false);
  byId("desk").hidden = !task.left;
  fill(byId("progress"), task.left ? `${task.flight} · ${task.left} to write` : "Every flight is described. Thank you.");
  if (!task.left) return;
  byId("text").value = localStorage.getItem(task.flight) ?? "";
  byId("slider").max = task.steps;
  await show(0);
}

async function show(step) {
  const { flight, steps } = task;
  byId("slider").value = step;
  if (!frames.has(step)) frames.set(step, ask("/frame", { flight, step }));
  const answer = await frames.get(step);
  if (!answer) frames.delete(step);
  if (!answer || flight !== task.flight || +byId("slider").value !== step) return;
  byId("frame").src = answer.frame;
  fill(byId("place"), `${step} / ${steps}`);
}

function setPlaying(value) {
  playing = value;
  fill(byId("play"), playing ? "Pause" : "Play");
}

async function play() {
  if (playing) return setPlaying(false);
  const turn = Symbol();
  setPlaying(turn);
  for (let step = +byId("slider").value % task.steps; playing === turn && step <= task.steps; step++) {
    await Promise.all([show(step), new Promise((done) => setTimeout(done, STEP_MS))]);
  }
  if (playing === turn) setPlaying(false);
}

async function submit() {
  const answer = await ask("/submit", { flight: task.flight, text: byId("text").value });
  fill(byId("problems"), (answer?.problems ?? []).map((problem) => el("li", {}, problem)));
  if (!answer || answer.problems) return;
  localStorage.removeItem(task.flight);
  await begin(answer);
}

byId("play").addEventListener("click", play);
byId("submit").addEventListener("click", submit);
byId("slider").addEventListener("input", ({ target }) => { setPlaying(false); show(+target.value); });
byId("text").addEventListener("input", ({ target }) => localStorage.setItem(task.flight, target.value));
await begin(await ask("/next"));
