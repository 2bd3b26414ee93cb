// What the reader has chosen. The address holds it after its #, so that a reload or a link opens the same view.

const { sections } = JSON.parse(byId("data").textContent);
for (const entry of sections.flatMap(({ entries }) => entries)) {
  entry.byId = new Map(entry.episodes.map((episode) => [episode.id, episode]));
}

const FILTERS = ["outcome", "scene", "differ", "search"];
// `entry` is the source that is stepped through, and `beside` the one that it is compared with, if there are several.
const state = { section: null, entry: null, beside: null, id: null, step: 0, phrase: 0 };
const openEpisode = () => state.entry.byId.get(state.id);
/** The number of the decision made at this step, which differs from the step's once an agent has gone to a far node. */
const decision = ({ decision, passing } = openEpisode().steps[state.step] ?? {}) => passing ? -1 : decision ?? state.step;
const flying = () => state.section.kind === "flights";

/** Whatever the address leaves out, or names wrongly, is at its default. */
function readAddress(address) {
  const given = new URLSearchParams(address), whole = (name) => Math.max(0, parseInt(given.get(name)) || 0);
  const section = sections.find(({ title }) => title === given.get("tab")) ?? sections[0];
  const named = (name, entries) => entries.find((each) => each.name === given.get(name)) ?? entries[0] ?? null;
  const entry = named("source", section.entries), beside = named("beside", section.entries.filter((each) => each !== entry));
  Object.assign(state, { section, entry, beside, id: given.get("episode"), step: whole("step"), phrase: whole("phrase") });
  for (const name of FILTERS) state[name] = given.get(name) ?? "";
}

const writing = { lately: 0, timer: null };

/** Browsers refuse a page that changes its address many times a second, as a held key would. So a burst waits. */
function writeAddress() {
  const { section, entry, beside, id, step, phrase } = state;
  const parts = [["tab", section.title], ["source", beside && entry.name], ["beside", beside?.name], ["episode", id],
    ["step", step], ["phrase", phrase], ...FILTERS.map((name) => [name, state[name]])];
  const write = () => history.replaceState(null, "", `#${new URLSearchParams(parts.filter(([, value]) => value))}`);
  const waits = ++writing.lately > 30;
  if (!waits) write();
  clearTimeout(writing.timer);
  writing.timer = setTimeout(() => { writing.lately = 0; if (waits) write(); }, 400);
}
