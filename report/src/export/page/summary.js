// The totals at the top, which also switch between events.

const HEADLINE_EVENTS = ["Cy", "Ir", "D1m", "LLm", "Bm"];

function card({ name, description }, event) {
  const total = cost(data.totals, event);
  const rate = data.rates.find(({ misses }) => misses === event);
  const attempts = rate && cost(data.totals, rate.attempts);
  const old = data.base && cost(data.base.totals, event);
  const remark = data.base
    ? element("span", { className: direction(total - old) }, relativeChange(old, total))
    : attempts > 0 && element("span", { className: "faint" }, `${percent(total / attempts)} rate`);
  const properties = {
    className: "card",
    title: `${grouped(total)} ${name}`,
    onclick: () => update({ event }),
    attributes: { "aria-pressed": event === state.event },
  };
  const label = element("span", { className: "faint" }, description);
  return element("button", properties, label, element("b", {}, compact(total)), remark);
}

watch(["event"], () => {
  const isHeadline = ({ name }, event) =>
    HEADLINE_EVENTS.includes(name) || event === 0 || event === state.event;
  const cards = data.events.flatMap((it, event) => (isHeadline(it, event) ? [card(it, event)] : []));
  byId("summary").replaceChildren(...cards);
  byId("event").value = state.event;
});

byId("command").append(data.command);
byId("command").title = [data.command, ...data.model].join("\n");
byId("notes").append(...data.notes.map((note) => element("li", {}, note)));
byId("event").onchange = ({ target }) => update({ event: Number(target.value) });
data.events.forEach(({ name, description }, value) => {
  const label = name === description ? name : `${name}: ${description}`;
  byId("event").append(element("option", { value }, label));
});
