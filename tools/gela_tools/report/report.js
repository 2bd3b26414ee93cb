const { sections } = JSON.parse(byId("data").textContent);
const COLOURS = {
  success: "#2e9e68", collision: "#c9372c", "passed the goal": "#e8a317", "out of steps": "#8a5cc7",
  "stopped early": "#3b82d6", "wrong direction": "#d9649b", other: "#8b929b", "wrong object": "#1aa3a3",
  pretrain: "#8a5cc7", imitation: "#3b82d6", dagger: "#e8791a", rl: "#2e9e68",
};
const LISTED = 200;
const state = { section: null, entry: null, outcome: "", scene: "", listed: LISTED, episode: null, step: 0, phrase: null };

/** A stage or a cause of a user's own gets a colour from its name. */
const colour = (name) => Object.hasOwn(COLOURS, name) ? COLOURS[name] :
  `hsl(${[...name].reduce((hue, letter) => (31 * hue + letter.codePointAt(0)) % 360, 0)} 55% 50%)`;
const dot = (name) => el("span", { class: "dot", style: `background: ${colour(name)}` });
const flying = () => state.section.kind === "flights";
const count = (number) => number.toLocaleString("en");
const wrap = (turns) => turns - Math.round(turns);
const range = (values) => [Math.min(...values), Math.max(...values)];
const line = (points, stroke, width, more) =>
  el("polyline", { points: points.join(" "), fill: "none", stroke, "stroke-width": width, "stroke-linejoin": "round", ...more });

// The figures

function showSection(section) {
  Object.assign(state, { section, entry: section.entries[0], outcome: "", scene: "" });
  fill(byId("tabs"), sections.map((each) =>
    el("button", { "aria-pressed": String(each === section), onclick: () => showSection(each) }, each.title)));
  showScores(section);
  const trained = section.entries.filter((entry) => entry.charts.length);
  fill(byId("curves"), el("h2", {}, "Learning"), trained.map((entry) =>
    [el("p", { class: "soft" }, entry.name), el("div", { class: "columns" }, entry.charts.map(chart))])).hidden = !trained.length;
  showOutcomes(section);
  showFilters();
}

function showScores({ scores, source }) {
  const cell = ([mean, low, high]) =>
    el("td", {}, mean?.toFixed(1), low != null && el("small", {}, `${low.toFixed(1)} to ${high.toFixed(1)}`));
  const rows = scores.rows.map(({ name, kind, episodes, cells }) =>
    el("tr", { class: kind }, el("th", {}, name), el("td", {}, episodes && count(episodes)), cells.map(cell)));
  const headings = el("tr", {}, ["", "Episodes", ...scores.metrics].map((name) => el("th", {}, name)));
  fill(byId("scores"), el("h2", {}, "Scores"), el("div", { class: "wide" }, el("table", {}, headings, rows)),
    el("p", { class: "soft" }, `${source} Distances in metres and rates in percent, with 95% bootstrap intervals over episodes.`,
      scores.rows.some((row) => row.kind === "published") && " Published rows use image features and the whole split."));
}

function chart({ title, lines }) {
  const all = Object.values(lines).flat(), last = Math.max(...all.map(([step]) => step));
  const [low, high] = range([0, ...all.map(([, value]) => value)]), span = high - low || 1;
  const place = ([step, value]) => [40 + (290 * step) / last, 130 - (120 * (value - low)) / span];
  return el("div", {}, el("h3", {}, title),
    el("svg", { viewBox: "0 0 340 150", role: "img", "aria-label": title, style: "max-width: 460px" },
      [0, 0.5, 1].map((share) => [
        line([[40, 130 - 120 * share], [330, 130 - 120 * share]], "var(--line)", 1),
        el("text", { x: 34, y: 134 - 120 * share, "text-anchor": "end" }, String(+(low + span * share).toPrecision(2)))]),
      el("text", { x: 330, y: 145, "text-anchor": "end" }, `${count(Math.round(last))} updates`),
      Object.entries(lines).map(([stage, points]) => [
        line(points.map(place), colour(stage), 2),
        points.length < 20 && points.map(place).map(([cx, cy]) => el("circle", { cx, cy, r: 3.5, fill: colour(stage) }))])),
    el("div", { class: "row legend" }, Object.keys(lines).map((stage) => el("span", {}, dot(stage), stage))));
}

