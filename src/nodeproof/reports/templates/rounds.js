// The rounds of collectives: each pair's result by rail, the slowest first.
const SLOW_RAIL = 0.9;

const slowestOf = (run) => Math.min(run.value ?? -Infinity, ...run.rails.map((rail) => rail.value));

function roundsTable(runs) {
  const indexes = [...new Set(runs.flatMap((run) => run.rails.map((rail) => rail.index)))].sort((a, b) => a - b);
  const usual = median(runs.flatMap((run) => run.rails.map((rail) => rail.value)));
  const soak = runs.some((run) => run.cycle);
  const railCell = (run, index) => {
    const rail = run.rails.find((one) => one.index === index);
    if (!rail) return "";
    const ends = run.nodes.map((name, end) => `${name} ${rail.cards[end] ?? ""}`).join(" to ");
    const slow = rail.value < usual * SLOW_RAIL;
    return html("td", { class: slow ? "slow" : "", title: `${ends}: ${distance(rail.value, usual)}` },
      number(rail.value), slow && ` ${[...new Set(rail.cards)].join(" to ")}`);
  };
  const cells = (run) => [
    run.nodes.length > 2 ? link("name", fold(run.nodes), `${run.nodes.length} nodes`) : run.nodes.map((name) => [link("node", name), " "]),
    soak ? `${run.stage}, cycle ${run.cycle}` : run.stage,
    run.result,
    run.value === null ? "" : `${number(run.value)} ${run.unit}`,
    ...indexes.map((index) => railCell(run, index)),
  ];
  const ordered = [...runs].sort((a, b) => (a.result === "passed") - (b.result === "passed") || slowestOf(a) - slowestOf(b) || 0);
  return table(["Nodes", "Stage", "Result", "Measured", ...indexes.map((index) => `Rail ${index}`)], ordered, cells, 10);
}

function drawRounds() {
  const groups = new Map();
  for (const run of rounds) {
    const title = `${run.collective} ${run.nodes.length === 2 ? "in pairs" : "on many nodes"}`;
    if (!groups.has(title)) groups.set(title, []);
    groups.get(title).push(run);
  }
  if (groups.size) byId("rounds").append(html("h2", {}, "Collectives, slowest first"));
  for (const [title, runs] of groups) {
    const tally = new Map();
    for (const { result } of runs) tally.set(result, (tally.get(result) ?? 0) + 1);
    const counts = [...tally].map(([result, count]) => `${count} ${result}`).join(", ");
    byId("rounds").append(html("details", { open: "" }, html("summary", {}, `${title}: ${counts}`), roundsTable(runs)));
  }
}
