// Everything that came from a node enters the page as a text node, never as HTML.
(async () => {
  const byId = (id) => document.getElementById(`np-${id}`);
  const bytes = Uint8Array.from(atob(byId("data").textContent), (letter) => letter.charCodeAt(0));
  const unzipped = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { nodes, figures, rounds, symbols } = await new Response(unzipped).json();
  const ORDER = ["replace", "reboot", "inconclusive", "monitor", "healthy"];
  const PAGE = 50;

  const fill = (element, attributes, children) => {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    for (const child of children.flat()) element.append(child);
    return element;
  };
  const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
  const svg = (tag, attributes = {}, ...children) =>
    fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
  const chip = (verdict) => html("span", { class: `chip v-${verdict}` }, html("b", {}, symbols[verdict]), ` ${verdict}`);
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const table = (head, rows) => html("table", {}, row("th", head), rows.map((cells) => row("td", cells)));
  const whenOpened = (title, build) => {
    const details = html("details", {}, html("summary", {}, title));
    details.addEventListener("toggle", () => details.append(build()), { once: true });
    return details;
  };

  const checks = [...new Set(nodes.flatMap((node) => Object.keys(node.checks)))];
  const worstFirst = [...nodes.keys()].sort((a, b) => ORDER.indexOf(nodes[a].verdict) - ORDER.indexOf(nodes[b].verdict));
  let shown = PAGE;

  // With a check chosen, the verdict filter applies to that check rather than to the node.
  function drawMatrix() {
    const [verdict, check, name] = ["verdict", "check", "name"].map((id) => byId(id).value);
    const matching = worstFirst.filter((position) => {
      const node = nodes[position];
      const state = check ? node.checks[check] : node.verdict;
      return state && (!verdict || state === verdict) && node.name.toLowerCase().includes(name.trim().toLowerCase());
    });
    const columns = check ? [check] : checks;
    const head = html("tr", {}, html("th", {}, "Node"), html("th", {}, "Verdict"),
      columns.map((title) => html("th", { class: "check" }, html("span", {}, title))));
    const body = matching.slice(0, shown).map((position) => {
      const node = nodes[position];
      const cells = columns.map((title) => {
        const state = node.checks[title];
        return state ? html("td", { class: `cell v-${state}`, title: `${title}: ${state}` }, symbols[state]) : html("td");
      });
      return html("tr", { "data-node": position }, html("td", {}, html("button", {}, node.name)), html("td", {}, chip(node.verdict)), cells);
    });
    byId("matrix").replaceChildren(head, ...body);
    byId("shown").textContent = `${matching.length} of ${nodes.length} nodes`;
    byId("more").hidden = matching.length <= shown;
  }

  const findingBlock = ([check, verdict, text, evidence, reproduce]) =>
    html("div", { class: "finding" }, verdict === "healthy" ? "Note:" : chip(verdict), " ", html("b", {}, check), ` ${text}`,
      evidence.length ? html("pre", {}, evidence.join("\n")) : [],
      reproduce ? html("pre", {}, `$ ${reproduce}`) : []);

  function showNode(position) {
    const node = nodes[position];
    const link = (path, title) => html("a", { href: path.split("/").map(encodeURIComponent).join("/") }, title);
    const own = figures.flatMap((plot) => plot.points.filter((point) => point[0] === position)
      .map(([, part, value, off]) => [plot.name, part, `${value} ${plot.unit}${off ? " ✕" : ""}`]));
    byId("detail").lastElementChild.replaceChildren(html("div", {},
      html("h3", {}, node.name, " ", chip(node.verdict)),
      html("p", {}, Object.entries(node.facts).filter(([, value]) => value).map(([name, value]) => `${name}: ${value}`).join(" · ")),
      node.findings.length ? node.findings.map(findingBlock) : html("p", {}, "No findings."),
      node.attempts.map(([run, verdict, findings]) => whenOpened(`Earlier, in run ${run}: ${verdict}`, () => html("div", {}, findings.map(findingBlock)))),
      own.length ? whenOpened(`${own.length} figures`, () => table(["Figure", "Part", "Value"], own)) : [],
      html("p", {}, "Beside this page: ", link(`evidence/${node.file}.jsonl`, "raw evidence"),
        ["reboot", "replace"].includes(node.verdict) ? [", ", link(`tickets/${node.file}.md`, "ticket")] : [])));
    byId("detail").showModal();
  }

  // Nodes run left to right. A node's mark spans its parts' values; a cross is a value that a finding is about.
  function drawPlot(plot) {
    const [width, height, left] = [360, 110, 46];
    const spans = new Map();
    let [low, high] = [Math.min(...plot.limits), Math.max(...plot.limits)];
    for (const [position, , value] of plot.points) {
      const [least, most] = spans.get(position) ?? [value, value];
      spans.set(position, [Math.min(least, value), Math.max(most, value)]);
      [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
    const margin = Math.max((high - low) * 0.1, Math.abs(high) * 0.05) || 1;
    const x = (position) => (left + 6 + ((position + 0.5) / nodes.length) * (width - left - 12)).toFixed(1);
    const y = (value) => (height - ((value - low + margin) / (high - low + 2 * margin)) * height).toFixed(1);
    const marks = [...spans].map(([position, [least, most]]) => `M${x(position)} ${y(least)}V${y(most)}h0.01`).join("");
    const off = plot.points.filter((point) => point[3]);
    const crosses = off.slice(0, 200).map(([position, part, value]) =>
      svg("path", { class: "off", d: `M${x(position)} ${y(value)}m-4 -4l8 8m0 -8l-8 8`, "data-node": position },
        svg("title", {}, `${nodes[position].name} ${part}: ${value} ${plot.unit}`)));
    const labels = y(low) - y(high) > 10 ? [low, high] : [high];
    const limit = plot.limits.length ? `${plot.better === "lower" ? "ceiling" : "floor"} ${plot.limits.map((one) => +one.toPrecision(4)).join(", ")}`
      : plot.better ? "compared with peers only" : "not judged";
    return html("figure", {},
      html("figcaption", {}, html("b", {}, plot.name), ` in ${plot.unit}`, html("br"), html("small", {}, [plot.type, limit, off.length ? `${off.length} off` : ""].filter(Boolean).join(" · "))),
      svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": plot.name },
        svg("rect", { x: left, width: width - left, height }),
        labels.map((value) => svg("text", { x: left - 4, y: y(value) }, `${+value.toPrecision(3)}`)),
        plot.limits.map((value) => svg("path", { class: "limit", d: `M${left} ${y(value)}H${width}` })),
        svg("path", { class: "marks", d: marks, "stroke-width": nodes.length > 100 ? 1.5 : 4 }), crosses));
  }

  function drawRounds() {
    const stages = new Map();
    for (const one of rounds) {
      const title = `${one.collective}, ${one.stage}`;
      if (!stages.has(title)) stages.set(title, []);
      stages.get(title).push(one);
    }
    for (const [title, runs] of stages) {
      const tally = {};
      for (const { result } of runs) tally[result] = (tally[result] ?? 0) + 1;
      const rarestFirst = [...runs].sort((a, b) => tally[a.result] - tally[b.result]);
      const cells = (one) => [one.nodes.length > 8 ? `${one.nodes.length} nodes, ${one.nodes[0]} to ${one.nodes.at(-1)}` : one.nodes.join(" + "),
        one.result, one.value === null ? "" : `${+one.value.toPrecision(4)} ${one.unit}`];
      const counts = Object.entries(tally).map(([result, count]) => `${count} ${result}`).join(", ");
      byId("rounds").append(whenOpened(`${title}: ${counts}`, () => table(["Nodes", "Result", "Measured"], rarestFirst.map(cells))));
    }
  }

  byId("check").append(...[...checks].sort().map((check) => html("option", {}, check)));
  for (const id of ["verdict", "check", "name"]) {
    byId(id).addEventListener("input", () => { shown = PAGE; drawMatrix(); });
  }
  byId("more").addEventListener("click", () => { shown *= 4; drawMatrix(); });
  document.getElementById("nodeproof").addEventListener("click", ({ target }) => {
    const chosen = target.closest("[data-node]");
    if (chosen) showNode(Number(chosen.dataset.node));
  });
  drawMatrix();
  const judged = figures.filter((plot) => plot.better);
  const others = figures.filter((plot) => !plot.better);
  const gallery = (plots) => html("div", { class: "gallery" }, plots.map(drawPlot));
  byId("plots").append(judged.length ? gallery(judged) : "No figure of this run is compared across nodes.");
  if (others.length) byId("plots").append(whenOpened(`${others.length} figures that are only recorded`, () => gallery(others)));
  drawRounds();
  document.getElementById("nodeproof").dataset.ready = "true";
})();
