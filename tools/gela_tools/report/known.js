// The map that an agent has made so far, if it moves on one: the nodes that it has visited, and their neighbours.

/** `near` are the choices next to the agent. `far` are the others that it took, was taught or gave a chance. */
function knownMap(scene, { steps, route }, near) {
  if (!("decision" in (steps[0] ?? {}))) return null;
  const visitedBy = (last) => new Set(route.filter((_, index) => index <= last && !steps[index]?.passing));
  const edgesOf = (nodes) => scene.edges.filter((edge) => edge.some((node) => nodes.has(node)));
  const visited = visitedBy(state.step), edges = edgesOf(visited), { chances = {}, took, teacher } = steps[state.step] ?? {};
  const nodes = [...new Set(edges.flat())], here = scene.nodes[route[state.step]];
  const far = nodes.filter((node) => (node in chances || node === took || node === teacher) && !near.some(({ choice }) => choice === node))
    .map((choice, index) => {
      const metres = Math.hypot(...scene.nodes[choice].map((value, axis) => value - here[axis]));
      return { choice, mark: near.length + index, name: `${near.length + index}: ${visited.has(choice) ? "back" : "far"}, ${metres.toFixed(0)} m` };
    });
  const marks = new Map([...near.slice(1).map(({ choice }, index) => [choice, index + 1]), ...far.map(({ choice, mark }) => [choice, mark])]);
  return { visited, edges, nodes, far, chances, marks, extent: edgesOf(visitedBy(Infinity)).flat().map((node) => scene.nodes[node]) };
}

function knownMarks(scene, { visited, edges, nodes, chances, marks }, place) {
  const at = (node) => place(scene.nodes[node]);
  return [el("path", { d: edges.map((edge) => `M${edge.map(at).join("L")}`).join(""), stroke: "var(--accent)", opacity: 0.55 }),
    nodes.map((node) => {
      const [cx, cy] = at(node), r = 3.5 + 8 * Math.sqrt(chances[node] ?? 0), been = visited.has(node);
      return [el("circle", { class: been ? "visited" : "frontier", cx, cy, r, fill: been ? "var(--accent)" : "var(--card)", stroke: "var(--accent)", "stroke-width": 1.5 }),
        marks.has(node) && el("text", { x: cx + r + 2, y: cy - r, style: "fill: var(--ink)" }, marks.get(node))];
    })];
}

const knownLegend = () => [el("span", {}, el("span", { class: "dot", style: "background: var(--accent)" }), "visited"),
  el("span", {}, el("span", { class: "dot absent", style: "border-color: var(--accent)" }), "seen, and larger if likelier")];
