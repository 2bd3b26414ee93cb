// The figures about a whole split: scores, differences, curves and outcomes. Their numbers come already rounded.

function showFigures(section) {
  showScores(section);
  showDifferences(section.scores);
  const trained = section.entries.filter((entry) => entry.charts.length);
  fill(byId("curves"), el("h2", {}, "Learning"), trained.map(({ name, seeds, charts }) =>
    [soft(name, seeds > 1 && ", its first seed"), el("div", { class: "columns" }, charts.map(chart))])).hidden = !trained.length;
  showOutcomes(section);
}

function table(label, metrics, last, rows) {
  const headings = metrics.map(({ heading, meaning }) => el("th", { scope: "col", title: meaning || null }, heading));
  return el("div", { class: "wide", role: "group", "aria-label": label },
    el("table", {}, el("tr", {}, el("th"), headings, last && el("th", { scope: "col" }, last)), rows));
}

const cell = ({ value, interval, p, clear }) =>
  el("td", { class: clear ? "clear" : null }, value, interval && el("small", {}, interval), p && el("small", {}, p));

function showScores({ scores: { metrics, rows }, source, notices, models, baselines }) {
  const drawn = rows.map(({ name, kind, seeds, episodes, cells }) => el("tr", { class: kind },
    el("th", { scope: "row" }, name, seeds > 1 && el("small", {}, `${seeds} seeds`)), cells.map(cell), el("td", {}, episodes && count(episodes))));
  const explained = metrics.filter(({ meaning }) => meaning).map(({ heading, meaning }) => [heading, meaning]);
  fill(byId("scores"), el("h2", {}, "Scores"), notices.map((each) => notice(each)), table("Scores", metrics, "Episodes", drawn),
    models.map((each) => el("p", { class: "model" }, each)),
    soft(`${source} Distances are in metres and rates in percent. Under each mean is its 95% interval over paths`,
      rows.some((row) => row.seeds > 1) ? ", and over seeds where there are several. " : ", which says nothing of other seeds. ",
      "There is none where all paths score the same. ", baselines,
      rows.some((row) => row.kind === "published") && " Published rows use image features and the whole split."),
    explained.length > 0 &&
      el("details", { open: innerWidth > 720 }, el("summary", {}, "What the metrics mean"), terms(explained)));
}

function showDifferences({ metrics, differences }) {
  const rows = differences.map(({ name, cells }) => el("tr", { class: "difference" }, el("th", { scope: "row" }, name), cells.map(cell)));
  fill(byId("differences"), el("h2", {}, "Differences"), table("Differences", metrics, null, rows),
    soft("Each source minus the first, paired by episode, with the 95% interval and p of ", el("code", {}, "gela compare"),
      ". A difference is bold if its interval leaves out zero. No allowance is made for testing many at once."),
  ).hidden = !rows.length;
}

/** Round values from `low` or below to `high` or above, at even gaps. */
function ticks(low, high) {
  const rough = (high - low || 1) / 4, power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 2.5, 5, 10].find((each) => each * power >= rough), first = Math.floor(low / gap);
  return Array.from({ length: Math.max(Math.ceil(high / gap) - first, 1) + 1 }, (_, index) => +((first + index) * gap).toPrecision(6));
}

function chart({ title, about, lines }) {
  const all = Object.values(lines).flat().filter(([, value]) => value != null), last = Math.max(1, ...all.map(([step]) => step));
  const marks = ticks(...range([0, ...all.map(([, value]) => value)])), [low, high] = [marks[0], marks.at(-1)];
  const place = ([step, value]) => [40 + (290 * step) / last, 130 - (120 * (value - low)) / (high - low)];
  return el("div", {}, el("h3", {}, title, about && el("span", { class: "soft", style: "font-weight: 400" }, ` ${about}`)),
    el("svg", { viewBox: "0 0 340 150", role: "img", "aria-label": title, style: "max-width: 460px" },
      marks.map((mark) => [
        line([place([0, mark]), place([last, mark])], "var(--line)", 1),
        el("text", { x: 34, y: place([0, mark])[1] + 4, "text-anchor": "end" }, String(mark))]),
      el("text", { x: 330, y: 145, "text-anchor": "end" }, `${count(Math.round(last))} updates`),
      Object.entries(lines).map(([stage, points]) => {
        const places = points.filter(([, value]) => value != null).map(place);
        return [line(places, colour(stage), 2),
          places.length < 20 && places.map(([cx, cy]) => el("circle", { cx, cy, r: 3.5, fill: colour(stage), stroke: "var(--card)" }))];
      })),
    el("div", { class: "row legend" }, Object.keys(lines).map((stage) => el("span", {}, dot(stage), stage))));
}

function showOutcomes({ entries, rules }) {
  const bars = entries.map(({ name, seeds, outcomes }) => {
    const found = Object.entries(outcomes).filter(([, number]) => number);
    return [el("h3", {}, name, seeds > 1 && `, its ${seeds} seeds together`),
      el("div", { class: "stack" }, found.map(([cause, number]) => el("div", { style: `flex: ${number}; background: ${colour(cause)}` }))),
      el("div", { class: "row legend" }, found.map(([cause, number]) => el("span", {}, dot(cause), `${cause} ${count(number)}`)))];
  });
  fill(byId("outcomes"), el("h2", {}, "Outcomes"), bars, soft("A failure has the first cause that fits."), terms(Object.entries(rules)));
}
