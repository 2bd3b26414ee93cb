// The open episode: how each source did in it, its instruction, and the step that is shown.

const ENDINGS = {
  out_of_steps: "It reached the step limit here.",
  collided: "It collided here.",
  fault: "The simulator failed here, so the episode could not be flown.",
  unknown: "The route ends here. Its file does not say whether it stopped or ran out of steps.",
  cut: "The route goes on, but the report shows no more of it.",
};

/** What to add to the command to get this episode, quoted for a shell if need be. */
const showFlag = (id) => el("code", {}, `--show ${/^[\w.:@/+-]+$/.test(id) ? id : `'${id.replaceAll("'", "'\\''")}'`}`);

function showEpisode(listed) {
  const { entry, beside, id } = state, episode = openEpisode();
  byId("attempt").hidden = !episode;
  if (!episode) {
    fill(byId("heading"), id == null ? noMatch() : [el("h3", {}, id), missing(), beside?.byId.has(id) && attemptRow(beside)]);
    return writeAddress();
  }
  fill(byId("heading"), el("h3", {}, id, el("span", { class: "soft" }, ` · scene ${episode.scene}`)),
    attemptRow(entry), beside && attemptRow(beside), !listed && soft("With this source, the filters leave this episode out of the list."));
  state.phrase = clamp(state.phrase, 0, (episode.phrases?.length ?? 1) - 1);
  byId("slider").max = episode.route.length - 1;
  showWords(episode);
  showStep(state.step);
}

function noMatch() {
  const { entry, search } = state, wanted = search.trim();
  return soft("No listed episode matches.", wanted && entry.total > entry.episodes.length && !entry.byId.has(wanted) &&
    [" To list one that the sample left out, make the report again with ", showFlag(wanted), "."]);
}

/** Every source lists the same episodes, as far as it has them. */
function missing() {
  const { section, entry, id } = state;
  if (entry.total === entry.episodes.length || section.entries.some((each) => each.byId.has(id))) {
    return notice(`Episode ${id} is missing from ${entry.name}.`);
  }
  return notice(`This report does not list ${id}. If a source has it, make the report again with `, showFlag(id), ".");
}

function attemptRow(entry) {
  const episode = entry.byId.get(state.id);
  return el("div", { class: "row attempt" },
    state.beside && el("span", {}, stroke(entry === state.entry ? "var(--route)" : "var(--beside)"), entry.name),
    episode ? [el("b", {}, dot(episode.outcome), episode.outcome),
      Object.entries(episode.scores).map((each) => el("span", { class: "score" }, each.join(" ")))]
      : el("span", { class: "soft" }, "This episode is missing from it."));
}

function showWords({ text, phrases = [] }) {
  const letters = [...text], parts = [];
  let done = 0;
  for (const [index, [start, end]] of phrases.entries()) {
    const pick = () => { state.phrase = index; showStep(state.step); };
    parts.push(letters.slice(done, start).join(""), el("button", { onclick: pick }, letters.slice(start, end).join("")));
    done = end;
  }
  fill(byId("words"), parts, letters.slice(done).join(""));
}

function showStep(number) {
  const { section } = state, episode = openEpisode(), last = episode.route.length - 1;
  byId("slider").value = state.step = clamp(number, 0, last);
  fill(byId("place"), `step ${state.step} of ${last}`);
  [...byId("words").children].forEach((phrase, index) => phrase.setAttribute("aria-pressed", String(index === state.phrase)));
  writeAddress();

  // A route that did not end by its own STOP has a last state in which nothing was chosen.
  const decided = episode.steps[state.step], step = decided ?? ((state.step === last && episode.end) || {});
  const ending = step.passing ? notice("It is on its way to a node that it chose earlier, and decides nothing here.") :
    !decided && notice((state.step === last && ENDINGS[episode.ending]) || "The replay ended before this step.");
  const scene = section.maps[episode.scene];
  let choices = section.actions.map((name, choice) => ({ name, choice })), sight;
  if (section.kind === "plain") {
    fill(byId("map"), step.view ? el("img", { src: step.view, class: "picture", alt: "The world", style: "width: 100%" }) : noView(episode));
  } else if (flying()) {
    fill(byId("map"), routeViews(scene, episode, episode.route[state.step][3]));
    sight = frameView(episode, step);
  } else {
    const heading = step.heading ?? arrivalHeading(scene, episode.route);
    choices = neighbours(scene, episode.route[state.step], heading);
    const known = knownMap(scene, episode, choices);
    fill(byId("map"), routeViews(scene, episode, heading, known));
    sight = panoramaView(scene, episode, { ...step, heading }, choices);
    choices = [...choices, ...(known?.far ?? [])];
  }
  fill(byId("sight"), sight, decided && attentionNote(episode), ending, "teacher" in step && choices.map((each) => choiceRow(step, each)));
  fill(byId("chat"), chatView(episode, step));
}

function choiceRow({ chances, took, teacher }, { choice, name }) {
  const chance = chances && Math.round(100 * (chances[choice] ?? 0));
  return el("div", { class: chances ? "choice" : "choice plain" }, el("span", {}, name),
    chances && [el("div", { class: "track" }, el("div", { class: "bar", style: `width: ${chance}%` })), el("span", { class: "chance" }, `${chance}%`)],
    el("span", {}, choice === took && el("b", { style: "color: var(--route)" }, "taken "),
      choice === teacher && el("b", { style: "color: var(--good)" }, "teacher")));
}

byId("back").addEventListener("click", () => showStep(state.step - 1));
byId("on").addEventListener("click", () => showStep(state.step + 1));
byId("slider").addEventListener("input", ({ target }) => showStep(+target.value));
addEventListener("keydown", ({ key, target, altKey, metaKey }) => {
  const move = !altKey && !metaKey && { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (move && openEpisode() && !target.matches("input, select, .wide")) showStep(state.step + move);
});
