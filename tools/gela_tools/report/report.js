// The tabs, and the page's start.

function showAddress(address) {
  readAddress(address);
  [...byId("tabs").children].forEach((tab, index) => tab.setAttribute("aria-pressed", String(sections[index] === state.section)));
  showFigures(state.section);
  makeControls();
  showBrowser();
}

function followLink() {
  showAddress(location.hash.slice(1));
  // Every address names an episode once it is written, so only one that the reader chose is scrolled to.
  if (state.id !== matching[0]?.id || state.step || FILTERS.some((name) => state[name])) byId("episodes").scrollIntoView();
}

fill(byId("tabs"), sections.map(({ title }) => el("button", { onclick: () => showAddress({ tab: title }) }, title)));
addEventListener("hashchange", followLink);
followLink();