function showOutcomes({ entries, rules }) {
  const bars = entries.map(({ name, outcomes }) => {
    const found = Object.entries(outcomes).filter(([, number]) => number);
    return [el("h3", {}, name),
      el("div", { class: "stack" }, found.map(([cause, number]) => el("div", { style: `flex: ${number}; background: ${colour(cause)}` }))),
      el("div", { class: "row legend" }, found.map(([cause, number]) => el("span", {}, dot(cause), `${cause} ${count(number)}`)))];
  });
  fill(byId("outcomes"), el("h2", {}, "Outcomes"), bars, el("p", { class: "soft" }, "A failure has the first cause that fits."),
    el("dl", {}, Object.entries(rules).map(([cause, rule]) => [el("dt", {}, cause), el("dd", {}, rule)])));
}

// The list of episodes

function showFilters() {
  const { section, entry } = state;
  const select = (label, names, chosen, choose) =>
    el("select", { "aria-label": label, onchange: (event) => choose(event.target.selectedIndex) },
      names.map((name, index) => el("option", { selected: index === chosen }, name)));
  const filter = (key, label) => {
    const values = ["", ...new Set(entry.episodes.map((episode) => episode[key]).sort())];
    return select(label, [`every ${key}`, ...values.slice(1)], values.indexOf(state[key]), (index) => {
      state[key] = values[index];
      showList(true);
    });
  };
  fill(byId("filters"),
    section.entries.length > 1 && select("Entry", section.entries.map(({ name }) => name), section.entries.indexOf(entry), (index) => {
      Object.assign(state, { entry: section.entries[index], outcome: "", scene: "" });
      showFilters();
    }),
    filter("outcome", "Outcome"), filter("scene", "Scene"), el("span", { class: "soft", id: "matching" }));
  showList(true);
}

function showList(afresh) {
  const { entry, outcome, scene } = state, total = Object.values(entry.outcomes).reduce((a, b) => a + b);
  const matching = entry.episodes.filter((each) => (!outcome || each.outcome === outcome) && (!scene || each.scene === scene));
  if (afresh) {
    state.listed = LISTED;
    choose(matching.find(({ id }) => id === state.episode?.id) ?? matching[0]);
  }
  const sampled = total > entry.episodes.length ? `, which are a random sample of ${count(total)}` : "";
  fill(byId("matching"), `${count(matching.length)} of ${count(entry.episodes.length)}${sampled}`);
  const pick = (episode) => ({ currentTarget }) => {
    byId("list").querySelector("[aria-pressed=true]")?.setAttribute("aria-pressed", "false");
    currentTarget.setAttribute("aria-pressed", "true");
    choose(episode);
  };
  fill(byId("list"),
    matching.slice(0, state.listed).map((episode) =>
      el("button", { "aria-pressed": String(episode === state.episode), onclick: pick(episode) }, dot(episode.outcome), episode.id)),
    matching.length > state.listed && el("button", { onclick: () => { state.listed += LISTED; showList(false); } }, "More…"));
}

// One episode

function choose(episode) {
  Object.assign(state, { episode, step: 0, phrase: episode?.phrases ? 0 : null });
  if (!episode) return fill(byId("episode"), el("p", { class: "soft" }, "No episode matches."));
  const scores = Object.entries(episode.scores).map((each) => each.join(" ")).join(" · ");
  fill(byId("episode"),
    el("h3", {}, dot(episode.outcome), `${episode.outcome} `, el("span", { class: "soft" }, `${episode.id} · scene ${episode.scene} · ${scores}`)),
    el("p", { class: "instruction", id: "words" }),
    el("div", { class: "row", style: "margin: 10px 0" },
      el("button", { "aria-label": "Previous step", onclick: () => showStep(state.step - 1) }, "←"),
      el("input", { type: "range", id: "slider", "aria-label": "Step", min: 0, max: lastStep(), oninput: (event) => showStep(+event.target.value) }),
      el("button", { "aria-label": "Next step", onclick: () => showStep(state.step + 1) }, "→"),
      el("span", { class: "soft", id: "place" })),
    el("div", { class: "columns" }, el("div", { id: "map" }), el("div", { id: "sight" })));
  showWords();
  showStep(0);
}

const lastStep = () => state.episode.route.length - 1;

function showWords() {
  const letters = [...state.episode.text], parts = [];
  let done = 0;
  for (const [index, [start, end]] of (state.episode.phrases ?? []).entries()) {
    const pick = () => { state.phrase = index; showWords(); showStep(state.step); };
    parts.push(letters.slice(done, start).join(""),
      el("button", { "aria-pressed": String(index === state.phrase), onclick: pick }, letters.slice(start, end).join("")));
    done = end;
  }
  fill(byId("words"), parts, letters.slice(done).join(""));
}

