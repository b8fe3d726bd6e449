// The theme, the keys, and the first drawing.

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const setTheme = (isDark) => (document.documentElement.dataset.theme = isDark ? "dark" : "light");
prefersDark.onchange = () => setTheme(prefersDark.matches);
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
setTheme(prefersDark.matches);

document.onkeydown = (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  } else if (event.key === "Escape") {
    byId("search").value = "";
    update({ zoom: null, search: "" });
  }
};

state.selected = visibleRows().find((row) => row.function !== null)?.function ?? null;
watchers.forEach(({ draw }) => draw());
scrollToOwnCode();
