// A run on simulated cores: the findings, each thread's time, and the scaling plot.

const LANE = { margin: 66, axis: 20, region: 5, state: 16, call: 13, gap: 5 };
const WAIT_COLOURS = { lock: "#d9453c", barrier: "#e8a91d", condition: "#9a6fd0", join: "#7f93ad", idle: "#a5a9b1" };
const WORK_COLOUR = "#3f9d6b";
const REGION_COLOUR = "#3d7fd6";
const CURVE_COLOURS = ["var(--accent)", "#3d7fd6", "#3f9d6b", "#9a6fd0", "#d9453c", "#e8a91d"];
const waitColour = (label) => WAIT_COLOURS[label.split(" ")[0]] ?? "#4fb3c4";

function drawFindings({ findings, elapsed, headline, serial }) {
  const item = ({ title, cycles, explanation, advice }) =>
    element(
      "li",
      {},
      element("b", {}, title),
      element("p", {}, element("span", { className: "worse" }, `${percent(cycles / elapsed)} of the time. `), explanation),
      element("p", { className: "faint" }, advice),
    );
  const list = findings.length ? element("ol", {}, findings.map(item)) : element("p", { className: "better" }, "No findings.");
  byId("findings").append(element("p", { className: "faint" }, headline, " ", serial ?? ""), list);
}

/** Everything to draw, as boxes with a top and height in pixels and a start and length in cycles. */
function layOutTimeline({ threads, timeline }, showsCalls) {
  const boxes = [];
  const byThread = (spans = []) => spans.reduce((map, span) => ((map[span[0]] ??= []).push(span), map), {});
  const [waits, regions, calls] = [timeline?.waits, timeline?.regions, showsCalls ? timeline?.calls : []].map(byThread);
  const state = threads.length > 16 ? LANE.state / 2 + 2 : LANE.state;
  let y = 0;
  const lanes = threads.map((thread) => {
    const add = ([, start, length, label], top, height, colour) =>
      boxes.push({ start, length, top, height, colour, thread, label: timeline.labels[label] });
    regions[thread.number]?.forEach((span) => add(span, y, LANE.region - 1, REGION_COLOUR));
    const top = y + (timeline?.regions.length ? LANE.region : 0);
    const life = { start: thread.start, length: thread.end - thread.start, top, height: state, thread };
    if (!timeline) boxes.push({ ...life, colour: WAIT_COLOURS.idle, label: "waiting, in all" });
    boxes.push({ ...life, length: timeline ? life.length : thread.work, colour: WORK_COLOUR, label: "work", total: thread.work });
    waits[thread.number]?.forEach((span) => add(span, top, state, waitColour(timeline.labels[span[3]])));
    y = top + state;
    const ends = [];
    for (const span of calls[thread.number] ?? []) {
      while (ends.length && ends.at(-1) <= span[1]) ends.pop();
      const callTop = top + state + 1 + ends.length * LANE.call;
      add(span, callTop, LANE.call - 1, null);
      y = Math.max(y, callTop + LANE.call);
      ends.push(span[1] + span[2]);
    }
    y += threads.length > 16 ? 2 : LANE.gap;
    return { top, height: state, name: `thread ${thread.number}` };
  });
  return { boxes, lanes, height: y + LANE.axis };
}

