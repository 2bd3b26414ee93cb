// What a language model was asked at a step, and what it answered.

function chatView(episode, { turn }) {
  if (episode.chat === false) {
    return notice("This episode's prompts were left out to keep the file small. Make the report again with ", showFlag(episode.id), ".");
  }
  const part = (title, text, kind) => [el("h4", {}, title), el("pre", { class: kind, tabindex: 0 }, text)];
  const counted = (tokens) => (tokens ? ` · ${tokens.toLocaleString("en")} tokens` : "");
  return turn && [
    turn.exchanges.map(({ prompt, answer, prompt_tokens, answer_tokens }, tries) => [
      part((tries ? "Asked again" : turn.frame ? "Prompt, with the frame" : "Prompt") + counted(prompt_tokens), prompt, "prompt"),
      part(`Answer${counted(answer_tokens)}`, answer, "answer")]),
    !turn.legal && notice("No answer named a legal action, so the agent was stopped here."),
  ];
}
