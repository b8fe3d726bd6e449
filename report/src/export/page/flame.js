// The flame graph. Only bars that are wide enough to see become elements.

const ROW_HEIGHT = 19;
const LEAST_WIDTH = 0.001;
const CHARACTER_WIDTH = 7;

const outermostBars = [];
const bars = [];
{
  const open = [];
  for (const [fn, depth, costs, base] of data.bars) {
    const bar = { index: bars.length, fn, depth, costs, base, parent: open[depth - 1], callees: [] };
    (bar.parent?.callees ?? outermostBars).push(bar);
    bars.push(bar);
    open[depth] = bar;
  }
}

/** Red for growth and blue for shrinking, the stronger the more of the bar's cost changed. */
function changeColour(old, now) {
  const strength = Math.sqrt(Math.abs(now - old) / Math.max(old, now));
  const tone = now > old ? "#e5484d" : "#3b8eea";
  return `color-mix(in srgb, ${tone} ${old === now ? 0 : 2 + 68 * strength}%, var(--line))`;
}

function barElement(bar, left, width, isAbove) {
  const fn = data.functions[bar.fn];
  const style = {
    top: `${bar.depth * ROW_HEIGHT}px`,
    left: `${100 * left}%`,
    width: `${100 * width}%`,
    background: bar.base ? changeColour(cost(bar.base), cost(bar.costs)) : colourOf(fn),
  };
  const className = `bar${isAbove ? " above" : ""}${fn.isInlined ? " inlined" : ""}`;
  return element("div", { className, style, bar }, label(shortName(fn), width * innerWidth));
}

/** Drops a name's outer namespaces until it fits. */
function label(name, pixels) {
  const room = pixels / CHARACTER_WIDTH - 1;
  if (room < 3) return "";
  const outermost = /^(?:\w+ )*\w+(?:<…>)?::(?=\w)/;
  while (name.length > room && outermost.test(name)) name = name.replace(outermost, "");
  return name;
}

function drawFlame() {
  const zoomed = bars[state.zoom] && cost(bars[state.zoom].costs) > 0 ? bars[state.zoom] : null;
  const whole = cost(zoomed?.costs ?? data.shownTotals);
  const drawn = document.createDocumentFragment();
  for (let bar = zoomed?.parent; bar; bar = bar.parent) drawn.append(barElement(bar, 0, 1, true));

  let rows = 0;
  const pending = [{ siblings: zoomed ? [zoomed] : outermostBars, left: 0 }];
  while (pending.length > 0) {
    let { siblings, left } = pending.pop();
    for (const bar of [...siblings].sort((a, b) => cost(b.costs) - cost(a.costs))) {
      const width = cost(bar.costs) / whole;
      if (!(width >= LEAST_WIDTH)) break;
      drawn.append(barElement(bar, left, width, false));
      pending.push({ siblings: bar.callees, left });
      rows = Math.max(rows, bar.depth + 1);
      left += width;
    }
  }
  byId("flame").replaceChildren(drawn);
  byId("flame").style.height = `${rows * ROW_HEIGHT}px`;
  byId("reset-zoom").disabled = !zoomed;
  markBars();
}

function markBars() {
  for (const node of byId("flame").children) {
    node.classList.toggle("selected", node.bar.fn === state.selected);
    node.classList.toggle("unmatched", !matchesSearch(data.functions[node.bar.fn]));
  }
}

/** Scrolls past the frames that start every program, to the first wide one of the user's. */
function scrollToOwnCode() {
  const isStart = (bar) => data.functions[bar.fn].isMine && share(cost(bar.costs)) > 0.1;
  byId("flame-scroll").scrollTop = (bars.find(isStart)?.depth ?? 0) * ROW_HEIGHT;
}

function showTooltip({ target: { bar }, clientX, clientY }) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !bar;
  if (!bar) return;
  const [fn, now] = [data.functions[bar.fn], cost(bar.costs)];
  const old = bar.base && cost(bar.base);
  const change = bar.base && `${signed(now - old)} (${relativeChange(old, now)}) against the base`;
  tooltip.replaceChildren(
    element("b", {}, fn.name),
    element("p", {}, `${grouped(now)} ${eventName()}, ${percent(share(now))} of the total`),
    element("p", { className: direction(now - old) }, change),
    element("p", { className: "faint" }, fn.place, fn.isInlined && ", inlined"),
  );
  tooltip.style.left = `${Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 8)}px`;
  tooltip.style.top = `${clientY + 18}px`;
}

watch(["event", "zoom"], drawFlame);
watch(["selected", "search"], markBars);

byId("flame").onclick = ({ target: { bar } }) => bar && update({ zoom: bar.index, selected: bar.fn });
byId("flame").onmousemove = showTooltip;
byId("flame").onmouseleave = () => (byId("tooltip").hidden = true);
byId("reset-zoom").onclick = () => update({ zoom: null });

const legend = data.base
  ? { grew: changeColour(1, 3), shrank: changeColour(3, 1), unchanged: changeColour(1, 1) }
  : { "your code": "hsl(27 var(--mine))", libraries: "hsl(211 var(--library))" };
for (const [meaning, background] of Object.entries(legend)) {
  byId("legend").append(element("span", {}, element("i", { style: { background } }), meaning));
}
