// Name, key (by its place on the keyboard, whatever it types), what the button says of the key, and the action's number.
const CONTROLS = [
  ["Turn left", "ArrowLeft", "←", 2], ["Forward", "KeyW", "W", 1], ["Turn right", "ArrowRight", "→", 3],
  ["Move left", "KeyA", "A", 6], ["Up", "ArrowUp", "↑", 4], ["Move right", "KeyD", "D", 7],
  ["Down", "ArrowDown", "↓", 5], ["STOP", "KeyX", "X", 0],
];
const ENDINGS = { stopped: "You stopped", collided: "You collided", out_of_steps: "You ran out of steps" };
let view = null, busy = false;

function show(next) {
  if (!next) return;
  view = next;
  byId("cockpit").hidden = !view.frames;
  byId("ending").hidden = !view.ending;
  fill(byId("progress"), view.progress, view.frames &&
    ` · ${view.episode} · step ${view.steps} of at most ${view.limit} · ${Math.round(view.climbed_m)} m above the start`);
  if (view.frames) {
    [byId("colour").src, byId("depth").src] = view.frames;
    fill(byId("ground"), view.below_m != null &&
      `Something is ${view.below_m.toFixed(1)} m below. Going down may collide; STOP counts as landing.`);
    fill(byId("signs"), view.signs.map((sign) => el("li", {}, sign)));
    fill(byId("credit"), view.credit);
    return fill(byId("instruction"), view.instruction);
  }
  const { ne, sr, tc } = view.metrics;
  fill(byId("ending"), el("h2", {}, (tc ?? sr) ? "Success" : ENDINGS[view.ending]),
    el("p", {}, ne == null ? "Not scored: this split has no goals. " : `The goal was ${ne.toFixed(1)} m away. `, "The flight is saved."),
    view.last ? el("p", {}, `That was the last one. ${view.closing} You can close this tab.`)
      : el("button", { class: "main", onclick: () => press(0) }, "Next episode"));
  byId("ending").querySelector("button")?.focus();
}

/** Presses that come while a frame is on its way are dropped, so the drone never flies on unseen. */
async function press(action) {
  if (busy) return;
  busy = true;
  show(await ask("/press", { turn: view.turn, action }));
  busy = false;
}

fill(byId("keys"), CONTROLS.map(([name, , label, action]) =>
  el("button", { class: action === 0 && "stop", onclick: () => press(action) }, name, el("small", {}, label))));
addEventListener("keydown", (event) => {
  const control = CONTROLS.find(([, key]) => key === event.code);
  if (!control || !view?.frames || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  press(control[3]);
});
show(await ask("/look"));
