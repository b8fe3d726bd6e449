// The list of functions, or of their changes against the base.

const PAGE_SIZE = 200;

const countCell = (value) => cell(value > 0 && compact(value), "", grouped(value));
const delta = ([old, now]) => cost(now) - cost(old);

function changeCell([old, now], format) {
  return cell(old === now ? "" : format(old, now), direction(now - old), `${grouped(old)} → ${grouped(now)}`);
}

/** Each column has a `key` to sort by and makes a `cell` of a row. */
function changeColumns(title, field) {
  const sides = (row) => row[field].map((costs) => cost(costs));
  const growth = ([old, now]) => (old === now ? 0 : (now - old) / old);
  return [
    { title, key: (row) => Math.abs(delta(row[field])), cell: (row) => changeCell(sides(row), (old, now) => signed(now - old)) },
    { title: `${title} %`, key: (row) => growth(sides(row)), cell: (row) => changeCell(sides(row), relativeChange) },
  ];
}

function rateColumn({ title, misses, attempts }) {
  const rate = (fn) => cost(fn.own, misses) / cost(fn.own, attempts);
  return { title, key: (fn) => rate(fn) || 0, cell: (fn) => cell(Number.isFinite(rate(fn)) && percent(rate(fn))) };
}

const perCall = (fn) => fn.calls && Math.round(cost(fn.inclusive) / fn.calls);
const hasCalls = data.functions.some((fn) => fn.calls > 0);

const lists = {
  Functions: {
    rows: data.functions.map((fn, index) => Object.assign(fn, { function: index })),
    isRelevant: (fn) => cost(fn.inclusive) > 0,
    columns: [
      { title: "Function", key: (fn) => fn.name, cell: (fn) => nameCell(fn) },
      { title: "Self", key: (fn) => cost(fn.own), cell: (fn) => countCell(cost(fn.own)) },
      { title: "Self %", key: (fn) => cost(fn.own), cell: (fn) => shareCell(cost(fn.own)) },
      { title: "Incl. %", key: (fn) => cost(fn.inclusive), cell: (fn) => shareCell(cost(fn.inclusive), "cool") },
      hasCalls && { title: "Calls", key: (fn) => fn.calls, cell: (fn) => countCell(fn.calls) },
      hasCalls && { title: "Per call", key: perCall, cell: (fn) => countCell(perCall(fn)) },
      ...data.rates.slice(0, 1).map(rateColumn),
    ].filter(Boolean),
  },
};
if (data.base) {
  lists.Changes = {
    rows: data.base.changes,
    isRelevant: (row) => delta(row.own) !== 0 || delta(row.inclusive) !== 0,
    columns: [
      { title: "Function", key: (row) => row.name, cell: (row) => nameCell(row, data.functions[row.function] ?? null) },
      ...changeColumns("Self", "own"),
      ...changeColumns("Incl.", "inclusive"),
      {
        title: "Calls",
        key: ({ calls: [old, now] }) => Math.abs(now - old),
        cell: (row) => changeCell(row.calls, (old, now) => signed(now - old)),
      },
    ],
  };
}

function visibleRows() {
  const { rows, isRelevant, columns } = lists[state.list];
  const { key } = columns.find(({ title }) => title === state.sort.title);
  const isWanted = (row) => !state.isMineOnly || data.functions[row.function]?.isMine;
  const order = (a, b) => (key(a) > key(b)) - (key(a) < key(b));
  const kept = rows.filter((row) => isRelevant(row) && isWanted(row) && matchesSearch(row));
  return kept.sort((a, b) => (state.sort.isDescending ? order(b, a) : order(a, b)));
}

function sortingHeading({ title }, position) {
  const isSorted = title === state.sort.title;
  const isDescending = isSorted ? !state.sort.isDescending : position > 0;
  const button = element("button", { onclick: () => update({ sort: { title, isDescending } }) }, title);
  const attributes = isSorted ? { "aria-sort": isDescending ? "ascending" : "descending" } : {};
  return element("th", { className: position === 0 ? "name" : "", attributes }, button);
}

function drawList(count = PAGE_SIZE) {
  const [rows, { columns }] = [visibleRows(), lists[state.list]];
  const draw = (row) => functionRow(row.function, columns.map((column) => column.cell(row)));
  const more = { className: "more", hidden: rows.length <= count, onclick: () => drawList(count * 3) };
  byId("functions").replaceChildren(
    table(columns.map(sortingHeading), rows.slice(0, count).map(draw)),
    element("button", more, `Show more of ${grouped(rows.length)}`),
    element("p", { className: "empty", hidden: rows.length > 0 }, "No function to show."),
  );
  markRows();
}

function markRows() {
  for (const row of byId("functions").querySelectorAll("[data-function]")) {
    row.classList.toggle("selected", Number(row.dataset.function) === state.selected);
  }
}

function tab(list) {
  const onclick = () => update({ list, sort: { title: "Self", isDescending: true } });
  return element("button", { onclick, attributes: { "aria-pressed": list === state.list } }, list);
}

watch(["event", "search", "isMineOnly", "list", "sort"], drawList);
watch(["selected"], markRows);
watch(["list"], () => byId("lists").replaceChildren(...Object.keys(lists).map(tab)));

byId("search").oninput = ({ target }) => update({ search: target.value.trim().toLowerCase() });
byId("mine").onchange = ({ target }) => update({ isMineOnly: target.checked });
