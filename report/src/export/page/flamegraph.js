// Clicking a bar zooms to it, and clicking the background zooms out.
const [MARGIN, WIDTH, CHARACTER_WIDTH] = [10, 1180, 6.7];
const bars = [...document.querySelectorAll("g")].map((group) => {
  const [title, rect, text] = group.children;
  const [x, width] = ["x", "width"].map((name) => Number(rect.getAttribute(name)));
  const name = title.textContent.split("\u2003")[0];
  return { group, rect, text, x, width, name, label: text.textContent };
});

document.documentElement.addEventListener("click", ({ target }) => {
  const focus = bars.find((bar) => bar.group === target.parentNode) ?? { x: MARGIN, width: WIDTH };
  const scale = WIDTH / focus.width;
  for (const bar of bars) {
    const left = Math.max(0, (bar.x - focus.x) * scale);
    const width = Math.min(WIDTH, (bar.x + bar.width - focus.x) * scale) - left;
    const room = Math.floor((width - 6) / CHARACTER_WIDTH);
    const fitted = bar.name.length <= room ? bar.name : `${bar.name.slice(0, room - 1)}\u2026`;
    bar.group.style.display = width > 0.05 ? "" : "none";
    bar.rect.setAttribute("x", MARGIN + left);
    bar.rect.setAttribute("width", Math.max(width, 0));
    bar.text.setAttribute("x", MARGIN + left + 3);
    bar.text.textContent = scale === 1 ? bar.label : room < 4 ? "" : fitted;
  }
});
