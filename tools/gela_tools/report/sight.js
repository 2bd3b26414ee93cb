// What the agent sees at a step, and where the chosen phrase attends in it.

const NEARLY_FLAT = 1.5;  // attention whose peak is under so many times an even share
const MARKER = 7;  // the radius of a neighbour's, in degrees
const CAMERA_M = 1.5;  // about how far the floor is below a viewpoint
const wrap = (turns) => turns - Math.round(turns);

/** Why a step has no picture, and how to get one. */
function noView(episode) {
  if (state.entry.no_pictures) return notice(state.entry.no_pictures);
  if (episode.pictured) return soft("No picture is kept of this state.");
  return notice("This episode's pictures were left out to keep the file small. Make the report again with ",
    showFlag(episode.id), ", or with a larger ", el("code", {}, "--pictured"), ".");
}

/** The chosen phrase's heat over `cells` ([x, y, width, height] each), and its box in a picture of this size. */
function attentionMarks({ heat, peaks, boxes }, cells, width, height) {
  const peak = peaks?.[decision()]?.[state.phrase];
  if (!peak) return [];
  const box = boxes?.[decision()][state.phrase], [index, share] = peak;
  const rect = ([x, y, width, height], more) => el("rect", { x, y, width, height, ...more });
  const outline = (at, more) => [rect(at, { fill: "none", stroke: "#000", opacity: 0.5, "stroke-width": width / 110 }),
    rect(at, { fill: "none", "stroke-width": width / 200, ...more })];
  return [
    cells.map((cell, each) => rect(cell, { class: "heat", fill: "#000", opacity: 0.72 * (1 - heat[decision()][state.phrase][each] / 100) })),
    outline(cells[index], { class: "peak", stroke: "#ffd23f", "stroke-dasharray": share * cells.length < NEARLY_FLAT ? "4 3" : null }),
    box && outline([(box[0] - box[2] / 2) * width, (box[1] - box[3] / 2) * height, box[2] * width, box[3] * height], { class: "box", stroke: "#29e0ff" }),
  ];
}

function attentionNote({ heat, peaks, boxes, reversed, assumed }) {
  if (!peaks?.[decision()]) return null;
  const peak = peaks[decision()][state.phrase];
  if (!peak) return soft("It is not reading that phrase at this step.");
  const cells = heat[decision()][state.phrase].length, percent = (share) => `${(100 * share).toFixed(1)}%`;
  return el("p", { class: "soft", id: "attention" },
    peak[1] * cells < NEARLY_FLAT && el("b", {}, "Attention is nearly flat here, so its peak means little. "),
    reversed ? "Bright parts attend most to the chosen phrase. " : "The chosen phrase attends most to the bright parts. ",
    `The yellow outline is the peak, with ${percent(peak[1])}; an even spread would give ${percent(1 / cells)}. `,
    boxes ? "Blue is the phrase's predicted box." : "Without grounded pre-training, it predicts no box.",
    boxes && assumed && " This checkpoint is in no run, so the box is placed as if it was trained by GELA's released code.");
}

function frameView(episode, step) {
  if (!step.view) return noView(episode);
  const [rows, columns] = episode.grid ?? [0, 0], [width, height] = [200 / columns, 200 / rows];
  const cells = Array.from({ length: rows * columns }, (_, index) => [(index % columns) * width, Math.floor(index / columns) * height, width, height]);
  return el("svg", { viewBox: "0 0 400 200", class: "picture", role: "img", "aria-label": "Colour and depth" },
    el("image", { href: step.view, width: 400 }), el("svg", { width: 200, height: 200 }, attentionMarks(episode, cells, 200, 200)));
}

/** The way that the last move went, in radians. */
function arrivalHeading(scene, route) {
  const [from, to] = [route[Math.max(state.step - 1, 0)], route[state.step]].map((node) => scene.nodes[node]);
  return Math.atan2(to[0] - from[0], to[1] - from[1]);
}

/** STOP, and each neighbour from left to right. `turn` and `rise` are in whole turns, and lead to the floor under the
 * neighbour, where a marker leaves the landmarks on the horizon in sight. */
function neighbours(scene, node, heading) {
  const near = scene.edges.filter((edge) => edge.includes(node)).map(([a, b]) => {
    const choice = a + b - node, [x, y, z] = scene.nodes[choice].map((value, axis) => value - scene.nodes[node][axis]);
    return { choice, turn: wrap((Math.atan2(x, y) - heading) / (2 * Math.PI)), rise: Math.atan2(z - CAMERA_M, Math.hypot(x, y)) / (2 * Math.PI) };
  }).sort((a, b) => a.turn - b.turn);
  const name = ({ turn }, index) => {
    const degrees = Math.abs(Math.round(360 * turn));
    return `${index + 1}: ${degrees === 0 ? "ahead" : degrees === 180 ? "behind" : `${degrees}° ${turn < 0 ? "left" : "right"}`}`;
  };
  return [{ choice: -1, name: "stop" }, ...near.map((each, index) => ({ ...each, name: name(each, index) }))];
}

/** For each point of a panorama, the nearest place for its marker that is inside the picture and clear of the others. */
function apart(points) {
  const gap = 2 * MARKER + 3, placed = [], shifts = [0, 1, -1, 2, -2, 3, -3];
  const moves = shifts.flatMap((across) => shifts.map((down) => [across * gap, down * gap]))
    .sort((a, b) => Math.hypot(2 * a[0], a[1]) - Math.hypot(2 * b[0], b[1]));  // its heading matters more than its height
  for (const [x, y] of points) {
    const places = moves.map(([across, down]) => [clamp(x + across, gap / 2, 360 - gap / 2), clamp(y + down, 30 + gap / 2, 150 - gap / 2)]);
    placed.push(places.find(([x, y]) => placed.every((other) => Math.hypot(x - other[0], y - other[1]) > gap - 0.5)) ?? places[0]);
  }
  return placed;
}

/** All the way round, one unit to a degree, with the agent's heading in the middle. */
function panoramaView(scene, episode, step, choices) {
  const image = scene.panoramas[episode.route[state.step]], facing = (((step.heading * 180) / Math.PI) + 360) % 360;
  const cells = Array.from({ length: 36 }, (_, view) => [(view % 12) * 30 - 15, [105, 75, 30][Math.floor(view / 12)], 30, view >= 12 && view < 24 ? 30 : 45]);
  const turned = (draw) => [-360, 0, 360].map((shift) => el("g", { transform: `translate(${180 - facing + shift})` }, draw()));
  const points = choices.slice(1).map(({ turn, rise }) => [180 + 360 * turn, 90 - clamp(360 * rise, -50, 50)]), places = apart(points);
  return [el("svg", { viewBox: "0 30 360 120", class: "picture", role: "img", "aria-label": "The view" },
    image ? turned(() => el("image", { href: image, width: 360.5 })) : line([[0, 90], [360, 90]], "var(--line)", 1),
    turned(() => attentionMarks(episode, cells, 360, 180)),
    places.map((place, index) => line([points[index], place], "#444", 1)),
    places.map(([cx, cy], index) => {
      const { choice } = choices[index + 1], stroke = choice === step.teacher ? "#2ec27e" : "#fff";
      return [el("circle", { cx, cy, r: MARKER, fill: choice === step.took ? "#d9541a" : "#444", stroke, "stroke-width": 2 }),
        el("text", { x: cx, y: cy + 3.2, "text-anchor": "middle", style: "fill: #fff; font-size: 9px" }, index + 1)];
    })), !image && noView(episode)];
}
