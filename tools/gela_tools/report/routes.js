// An episode's routes against its reference, from above and by height. A point is [east, north, up] in metres.

function routeViews(scene, episode, heading, known) {
  const point = flying() ? ([north, east, down]) => [east, north, -down] : (node) => scene.nodes[node];
  const route = episode.route.map(point), reference = episode.reference.map(point);
  const other = state.beside?.byId.get(episode.id)?.route.map(point) ?? [];
  const key = (paint, name) => el("span", {}, stroke(paint), name);
  return [mapView(scene, route, other, reference, heading, known), heightView(route, other, reference),
    el("div", { class: "row legend soft" }, key("var(--route)", state.entry.name), other.length > 0 && key("var(--beside)", state.beside.name),
      key("var(--good)", "the reference, with a ring at its end"), known && knownLegend())];
}

/** Lines and marks that may coincide are nested, each wider than the one over it, so that all stay in sight. */
function mapView(scene, route, other, reference, heading, known) {
  const all = [...route, ...other, ...reference, ...(known?.extent ?? [])], [xs, ys] = [0, 1].map((axis) => range(all.map((each) => each[axis])));
  const least = flying() ? 100 : 8, here = route[state.step];
  const scale = Math.min(340 / Math.max(xs[1] - xs[0], least), 244 / Math.max(ys[1] - ys[0], least));
  const place = ([x, y]) => [200 + (x - (xs[0] + xs[1]) / 2) * scale, 150 - (y - (ys[0] + ys[1]) / 2) * scale];
  const ring = (point, r, more) => el("circle", { cx: place(point)[0], cy: place(point)[1], r, fill: "none", ...more });
  const [x, y] = place(here), corner = place([-scene?.width / 2, scene?.height / 2]), round = { "stroke-linecap": "round" };
  const storey = (scene?.edges ?? []).map((edge) => edge.map((node) => scene.nodes[node]))
    .filter((ends) => ends.some((end) => Math.abs(end[2] - here[2]) < 1.5));
  return el("svg", { viewBox: "0 0 400 300", class: "picture", role: "img", "aria-label": "The route from above" },
    scene?.image && el("image", { href: scene.image, x: corner[0], y: corner[1], width: scene.width * scale, opacity: 0.55, class: "cells" }),
    scene?.credit && el("text", { x: 396, y: 296, "text-anchor": "end", "font-size": 9, fill: "currentColor" }, scene.credit),
    el("path", { d: storey.map((ends) => `M${ends.map(place).join("L")}`).join(""), stroke: "var(--soft)", opacity: 0.35 }),
    ring(reference.at(-1), scale * state.section.radius, { fill: "var(--good)", opacity: 0.16 }),
    line(reference.map(place), "var(--good)", other.length ? 15 : 10, { opacity: 0.4, ...round }),
    ring(reference.at(-1), 18, { stroke: "var(--good)", "stroke-width": 3 }),
    other.length > 0 && [line(other.map(place), "var(--beside)", 8, { class: "route", opacity: 0.75, ...round }),
      ring(other.at(-1), 13, { stroke: "var(--beside)", "stroke-width": 3 }), line(route.map(place), "var(--card)", 4)],
    line(route.map(place), "var(--route)", 2.5, { class: "route", "stroke-dasharray": "5 3" }),
    line(route.slice(0, state.step + 1).map(place), "var(--route)", 4),
    known && knownMarks(scene, known, place),
    ring(route.at(-1), 5, { fill: "var(--route)", stroke: "var(--card)" }),
    el("path", { d: "M0-11L8 9L0 4L-8 9z", fill: "var(--ink)", stroke: "var(--card)", transform: `translate(${x} ${y}) rotate(${(heading * 180) / Math.PI})` }));
}

function heightView(route, other, reference) {
  const [low, high] = range([...route, ...other, ...reference].map((each) => each[2]));
  const steps = Math.max(route.length, other.length, reference.length, 2) - 1;
  const place = (each, step) => [56 + (334 * step) / steps, 54 - (44 * (each[2] - low)) / Math.max(high - low, 3)];
  const [cx, cy] = place(route[state.step], state.step);
  return el("svg", { viewBox: "0 0 400 64", role: "img", "aria-label": "Height by step" },
    el("text", { x: 0, y: 28 }, "height"), el("text", { x: 0, y: 42 }, `${route[state.step][2].toFixed(1)} m`),
    line(reference.map(place), "var(--good)", other.length ? 10 : 6, { opacity: 0.4 }), line(other.map(place), "var(--beside)", 5, { opacity: 0.75 }),
    line(route.map(place), "var(--route)", 2), el("circle", { cx, cy, r: 4, fill: "var(--ink)" }));
}
