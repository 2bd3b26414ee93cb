// The list of episodes, and the controls that choose its sources and filter it.

const PAGE = 200;  // rows are made so many at a time, as the list is scrolled
const byName = new Intl.Collator("en", { numeric: true }).compare;
const controls = {};
let matching = [];

const picturedMark = () => el("svg", { class: "pictured", viewBox: "0 0 14 11", role: "img", "aria-label": "pictured" },
  el("rect", { x: 0.5, y: 0.5, width: 13, height: 10, rx: 1.5, fill: "none", stroke: "var(--soft)" }),
  el("path", { d: "M2 9l3-5 2.5 3.5L9.5 5.5 12 9z", fill: "var(--soft)" }));

/** They are made once for a tab and then only refilled, so that each keeps the focus while it is used. */
function makeControls() {
  const labelled = (name, words, control) => el("label", {}, el("span", {}, words), (controls[name] = control));
  const select = (name, words, choose = (value) => filter(name, value)) =>
    labelled(name, words, el("select", { "aria-label": words, onchange: ({ target }) => choose(target.value) }));
  const entry = (name) => state.section.entries.find((each) => each.name === name);
  fill(byId("filters"),
    state.beside && [
      select("entry", "Source", (name) => switchTo(entry(name))),
      select("beside", "Compared with", (name) => compareWith(entry(name))),
      select("differ", "Difference")],
    select("outcome", "Outcome"), select("scene", "Scene"),
    labelled("search", "Episode id", el("input", { type: "search", value: state.search, oninput: ({ target }) => filter("search", target.value) })));
}

function fillControls() {
  const { section, entry, beside } = state, all = section.entries.flatMap(({ episodes }) => episodes);
  const offer = (name, pairs, chosen) =>
    fill(controls[name], pairs.map(([value, words = value]) => el("option", { value, selected: value === chosen }, words)));
  const offerFilter = (name, pairs) => {
    if (!pairs.some(([value]) => value === state[name])) state[name] = "";
    offer(name, pairs, state[name]);
  };
  for (const name of ["outcome", "scene"]) {
    offerFilter(name, [["", "any"], ...[...new Set(all.map((each) => each[name]))].sort(byName).map((value) => [value])]);
  }
  if (!beside) return (state.differ = "");
  offer("entry", section.entries.map(({ name }) => [name]), entry.name);
  offer("beside", section.entries.filter((each) => each !== entry).map(({ name }) => [name]), beside.name);
  offerFilter("differ", [["", "ignore"], ["outcomes", "outcomes differ"], ["routes", "routes differ"],
    ...section.entries.filter((each) => each === entry || each === beside).map((each) => [only(each), `only ${each.name} succeeded`])]);
}

const only = (entry) => `only ${entry.name}`;

function filter(name, value) {
  state[name] = value;
  showList();
  const exact = name === "search" && matching.find(({ id }) => id === value.trim());
  choose((exact || matching.find(({ id }) => id === state.id) || matching[0])?.id ?? null);
}

/** The open episode, its step and the filters all stay. So does a source that a filter names. */
function switchTo(entry) {
  if (entry === state.beside || state.differ === only(state.entry)) state.beside = state.entry;
  state.entry = entry;
  showBrowser();
}

function compareWith(entry) {
  if (state.differ === only(state.beside)) state.differ = only(entry);
  state.beside = entry;
  showBrowser();
}

function showBrowser() {
  fillControls();
  showList();
  choose(state.id ?? matching[0]?.id ?? null);
}

function differs(episode) {
  const { differ, entry, beside } = state, other = beside.byId.get(episode.id);
  if (!other) return false;
  const apart = String(episode.route) !== String(other.route), both = [episode, other];
  if (differ === "routes") return apart;
  // One failed route may get two causes just because a file does not say how it ended.
  const untold = !apart && both.some(({ ending }) => ending === "unknown") && both.every(({ outcome }) => outcome !== "success");
  if (differ === "outcomes") return episode.outcome !== other.outcome && !untold;
  const [winner, loser] = differ === only(entry) ? [episode, other] : [other, episode];
  return winner.outcome === "success" && loser.outcome !== "success";
}

function showList() {
  const { entry, beside, outcome, scene, differ } = state, search = state.search.trim().toLowerCase();
  matching = entry.episodes.filter((each) => (!outcome || each.outcome === outcome) && (!scene || each.scene === scene) &&
    each.id.toLowerCase().includes(search) && (!differ || differs(each)));
  // Named and pictured episodes come first, in the order in which they were picked.
  const leads = (each) => Boolean(each.named || each.pictured);
  matching.sort((a, b) => (leads(a) || leads(b) ? leads(b) - leads(a) : byName(a.id, b.id)));
  byId("browser").classList.toggle("long", entry.episodes.some(({ id }) => id.length > 12));
  const pictured = entry.episodes.filter((each) => each.pictured).length;
  fill(byId("matching"), `${count(matching.length)} of ${count(entry.episodes.length)}`);
  fill(byId("sampling"), entry.seeds > 1 ? "listed episodes of its first seed. " : "listed episodes. ",
    entry.total > entry.episodes.length && `They are a sample of ${count(entry.total)}, spread evenly over the outcomes. `,
    pictured > 0 && [picturedMark(), ` marks the ${count(pictured)} with pictures or attention. `],
    state.section.room && `${state.section.room} `,
    beside && `The second dot is the outcome of ${beside.name}. `, "↑ ↓ in the list choose an episode, and ← → a step.");
  fill(byId("list")).scrollTop = 0;
  listThrough(0);
}

/** Make the rows as far as this one, and a page beyond. */
function listThrough(index) {
  const list = byId("list"), outcomeDot = (entry, id) => {
    const episode = entry.byId.get(id), mark = episode ? dot(episode.outcome) : el("span", { class: "dot absent" });
    mark.title = `${entry.name}: ${episode?.outcome ?? "missing"}`;
    return mark;
  };
  for (const { id, pictured } of matching.slice(list.children.length, index + PAGE)) {
    list.append(el("button", { role: "option", "aria-selected": "false", tabindex: -1, onclick: () => choose(id) },
      outcomeDot(state.entry, id), state.beside && outcomeDot(state.beside, id), id, pictured && picturedMark()));
  }
}

/** Open an episode. Its row becomes the list's only stop for the Tab key, and is returned. */
function choose(id) {
  if (id !== state.id) Object.assign(state, { id, step: 0, phrase: 0 });
  const list = byId("list"), index = matching.findIndex((each) => each.id === id);
  listThrough(index);
  const row = list.children[Math.max(index, 0)], before = list.querySelector("[tabindex='0']");
  before?.setAttribute("aria-selected", "false");
  before?.setAttribute("tabindex", -1);
  row?.setAttribute("aria-selected", String(index >= 0));
  row?.setAttribute("tabindex", 0);
  // `scrollIntoView` would move the page too.
  if (row) list.scrollTop = clamp(list.scrollTop, row.offsetTop + row.offsetHeight - list.clientHeight, row.offsetTop);
  showEpisode(index >= 0);
  return row;
}

byId("list").addEventListener("scroll", ({ target: list }) => {
  if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) listThrough(list.children.length);
});
byId("list").addEventListener("keydown", (event) => {
  const move = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[event.key];
  if (!move || !matching.length) return;
  event.preventDefault();
  const index = clamp(matching.findIndex(({ id }) => id === state.id) + move, 0, matching.length - 1);
  const row = choose(matching[index].id);
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest" });
});
