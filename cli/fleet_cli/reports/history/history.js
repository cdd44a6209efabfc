"use strict";
const { runs, cells, texts } = JSON.parse(document.getElementById("data").textContent);
const [filter, kind, count, list, more] = ["filter", "kind", "count", "cells", "more"].map((id) => document.getElementById(id));
const BATCH = 40, WIDTH = 540, LEFT = 62, RIGHT = WIDTH - 8, TOP = 18;
const SCALES = {
  s: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]],
  B: [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]],
};

function add(parent, tag, attributes = {}, text = "") {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = parent.appendChild(document.createElementNS(space, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function figure(value, unit) {
  if (unit === "×") return `${value.toFixed(2)}×`;
  const scales = Object.hasOwn(SCALES, unit) ? SCALES[unit] : [[1, unit]];
  const [size, name] = scales.find(([least]) => value >= 0.9995 * least) ?? scales.at(-1);
  return `${Number((value / size).toPrecision(3))} ${name}`.trim();
}

const across = (run) => LEFT + ((RIGHT - LEFT) * (run + 0.5)) / runs.length;
const median = (values) => [...values].sort((a, b) => a - b)[values.length >> 1];

// The axis spans at least a fifth of the figures, so that a flat history looks flat.
function axis(values, bottom) {
  const least = Math.min(...values), most = Math.max(...values), pad = Math.max(0, (most || 1) / 5 - (most - least)) / 2;
  const low = Math.max(Math.min(0, least), least - pad), high = most + pad;
  return { ticks: [low, (low + high) / 2, high], up: (value) => bottom - ((bottom - TOP) * (value - low)) / (high - low) };
}

function plot(card, cell, values, unit, title) {
  const height = cell.ratios ? 110 : 150, bottom = height - 20;
  const svg = add(card, "svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": `${cell.name} ${title}` });
  const path = (name, parts) => add(svg, "path", { class: name, d: parts.join("") });
  const points = cell.runs.map((run, n) => [run, values[n]]), measured = points.filter(([, value]) => value !== null);
  add(svg, "text", { x: LEFT, y: 11 }, title);
  add(svg, "text", { x: LEFT, y: height - 3 }, runs[0][1].slice(0, 10));
  add(svg, "text", { x: RIGHT, y: height - 3, "text-anchor": "end" }, runs.at(-1)[1].slice(0, 10));
  path("lacking", points.filter(([, value]) => value === null).map(([run]) => `M${across(run) - 3} ${bottom - 3}l6 6m0 -6l-6 6`));
  if (!measured.length) return svg;
  const { ticks, up } = axis(measured.map(([, value]) => value), bottom);
  path("rules", ticks.map((tick) => `M${LEFT} ${up(tick)}H${RIGHT}`));
  for (const tick of ticks) add(svg, "text", { x: LEFT - 6, y: up(tick) + 4, "text-anchor": "end" }, figure(tick, unit));
  path("runs", measured.map(([run, value]) => `M${across(run)} ${up(value)}h0`));
  const edges = [0, ...cell.steps.map((step) => step.after), runs.length];
  path("levels", edges.slice(1).map((end, n) => {
    const level = measured.filter(([run]) => edges[n] <= run && run < end);
    return level.length ? `M${across(level[0][0])} ${up(median(level.map(([, value]) => value)))}H${across(level.at(-1)[0])}` : "";
  }));
  for (const step of cell.steps) path(`mark ${step.tone}`, [`M${across((step.before + step.after) / 2)} ${TOP}V${bottom}`]);
  return svg;
}

function describe(cell, n) {
  const [id, time] = runs[cell.runs[n]], value = cell.values[n], ratio = cell.ratios?.[n];
  const figures = [value === null ? "no trials" : figure(value, cell.unit), ratio && figure(ratio, "×")];
  return [time, id, ...figures, texts[cell.notes[n]]].filter(Boolean).join(" · ");
}

function draw(cell) {
  const card = add(list, "article", { class: "history" });
  add(card, "h2", {}, cell.name);
  const plots = [plot(card, cell, cell.values, cell.unit, "")];
  if (cell.ratios) plots.push(plot(card, cell, cell.ratios, "×", `ratio to ${cell.baseline}`));
  const readout = add(card, "p", { class: "readout" }, describe(cell, cell.runs.length - 1));
  for (const svg of plots) {
    const cursor = add(svg, "path", { class: "cursor" });
    svg.onpointermove = (event) => {
      const box = svg.getBoundingClientRect(), x = ((event.clientX - box.left) * WIDTH) / box.width;
      const distances = cell.runs.map((run) => Math.abs(across(run) - x)), n = distances.indexOf(Math.min(...distances));
      readout.textContent = readout.title = describe(cell, n);
      cursor.setAttribute("d", `M${across(cell.runs[n])} ${TOP}V${svg.viewBox.baseVal.height - 20}`);
    };
    svg.onpointerleave = () => cursor.removeAttribute("d");
  }
  for (const step of cell.steps) {
    const note = add(card, "div", { class: `step ${step.tone}` });
    add(note, "strong", {}, step.verdict);
    note.append(` at ${runs[step.after][1]}, from run ${runs[step.before][0]} to ${runs[step.after][0]}`);
    add(note, "div", {}, `Changed: ${texts[step.changes]}`);
    add(note, "pre", {}, step.command);
  }
}

let chosen = [];

function showMore() {
  const shown = list.childElementCount;
  chosen.slice(shown, shown + BATCH).forEach(draw);
  more.hidden = list.childElementCount === chosen.length;
}

function choose() {
  const words = filter.value.toLowerCase().split(/\s+/);
  chosen = cells.filter((cell) => {
    const text = [cell.name, ...cell.steps.map((step) => texts[step.changes])].join(" ").toLowerCase();
    const isOfKind = !kind.value || cell.steps.some((step) => ["step", step.tone].includes(kind.value));
    return isOfKind && words.every((word) => text.includes(word));
  });
  count.textContent = `${chosen.length.toLocaleString("en")} of ${cells.length.toLocaleString("en")}`;
  list.replaceChildren();
  showMore();
}

filter.oninput = kind.onchange = choose;
more.onclick = showMore;
new IntersectionObserver((entries) => entries.at(-1).isIntersecting && showMore(), { rootMargin: "800px" }).observe(more);
choose();
