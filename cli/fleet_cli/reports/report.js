"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
});

const collator = new Intl.Collator(undefined, { numeric: true });
for (const button of all("th button")) {
  button.addEventListener("click", () => {
    const head = button.parentElement;
    const body = head.closest("table").tBodies[0];
    const isNumeric = head.classList.contains("number");
    const order = head.getAttribute("aria-sort");
    const isRising = order ? order === "descending" : !isNumeric;
    const compare = (one, other) => {
      const [a, b] = [one.cells[head.cellIndex], other.cells[head.cellIndex]];
      return isNumeric ? (a.dataset.n ?? 0) - (b.dataset.n ?? 0) : collator.compare(a.textContent, b.textContent);
    };
    all("th", head.parentElement).forEach((other) => other.removeAttribute("aria-sort"));
    head.setAttribute("aria-sort", isRising ? "ascending" : "descending");
    body.append(...[...body.rows].sort((one, other) => (isRising ? 1 : -1) * compare(one, other)));
  });
}

const search = document.getElementById("search");
let openedBySearch = [];
search.addEventListener("input", () => {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const fits = (text) => words.every((word) => text.toLowerCase().includes(word));
  openedBySearch.forEach((details) => (details.open = false));
  all("tbody tr").forEach((row) => (row.hidden = !fits([...row.cells].map((cell) => cell.textContent).join(" "))));
  all(".plot").forEach((plot) => (plot.hidden = !fits(plot.textContent)));
  all(".flame button").forEach((frame) => frame.classList.toggle("missed", !fits(frame.textContent)));
  all(".scroll").forEach((table) => (table.hidden = !table.querySelector("tbody tr:not([hidden])")));
  openedBySearch = words.length ? all("details:not([open]):has(tbody tr:not([hidden]))") : [];
  openedBySearch.forEach((details) => (details.open = true));
  const rows = all("tbody tr:not([hidden])").length;
  document.getElementById("found").textContent = words.length ? `${rows} row${rows === 1 ? "" : "s"}` : "";
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});

for (const figure of all(".flame")) {
  const graph = figure.firstElementChild;
  const frames = all("button", graph);
  const read = (frame, name) => Number(frame.style.getPropertyValue(`--${name}`));
  const middle = (frame) => read(frame, "left") + read(frame, "width") / 2;
  const covers = (frame, place) => Math.abs(place - middle(frame)) <= read(frame, "width") / 2;
  const describe = (event) => event.target.title && (figure.querySelector("output").textContent = event.target.title);
  const zoom = (target) => {
    graph.style.setProperty("--from", read(target, "left"));
    graph.style.setProperty("--span", read(target, "width"));
    for (const frame of frames) {
      const isAbove = read(frame, "depth") < read(target, "depth");
      frame.hidden = !(isAbove ? covers(frame, middle(target)) : covers(target, middle(frame)));
    }
  };
  graph.addEventListener("mouseover", describe);
  graph.addEventListener("focusin", (event) => {
    describe(event);
    frames.forEach((frame) => (frame.tabIndex = frame === event.target ? 0 : -1));
  });
  graph.addEventListener("click", (event) => frames.includes(event.target) && zoom(event.target));
  graph.addEventListener("keydown", (event) => {
    const own = event.target;
    const row = (step) => frames.filter((frame) => !frame.hidden && read(frame, "depth") === read(own, "depth") + step);
    const moves = {
      ArrowLeft: () => row(0)[row(0).indexOf(own) - 1],
      ArrowRight: () => row(0)[row(0).indexOf(own) + 1],
      ArrowUp: () => row(-1).find((frame) => covers(frame, middle(own))),
      ArrowDown: () => row(1).find((frame) => covers(own, middle(frame))),
      Escape: () => zoom(frames[0]),
    };
    if (event.key in moves) {
      event.preventDefault();
      moves[event.key]()?.focus();
    }
  });
}