function showStep(number) {
  const { episode, section } = state;
  byId("slider").value = state.step = Math.max(0, Math.min(number, lastStep()));
  fill(byId("place"), `step ${state.step} of ${lastStep()}`);
  const scene = section.maps[episode.scene], step = episode.steps[state.step];
  const actions = section.actions.map((name, choice) => ({ name, choice })), ended = el("p", { class: "soft" }, "It ended here.");
  if (section.kind === "plain") {
    fill(byId("map"), step?.view && el("img", { src: step.view, class: "picture", alt: "The world", style: "width: 100%" }));
    return fill(byId("sight"), step ? actions.map((each) => choiceRow(step, each)) : ended);
  }
  const point = flying() ? ([north, east, down]) => [east, north, -down] : (node) => scene.nodes[node];
  const route = episode.route.map(point), reference = episode.reference.map(point);
  const heading = flying() ? episode.route[state.step][3] : step?.heading;
  fill(byId("map"), mapView(scene, route, reference, heading), heightView(route, reference),
    el("p", { class: "soft" }, "Orange is the route, and green the reference."));
  if (!step) return fill(byId("sight"), ended);
  const choices = flying() ? actions : neighbours(scene, episode.route[state.step], heading);
  fill(byId("sight"), flying() ? frameView(step) : panoramaView(scene, step, choices), attentionNote(), choices.map((each) => choiceRow(step, each)));
}

function mapView(scene, route, reference, heading) {
  const all = [...route, ...reference], [xs, ys] = [0, 1].map((axis) => range(all.map((each) => each[axis])));
  const scale = 250 / Math.max(xs[1] - xs[0], ys[1] - ys[0], flying() ? 100 : 8), here = route[state.step];
  const place = ([x, y]) => [200 + (x - (xs[0] + xs[1]) / 2) * scale, 150 - (y - (ys[0] + ys[1]) / 2) * scale];
  const [[x, y], [cx, cy]] = [here, reference.at(-1)].map(place), corner = place([-scene?.side / 2, scene?.side / 2]);
  const storey = (scene?.edges ?? []).map((edge) => edge.map((node) => scene.nodes[node]))
    .filter((ends) => ends.some((end) => Math.abs(end[2] - here[2]) < 1.5));
  return el("svg", { viewBox: "0 0 400 300", class: "picture", role: "img", "aria-label": "The route from above" },
    scene?.image && el("image", { href: scene.image, x: corner[0], y: corner[1], width: scene.side * scale, opacity: 0.55, class: "cells" }),
    el("path", { d: storey.map((ends) => `M${ends.map(place).join("L")}`).join(""), stroke: "var(--soft)", opacity: 0.35 }),
    el("circle", { cx, cy, r: scale * state.section.radius, fill: "var(--good)", opacity: 0.16 }),
    line(reference.map(place), "var(--good)", 7, { opacity: 0.55 }), el("circle", { cx, cy, r: 6, fill: "var(--good)" }),
    line(route.map(place), "var(--route)", 2, { "stroke-dasharray": "4 3" }),
    line(route.slice(0, state.step + 1).map(place), "var(--route)", 3.5),
    el("path", { d: heading == null ? "M-6-6h12v12h-12z" : "M0-11L8 9L0 4L-8 9z", fill: "var(--ink)", stroke: "var(--card)",
      transform: `translate(${x} ${y}) rotate(${((heading ?? 0) * 180) / Math.PI})` }));
}

function heightView(route, reference) {
  const [low, high] = range([...route, ...reference].map((each) => each[2])), steps = Math.max(route.length, reference.length, 2) - 1;
  const place = (each, step) => [56 + (334 * step) / steps, 54 - (44 * (each[2] - low)) / Math.max(high - low, 3)];
  const [cx, cy] = place(route[state.step], state.step);
  return el("svg", { viewBox: "0 0 400 64", role: "img", "aria-label": "Height by step" },
    el("text", { x: 0, y: 28 }, "height"), el("text", { x: 0, y: 42 }, `${route[state.step][2].toFixed(1)} m`),
    line(reference.map(place), "var(--good)", 5, { opacity: 0.55 }), line(route.map(place), "var(--route)", 2),
    el("circle", { cx, cy, r: 4, fill: "var(--ink)" }));
}

/** STOP, and each neighbour from left to right. `turn` and `rise` are in whole turns. */
function neighbours(scene, node, heading) {
  const near = scene.edges.filter((edge) => edge.includes(node)).map(([a, b]) => {
    const choice = a + b - node, [x, y, z] = scene.nodes[choice].map((value, axis) => value - scene.nodes[node][axis]);
    return { choice, turn: wrap((Math.atan2(x, y) - heading) / (2 * Math.PI)), rise: Math.atan2(z, Math.hypot(x, y)) / (2 * Math.PI) };
  }).sort((a, b) => a.turn - b.turn);
  const name = ({ turn }, index) => `${index + 1}: ${Math.abs(Math.round(360 * turn))}° ${turn < 0 ? "left" : "right"}`;
  return [{ choice: -1, name: "stop" }, ...near.map((each, index) => ({ ...each, name: name(each, index) }))];
}

