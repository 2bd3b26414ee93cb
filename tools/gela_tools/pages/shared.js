const SVG_TAGS = new Set(["svg", "g", "path", "polyline", "circle", "rect", "line", "text", "image"]);

/** An element. Its children are elements or plain text, never markup; `on…` attributes are listeners. */
function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const byId = (id) => document.getElementById(id);

const SLOW_MS = 500;
let slowRequests = 0;

/** Ask the local server. A slow answer shows the page's waiting sign. With no answer it says so, and the result is null. */
async function ask(route, question = {}) {
  let slow = false;
  const count = (change) => { byId("waiting").hidden = !(slowRequests += change); };
  const timer = setTimeout(() => { slow = true; count(1); }, SLOW_MS);
  try {
    const headers = { "Content-Type": "application/json" };
    const answer = await (await fetch(route, { method: "POST", headers, body: JSON.stringify(question) })).json();
    fill(byId("trouble"), answer.error);
    return answer.error ? null : answer;
  } catch {
    fill(byId("trouble"), "The server has stopped. What was finished is saved; start it again to go on.");
    return null;
  } finally {
    clearTimeout(timer);
    if (slow) count(-1);
  }
}
