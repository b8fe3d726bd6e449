// The selected function: its costs, its callers and callees, and its source.

const CONTEXT_LINES = 3;
const MAX_NEIGHBOURS = 200;

function about(fn) {
  const amount = (costs) => `${grouped(cost(costs))} ${eventName()} (${percent(share(cost(costs)))})`;
  const rate = ({ title, misses, attempts }) =>
    cost(fn.own, attempts) > 0 && `${title} ${percent(cost(fn.own, misses) / cost(fn.own, attempts))}`;
  const facts = [
    `Self ${amount(fn.own)}`,
    `inclusive ${amount(fn.inclusive)}`,
    fn.calls > 0 && `${grouped(fn.calls)} ${fn.calls === 1 ? "call" : "calls"}`,
    ...data.rates.map(rate),
  ];
  const tag = fn.isInlined && element("span", { className: "tag" }, "inlined");
  const title = element("h2", { title: fn.object ?? "" }, fn.name, tag);
  const summary = element("p", { className: "faint" }, facts.filter(Boolean).join(" · "));
  return element("div", { className: "about" }, title, summary);
}

/** An edge is [caller, callee, calls, costs]; `near` is the selected function's end. */
function neighbours(title, near) {
  const edges = data.edges.filter((edge) => edge[near] === state.selected);
  edges.sort((a, b) => cost(b[3]) - cost(a[3]));
  const rows = edges.slice(0, MAX_NEIGHBOURS).map((edge) => {
    const [far, calls, costs] = [edge[1 - near], edge[2], edge[3]];
    const amount = costs.length > 0 ? shareCell(cost(costs), "cool") : cell("recursive", "faint");
    return functionRow(far, [nameCell(data.functions[far]), countCell(calls), amount]);
  });
  const headings = [heading(title, "name"), heading("Calls"), heading("Incl. %")];
  const none = rows.length === 0 && element("p", { className: "empty" }, "None");
  return element("div", { id: title.toLowerCase() }, table(headings, rows), none);
}

/** A line is [number, own costs, costs of its calls]. */
function excerpt({ source: index, lines }) {
  const source = data.sources[index];
  const costs = new Map(lines.map(([number, own, calls]) => [number, [cost(own), cost(calls)]]));
  const numbers = new Set(costs.keys());
  for (const number of costs.keys()) {
    for (let near = number - CONTEXT_LINES; number > 0 && near <= number + CONTEXT_LINES; near++) {
      if (near in source.lines) numbers.add(near);
    }
  }
  const rows = [...numbers].sort((a, b) => a - b).flatMap((number, at, sorted) => {
    const [own, calls] = costs.get(number) ?? [0, 0];
    const code = cell(source.lines[number] ?? "", own + calls > 0 ? "code" : "code faint");
    const cells = [countCell(own), shareCell(own), shareCell(calls, "cool"), cell(`${number || "?"}`, "faint"), code];
    const row = element("tr", { weight: own + calls, style: { background: `rgb(var(--heat) / ${0.2 * share(own)})` } }, cells);
    const isAfterGap = at > 0 && sorted[at - 1] + 1 < number && number in source.lines;
    return isAfterGap ? [element("tr", {}, element("td", { colSpan: 4, className: "faint" }, "⋮")), row] : [row];
  });
  const headings = [eventName(), "Self %", "In calls", "Line", ""].map((title) => heading(title));
  const hasText = Object.keys(source.lines).length > 0;
  const warning = source.warning && element("p", { className: hasText ? "worse" : "faint" }, source.warning);
  return [element("h3", { className: "file" }, source.path, warning), table(headings, rows, "source")];
}

function scrollToHottestLine(pane) {
  const rows = [...pane.querySelectorAll("tbody tr")];
  const hottest = rows.reduce((best, row) => (row.weight > (best?.weight ?? 0) ? row : best), null);
  if (!hottest) return;
  const offset = hottest.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  if (offset > pane.clientHeight - 40) pane.scrollTop = offset - pane.clientHeight / 2;
}

watch(["event", "selected"], () => {
  const fn = data.functions[state.selected];
  if (!fn) {
    byId("detail").replaceChildren(element("p", { className: "empty" }, "Select a function."));
    return;
  }
  const absence = fn.excerpts
    ? `No source is known for this part of ${fn.object ?? "the program"}.`
    : "Its source was left out to keep the page small; emul annotate shows it.";
  const source = fn.excerpts?.length ? fn.excerpts.flatMap(excerpt) : element("p", { className: "empty" }, absence);
  const pane = element("div", { className: "scroll", id: "source" }, source);
  const links = element("div", { className: "neighbours" }, neighbours("Callers", 1), neighbours("Callees", 0));
  links.hidden = data.edges.length === 0;
  byId("detail").replaceChildren(about(fn), links, pane);
  scrollToHottestLine(pane);
});