function startTimeline(run) {
  const [canvas, callsBox, wholeRun] = ["timeline", "calls", "whole-run"].map(byId);
  let [from, to, layout, dragStart] = [0, run.elapsed, null, null];
  const scale = () => (canvas.clientWidth - LANE.margin) / (to - from);
  const timeAt = (x) => from + Math.max(x - LANE.margin, 0) / scale();

  function draw() {
    if (canvas.clientWidth <= LANE.margin) return;
    layout ??= layOutTimeline(run, callsBox.checked);
    canvas.style.height = `${layout.height}px`;
    const [width, style, pen] = [canvas.clientWidth, getComputedStyle(canvas), canvas.getContext("2d")];
    [canvas.width, canvas.height] = [width * devicePixelRatio, layout.height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    [pen.font, pen.textBaseline] = ["10px system-ui, sans-serif", "middle"];
    const [text, faint, library] = ["--text", "--faint", "--library"].map((name) => style.getPropertyValue(name));
    const perCycle = scale();
    for (const box of layout.boxes) {
      if (box.start > to || box.start + box.length < from) continue;
      const [left, right] = [Math.max(box.start, from), Math.min(box.start + box.length, to)].map((time) => LANE.margin + (time - from) * perCycle);
      pen.fillStyle = box.colour ?? `hsl(210 ${library})`;
      pen.fillRect(left, LANE.axis + box.top, right - left - (box.colour || right - left < 3 ? 0 : 1), box.height);
      if (right - left < 40 || box.height < 12 || box.colour === WORK_COLOUR) continue;
      pen.fillStyle = box.colour ? "#fff" : text;
      pen.fillText(box.label.slice(0, (right - left - 6) / 5.6), left + 3, LANE.axis + box.top + box.height / 2);
    }
    pen.fillStyle = faint;
    layout.lanes.forEach(({ top, height, name }) => pen.fillText(name, 0, LANE.axis + top + height / 2));
    const rough = 90 / perCycle;
    const step = Math.max(1, [1, 2, 5, 10].map((it) => it * 10 ** Math.floor(Math.log10(rough))).find((it) => it >= rough));
    for (let time = Math.ceil(from / step) * step; time < to; time += step) {
      const x = LANE.margin + (time - from) * perCycle;
      pen.fillRect(x, 4, 1, 12);
      pen.fillText(from > 50 * step ? grouped(time) : compact(time), x + 4, 10);
    }
    wholeRun.disabled = to - from === run.elapsed;
  }

  canvas.onpointerdown = (event) => (dragStart = event.offsetX);
  canvas.onpointerup = ({ offsetX }) => {
    const range = [timeAt(dragStart ?? offsetX), timeAt(offsetX)].sort((a, b) => a - b);
    if (Math.abs(offsetX - (dragStart ?? offsetX)) > 4 && range[1] - range[0] > 100) [from, to] = range;
    dragStart = null;
    draw();
  };
  canvas.onpointermove = ({ offsetX, offsetY, clientX, clientY }) => {
    const [time, y, tooltip] = [timeAt(offsetX), offsetY - LANE.axis, byId("tooltip")];
    const box = layout.boxes.findLast((it) => it.start <= time && time < it.start + it.length && it.top <= y && y < it.top + it.height);
    tooltip.hidden = !box;
    if (!box) return;
    const size = box.total === undefined ? `${grouped(box.length)} cycles` : `${grouped(box.total)} cycles in all`;
    tooltip.replaceChildren(element("b", {}, box.label), element("div", {}, `Thread ${box.thread.number}, ${size}`));
    tooltip.style.left = `${Math.min(clientX + 12, innerWidth - tooltip.offsetWidth - 8)}px`;
    tooltip.style.top = `${clientY + 16}px`;
  };
  canvas.onpointerleave = () => (byId("tooltip").hidden = true);
  wholeRun.onclick = () => (([from, to] = [0, run.elapsed]), draw());
  callsBox.onchange = () => ((layout = null), draw());
  new ResizeObserver(draw).observe(canvas.parentElement);
  new MutationObserver(draw).observe(document.documentElement, { attributeFilter: ["data-theme"] });

  const kinds = new Set(run.timeline ? run.timeline.waits.map((span) => run.timeline.labels[span[3]].split(" at ")[0]) : []);
  const keys = [["work", WORK_COLOUR], ...[...kinds].map((kind) => [kind, waitColour(kind)])];
  if (run.timeline?.regions.length) keys.push(["region", REGION_COLOUR]);
  if (!run.timeline) keys.push(["waiting; --timeline=yes shows when", WAIT_COLOURS.idle]);
  byId("timeline-legend").append(...keys.map(([name, background]) => element("span", {}, element("i", { style: { background } }), name)));
  callsBox.parentElement.hidden = !run.timeline;
  draw();
}

function drawScaling({ program, regions }) {
  const [width, height, left, bottom] = [340, 170, 34, 30];
  const svg = byId("scaling");
  const add = (tag, attributes, text = "") => {
    const node = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
    node.textContent = text;
    return node;
  };
  const curves = [{ ...program, name: "Whole program" }, ...regions].slice(0, CURVE_COLOURS.length);
  const [least, most] = [program.points[0].cores, program.points.at(-1).cores];
  const top = Math.max(most / least, ...curves.flatMap(({ points }) => points.map((it) => it.speed_up)));
  const x = (cores) => left + ((width - left - 12) * (cores - least)) / (most - least || 1);
  const y = (speedUp) => height - bottom - ((height - bottom - 8) * speedUp) / top;
  for (let tick = 0; tick <= top; tick += Math.ceil(top / 4)) {
    add("line", { x1: left, x2: width - 12, y1: y(tick), y2: y(tick), stroke: "var(--line)" });
    add("text", { x: left - 5, y: y(tick) + 3, "text-anchor": "end" }, `${tick}×`);
  }
  let labelled = -Infinity;
  for (const { cores } of program.points.filter(({ cores }) => x(cores) - labelled > 14 && (labelled = x(cores)))) {
    add("text", { x: x(cores), y: height - bottom + 13, "text-anchor": "middle" }, cores);
  }
  add("text", { x: (left + width) / 2, y: height - 3, "text-anchor": "middle" }, "cores (dashed: ideal)");
  add("line", { x1: x(least), y1: y(1), x2: x(most), y2: y(most / least), stroke: "var(--faint)", "stroke-dasharray": "3 3" });
  curves.forEach(({ name, points }, index) => {
    const colour = CURVE_COLOURS[index];
    const path = points.map((it) => `${x(it.cores)},${y(it.speed_up)}`).join(" ");
    add("polyline", { points: path, fill: "none", stroke: colour, "stroke-width": index ? 1.2 : 2.4 });
    for (const { cores, speed_up, limit } of points) {
      const title = add("title", {}, `${name}: ${speed_up.toFixed(2)}× on ${cores}\n${limit}`);
      add("circle", { cx: x(cores), cy: y(speed_up), r: 3, fill: colour }).append(title);
    }
    const { speed_up, limit } = points.at(-1);
    const dot = element("i", { className: "dot", style: { background: colour } });
    const summary = `${speed_up.toFixed(2)}× ${name.split(" in ")[0]}`;
    byId("curves").append(element("div", { title: name }, dot, summary, limit && element("span", { className: "faint" }, `: ${limit}`)));
  });
}

if (data.parallel) {
  document.body.classList.add("has-threads");
  byId("threads").hidden = false;
  byId("scaling-panel").hidden = !data.parallel.scaling;
  drawFindings(data.parallel);
  startTimeline(data.parallel);
  if (data.parallel.scaling) drawScaling(data.parallel.scaling);
}
