"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
});

// Each shows the first rows of one long table again, after their order or their choice has changed.
const recounts = [];
const recountAll = () => recounts.forEach((recount) => recount());

const collator = new Intl.Collator(undefined, { numeric: true });
for (const button of all("th button")) {
  button.addEventListener("click", () => {
    const head = button.parentElement;
    const body = head.closest("table").tBodies[0];
    const isNumeric = head.classList.contains("number");
    const order = head.getAttribute("aria-sort");
    const isRising = order ? order === "descending" : !isNumeric;
    const keyOf = (cell) => (isNumeric ? cell.dataset.n && Number(cell.dataset.n) : cell.textContent || undefined);
    const keyed = [...body.rows].map((row) => [keyOf(row.cells[head.cellIndex]), row]);
    const compare = ([a], [b]) => {
      // Rows without a value go last in either order.
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      return (isRising ? 1 : -1) * (isNumeric ? a - b : collator.compare(a, b));
    };
    all("th", head.parentElement).forEach((other) => other.removeAttribute("aria-sort"));
    head.setAttribute("aria-sort", isRising ? "ascending" : "descending");
    body.replaceChildren();
    keyed.sort(compare).forEach(([, row]) => body.append(row));
    recountAll();
  });
}

const wordsIn = (input) => input.value.toLowerCase().split(/\s+/).filter(Boolean);
const hasAll = (text, words) => words.every((word) => text.toLowerCase().includes(word));
const rowText = (row) => [...row.cells].map((cell) => cell.textContent).join(" ");
const rowCount = (count) => `${count} row${count === 1 ? "" : "s"}`;

for (const filter of all(".filter")) {
  const [input, status, showAll] = filter.children;
  const body = filter.nextElementSibling.querySelector("tbody");
  let most = Number(filter.dataset.rows);
  const recount = () => {
    const left = all("tr:not([hidden], .filtered)", body);
    left.forEach((row, place) => row.classList.toggle("beyond", place >= most));
    showAll.hidden = left.length <= most;
    status.textContent = (showAll.hidden ? "" : `the first ${most} of `) + rowCount(left.length);
  };
  input.addEventListener("input", () => {
    const words = wordsIn(input);
    all("tr", body).forEach((row) => row.classList.toggle("filtered", !hasAll(rowText(row), words)));
    recount();
  });
  showAll.addEventListener("click", () => {
    most = Infinity;
    recount();
  });
  recounts.push(recount);
  recount();
}

// The search leaves the subpages alone, since its box is not shown with them.
const searched = (selector) => all(`:is(header, main) ${selector}`);
const search = document.getElementById("search");
let openedBySearch = [];
search.addEventListener("input", () => {
  const words = wordsIn(search);
  const fits = (text) => hasAll(text, words);
  openedBySearch.forEach((details) => (details.open = false));
  searched("tbody tr").forEach((row) => (row.hidden = !fits(rowText(row))));
  searched(".plot").forEach((plot) => (plot.hidden = !fits(plot.textContent)));
  searched(".flame button").forEach((frame) => frame.classList.toggle("missed", !fits(frame.textContent)));
  searched(".scroll").forEach((table) => (table.hidden = !table.querySelector("tbody tr:not([hidden])")));
  openedBySearch = words.length ? searched("details:not([open]):has(tbody tr:not([hidden]))") : [];
  openedBySearch.forEach((details) => (details.open = true));
  recountAll();
  const rows = searched("tbody tr:not([hidden], .filtered)").length;
  document.getElementById("found").textContent = words.length ? rowCount(rows) : "";
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input") && search.checkVisibility()) {
    event.preventDefault();
    search.focus();
  }
});

// Leaving a subpage by its link returns to the place that the reader came from.
let cameFrom = null;
document.querySelector("main").addEventListener("click", (event) => (cameFrom = event.target.closest("td a") ?? cameFrom));
addEventListener("hashchange", () => {
  if (document.querySelector(".subpage:target")) scrollTo(0, 0);
  else if (!location.hash) cameFrom?.focus();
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
