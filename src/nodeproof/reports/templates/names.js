// Lists of names in the form that --nodes takes, such as gpu[001-004,009],login1.

function fold(names) {
  const runs = new Map();
  for (const name of names) {
    const [, prefix, digits, suffix] = name.match(/^([\w.+-]*?)(\d{1,15})([a-z._+-]*)$/i) ?? [name, name, "", ""];
    const key = JSON.stringify([prefix, suffix, !digits]);
    if (!runs.has(key)) runs.set(key, [prefix, suffix, []]);
    runs.get(key)[2].push(digits);
  }
  return [...runs.values()].map(([prefix, suffix, numbers]) => {
    if (numbers.length === 1) return prefix + numbers[0] + suffix;
    const spans = [];
    for (const digits of numbers.sort((a, b) => a.length - b.length || a - b)) {
      const span = spans.at(-1);
      if (span && digits === `${+span.at(-1) + 1}`.padStart(span[0].length, "0")) span[1] = digits;
      else spans.push([digits]);
    }
    return `${prefix}[${spans.map((span) => span.join("-"))}]${suffix}`;
  }).join(",");
}

// Whether a name is in the list. An entry that is no range, and no node's whole name, matches any name that holds it.
function matcher(list) {
  const entries = list.toLowerCase().match(/(?:\[[^\]]*\]|[^,\s])+/g) ?? [""];
  const known = new Set(nodes.map((node) => node.name.toLowerCase()));
  const tests = entries.map((entry) => {
    if (known.has(entry)) return (name) => name === entry;
    const pieces = entry.split(/\[([\d,\s/-]+)\]/);
    return pieces.length === 1 ? (name) => name.includes(entry) : (name) => fits(name, pieces);
  });
  return (name) => tests.some((test) => test(name.toLowerCase()));
}

// `pieces` alternate between plain text and what stood in brackets. Nothing is expanded, so no range is too wide.
function fits(name, [text, ranges, ...rest]) {
  if (ranges === undefined) return name === text;
  if (!name.startsWith(text)) return false;
  const digits = name.slice(text.length).match(/^\d*/)[0];
  return [...digits].some((_, index) => {
    const value = Number(digits.slice(0, index + 1));
    const within = ranges.split(",").some((range) => {
      const [first, last = first, step = 1] = range.split(/[-/]/).map(Number);
      return first <= value && value <= last && (value - first) % step === 0;
    });
    return within && fits(name.slice(text.length + index + 1), rest);
  });
}