/** The chosen phrase's heat over `cells` ([x, y, width, height] each), and its box in a picture of this size. */
function attentionMarks(cells, width, height) {
  const heat = state.episode.heat?.[state.step]?.[state.phrase], most = heat && Math.max(...heat);
  if (!most) return [];
  const box = state.episode.boxes?.[state.step][state.phrase];
  const rect = ([x, y, width, height], more) => el("rect", { x, y, width, height, ...more });
  return [
    cells.map((cell, index) => rect(cell, { class: "heat", fill: "#000", opacity: 0.72 * (1 - heat[index] / most) })),
    rect(cells[heat.indexOf(most)], { fill: "none", stroke: "#ffd23f", "stroke-width": width / 180 }),
    box && rect([(box[0] - box[2] / 2) * width, (box[1] - box[3] / 2) * height, box[2] * width, box[3] * height],
      { class: "box", fill: "none", stroke: "#29e0ff", "stroke-width": width / 180 }),
  ];
}

function attentionNote() {
  const { heat, boxes, reversed } = state.episode;
  if (!heat) return null;
  if (!heat[state.step]?.[state.phrase].some(Boolean)) return el("p", { class: "soft" }, "It is not reading that phrase at this step.");
  return el("p", { class: "soft" },
    reversed ? "Bright parts attend most to the chosen phrase." : "The chosen phrase attends most to the bright parts.",
    boxes ? " Blue is its predicted box." : " Without grounded pre-training, it predicts no box.");
}

function frameView(step) {
  if (!step.view) return el("p", { class: "soft" }, "Frames are kept for the first episodes in the list only.");
  const [rows, columns] = state.episode.grid ?? [0, 0], [width, height] = [200 / columns, 200 / rows];
  const cells = Array.from({ length: rows * columns }, (_, index) => [(index % columns) * width, Math.floor(index / columns) * height, width, height]);
  return el("svg", { viewBox: "0 0 400 200", class: "picture", role: "img", "aria-label": "Colour and depth" },
    el("image", { href: step.view, width: 400 }), el("svg", { width: 200, height: 200 }, attentionMarks(cells, 200, 200)));
}

/** All the way round, one unit to a degree, with the agent's heading in the middle. */
function panoramaView(scene, step, choices) {
  const image = scene.panoramas[state.episode.route[state.step]], facing = (step.heading * 180) / Math.PI;
  const cells = Array.from({ length: 36 }, (_, view) => [(view % 12) * 30 - 15, [105, 75, 30][Math.floor(view / 12)], 30, view >= 12 && view < 24 ? 30 : 45]);
  const turned = (draw) => [-360, 0, 360].map((shift) => el("g", { transform: `translate(${180 - facing + shift})` }, draw()));
  return el("svg", { viewBox: "0 30 360 120", class: "picture", role: "img", "aria-label": "The view" },
    image ? turned(() => el("image", { href: image, width: 360.5 })) : line([[0, 90], [360, 90]], "var(--line)", 1),
    turned(() => attentionMarks(cells, 360, 180)),
    choices.slice(1).map(({ choice, turn, rise }, index) => {
      const [cx, cy] = [180 + 360 * turn, 90 - Math.max(-50, Math.min(360 * rise, 50))];
      const stroke = choice === step.teacher ? "#2e9e68" : "#fff";
      return [el("circle", { cx, cy, r: 7.5, fill: choice === step.took ? "#d9541a" : "#444", stroke, "stroke-width": 2 }),
        el("text", { x: cx, y: cy + 3.5, "text-anchor": "middle", style: "fill: #fff; font-size: 10px" }, index + 1)];
    }));
}

function choiceRow(step, { choice, name }) {
  const chance = step.chances && Math.round(100 * (step.chances[choice] ?? 0));
  return el("div", { class: "choice" }, el("span", {}, name),
    el("div", {}, step.chances && el("div", { class: "bar", style: `width: ${chance}%` })), el("span", {}, step.chances && `${chance}%`),
    el("span", {}, choice === step.took && el("b", { style: "color: var(--route)" }, "taken "),
      choice === step.teacher && el("b", { style: "color: var(--good)" }, "teacher")));
}

addEventListener("keydown", ({ key, target }) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (move && state.episode && !target.matches("input, select")) showStep(state.step + move);
});
showSection(sections[0]);
