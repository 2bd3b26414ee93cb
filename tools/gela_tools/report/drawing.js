// Small things that every part of the page draws with.

const COLOURS = {
  success: "#2e9e68", collision: "#c9372c", "passed the goal": "#e8a317", "out of steps": "#8a5cc7",
  "stopped early": "#3b82d6", "wrong direction": "#d9649b", other: "#8b929b", "wrong object": "#1aa3a3",
  "ended early, cause unknown": "#7fb2d9", "not flown": "#7a5238",
  pretrain: "#8a5cc7", imitation: "#3b82d6", dagger: "#e8791a", rl: "#2e9e68",
};

/** A stage or a cause of a user's own gets a colour from its name. */
const colour = (name) => Object.hasOwn(COLOURS, name) ? COLOURS[name] :
  `hsl(${[...name].reduce((hue, letter) => (31 * hue + letter.codePointAt(0)) % 360, 0)} 55% 50%)`;
const dot = (name) => el("span", { class: "dot", style: `background: ${colour(name)}` });
const stroke = (paint) => el("span", { class: "stroke", style: `background: ${paint}` });
const soft = (...words) => el("p", { class: "soft" }, words);
const notice = (...words) => el("p", { class: "notice" }, words);
const terms = (pairs) => el("dl", {}, pairs.map(([term, meaning]) => [el("dt", {}, term), el("dd", {}, meaning)]));
const count = (number) => number.toLocaleString("en");
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const range = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
const line = (points, stroke, width, more) =>
  el("polyline", { points: points.join(" "), fill: "none", stroke, "stroke-width": width, "stroke-linejoin": "round", ...more });
