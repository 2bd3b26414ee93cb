const STEP_MS = 200;
let task = null, playing = false, frames = new Map(), busy = false;
// What this tab tells the server of itself. It lasts through a reload.
const wish = JSON.parse(sessionStorage.getItem("wish")) ?? { writer: String(Math.random()), skipped: [] };

/** What is typed is kept in the browser until it is saved, so a reload loses nothing. */
const draftKey = () => JSON.stringify([task.key, task.text]);

/** `next` has a `text` if it is a saved description to mend. */
async function begin(next) {
  byId("again").hidden = Boolean(next && !next.obstacle);
  if (!next) return;
  [task, frames] = [next, new Map()];
  setPlaying(false);
  advise({});
  sessionStorage.setItem("wish", JSON.stringify({ ...wish, flight: task.flight }));
  byId("desk").hidden = !task.flight;
  fill(byId("trouble"), task.obstacle);
  const state = task.text ? "mending a saved description" : `${task.left} to write`;
  const closing = "Every flight is described. Thank you; you can close this tab.";
  fill(byId("progress"), task.left === 0 ? closing : [task.flight && `${task.flight} · `, state]);
  if (!task.flight) return;
  byId("text").value = localStorage.getItem(draftKey()) ?? task.text ?? "";
  byId("slider").max = task.steps;
  byId("frame").removeAttribute("src");
  show(0);
}

function advise({ problems = [], may_overrule }) {
  fill(byId("problems"), problems.map((problem) => el("li", {}, problem)));
  byId("overrule").hidden = !may_overrule;
}

async function show(step) {
  const { flight, steps } = task;
  byId("slider").value = step;
  if (!frames.has(step)) frames.set(step, ask("/frame", { flight, step }));
  const answer = await frames.get(step);
  if (!answer) {
    frames.delete(step);
    setPlaying(false);
    byId("again").hidden = false;
  }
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

/** One request at a time. A double click's second half does nothing, even if the first has been answered. */
const once = (act) => async (event) => {
  if (busy || event.detail > 1) return;
  busy = true;
  fill(byId("news"));
  await act();
  busy = false;
};

async function submit(overrule) {
  const { flight, key, text: replaces } = task;
  const answer = await ask("/submit", { ...wish, flight, key, replaces, overrule, text: byId("text").value });
  if (!answer?.saved) return advise(answer ?? {});
  localStorage.removeItem(draftKey());
  fill(byId("news"), `Saved for ${flight}.`);
  byId("earlier").open = false;
  await begin(answer);
}

async function skip() {
  if (!task.text) wish.skipped = [...wish.skipped.filter((name) => name !== task.flight).slice(-200), task.flight];
  await begin(await ask("/next", { ...wish, flight: null }));
}

async function listSaved() {
  const saved = byId("earlier").open ? (await ask("/saved"))?.saved ?? [] : [];
  fill(byId("saved"), saved.map((each) => el("li", {},
    el("b", {}, each.flight), " ", each.text, " ",
    each.overruled.map((advice) => el("small", { class: "overruled" }, `Overruled: ${advice} `)),
    el("button", { onclick: () => { begin(each); scrollTo(0, 0); } }, "Mend"))));
}

byId("play").addEventListener("click", play);
byId("submit").addEventListener("click", once(() => submit(false)));
byId("overrule").addEventListener("click", once(() => submit(true)));
byId("skip").addEventListener("click", once(skip));
byId("again").addEventListener("click", once(async () => begin(await ask("/next", wish))));
byId("earlier").addEventListener("toggle", listSaved);
byId("slider").addEventListener("input", ({ target }) => { setPlaying(false); show(+target.value); });
byId("text").addEventListener("input", ({ target }) => {
  localStorage.setItem(draftKey(), target.value);
  byId("overrule").hidden = true;  // the advice was for other words
});
await begin(await ask("/next", wish));
