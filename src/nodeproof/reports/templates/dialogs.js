// What the dialog shows: a node, a ticket or a figure. Each gives nothing for a name that the run does not have.
const heading = (...children) => html("h2", { id: "np-title" }, children);

const faultBlock = ({ check, verdict, text, facts, evidence, reproduce }) =>
  html("div", { class: "finding" },
    html("p", {}, verdict === "healthy" ? "Note:" : chip(verdict), " ", html("b", {}, check), ` ${text}`),
    facts.length > 0 && factList(facts),
    evidence.length > 0 && html("pre", {}, evidence.join("\n")),
    reproduce && [html("p", {}, "To see it again, run this on the node: ", copyButton(reproduce)), html("pre", {}, reproduce)]);

function reasonList(gaps) {
  const checksOf = new Map();
  for (const [check, reason] of gaps) checksOf.set(reason, [...(checksOf.get(reason) ?? []), check]);
  return html("ul", { class: "omissions" }, [...checksOf].map(([reason, names]) => html("li", {}, `${names.join(", ")}: ${reason}`)));
}

function ownFigures(position) {
  return figures.flatMap((figure) => figure.nodes.flatMap((node, point) => (node === position ? [[figure, point]] : [])));
}

const valueCell = (figure, point) =>
  html("td", { class: figure.marked.includes(point) ? "slow" : "" }, `${number(figure.values[point])} ${figure.unit}`);

function nodeDialog(name) {
  const position = nodes.findIndex((node) => node.name === name);
  const node = nodes[position];
  if (!node) return null;
  const own = ownFigures(position).sort(([a, p], [b, q]) => b.marked.includes(q) - a.marked.includes(p));
  const overTime = series.filter((plot) => plot.lines.some(([other]) => other === position));
  // A reason that a finding has already given is not said again.
  const said = new Set(node.faults.map((fault) => fault.text));
  const blocked = [...new Set(node.gaps.filter(([, reason]) => said.has(reason)).map(([check]) => check))];
  const gaps = node.gaps.filter(([, reason]) => !said.has(reason));
  const section = (title, items, build) => items.length > 0 && whenOpened(`${title} (${items.length})`, build);
  return [
    heading(node.name, " ", chip(node.verdict)),
    node.step && html("p", { class: "step" }, node.step),
    node.tickets.map((path) => html("p", {}, link("ticket", path, "Open its ticket"), html("small", {}, ` ${path}`))),
    factList(node.facts),
    node.faults.length ? node.faults.map(faultBlock) : html("p", {}, "No findings."),
    node.more > 0 && html("p", {}, `${node.more} more findings are in verdicts.json.`),
    node.gaps.length > 0 && [
      html("h3", {}, "Not tested"),
      reasonList([...blocked.map((check) => [check, "see the findings above"]), ...gaps]),
    ],
    html("h3", {}, "More"),
    section("Figures over time", overTime, () => html("div", {}, galleries(overTime, (plot) => timePlot(plot, position)))),
    node.attempts.map(([run, verdict, faults]) =>
      whenOpened(`Earlier, in run ${run}: ${verdict}`, () => html("div", {}, faults.map(faultBlock)))),
    section("Figures", own, () => table(["Figure", "Part", "Value", "From the median"], own, ([figure, point]) =>
      [link("figure", figureName(figure)), partOf(figure, point), valueCell(figure, point), distance(figure.values[point], figure.median)])),
    section("Parts", node.parts, () => table(["Part", "Serial or GUID", "PCI address", "Slot"], node.parts)),
    section("Versions", Object.keys(node.versions), () => factList(Object.entries(node.versions))),
    section("Checks that do not apply", node.skips, () => reasonList(node.skips)),
  ];
}

function ticketDialog(path) {
  if (!Object.hasOwn(tickets, path)) return null;
  const [title, text] = tickets[path];
  if (!text) return [heading(title), html("p", {}, `This page has no room for the ticket. It is in ${path}.`)];
  const file = URL.createObjectURL(new Blob([text], { type: "text/markdown" }));
  return [
    heading(title),
    html("p", {}, copyButton(text, "Copy the ticket"), " ", html("a", { href: file, download: path.split("/").at(-1) }, "Save it as a file")),
    html("pre", {}, text),
  ];
}

function figureDialog(name) {
  const figure = figures.find((one) => figureName(one) === name);
  if (!figure) return null;
  const { values } = figure;
  const ranked = [...values.keys()].sort((a, b) => (figure.lowIsBad ? values[a] - values[b] : values[b] - values[a]));
  return [
    heading(`${name}, worst first`),
    fleetPlot(figure),
    table(["Node", "Part", "Value", "From the median"], ranked, (point) =>
      [link("node", nodes[figure.nodes[point]].name), partOf(figure, point), valueCell(figure, point), distance(values[point], figure.median)], 20),
  ];
}
