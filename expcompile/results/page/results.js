"use strict";
// Users' text reaches the page only as textContent.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const tableRows = [...document.querySelectorAll("tbody tr")];
const COLOURS = ["#1f66c1", "#d9730d", "#2e8b57", "#c4314b", "#8661c5", "#0e9aa7", "#a8802c", "#d55fb0"];
const colour = (row) => COLOURS[row] ?? "#9aa3b2";
const short = (value) => (value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e7) ? (+value.toPrecision(6)).toExponential() : String(+value.toPrecision(7)));
const extent = (values) => values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

function add(parent, name, attributes = {}, text = "") {
  const node = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", name));
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return node;
}

// A scale gives each value a place from 0 to 1, and lists its ticks.
function numeric(values, isLog, margin = 0.05) {
  const stretch = isLog ? Math.log10 : Number;
  let [low, high] = extent(values.map(stretch));
  const room = (high - low) * margin || (high === low ? Math.abs(low) / 10 || 1 : 0);
  [low, high] = [low - room, high + room];
  const evenly = (from, to) => {
    const power = 10 ** Math.floor(Math.log10((to - from) / 5));
    const step = [1, 2, 5, 10].map((times) => times * power).find((size) => (to - from) / size <= 6);
    return Array.from({ length: 8 }, (_, index) => (Math.ceil(from / step) + index) * step).filter((tick) => tick <= to);
  };
  let ticks = isLog ? evenly(low, high).filter((power) => Math.abs(power - Math.round(power)) < 1e-9).map((power) => 10 ** power) : evenly(low, high);
  if (isLog && ticks.length < 2) ticks = evenly(10 ** low, 10 ** high);
  return { place: (value) => Math.max(0, (stretch(Math.max(value, isLog ? 10 ** low : -Infinity)) - low) / (high - low)), ticks, label: short };
}

function ofSetting(values) {
  const distinct = [...new Set(values)], [low, high] = extent(distinct);
  if (distinct.length > 6 && distinct.every((value) => typeof value === "number")) return numeric(distinct, low > 0 && high / low >= 50);
  distinct.sort((a, b) => (typeof a === "number" && typeof b === "number" ? a - b : String(a).localeCompare(b, "en", { numeric: true })));
  const ticks = distinct.filter((_, index) => index % Math.ceil(distinct.length / 6) === 0), room = Math.floor(36 / ticks.length);
  const label = (value) => (typeof value === "number" ? short(value) : value.length > room ? `${value.slice(0, room - 1)}…` : value);
  return { place: (value) => (distinct.indexOf(value) + 0.5) / distinct.length, ticks, label };
}

function chart(parent, height, title, across, up) {
  const svg = add(parent, "svg", { height, role: "img", "aria-label": `${byId("metric").value} by ${title}` });
  const left = 64, right = svg.getBoundingClientRect().width - 20, bottom = height - 42;
  const x = (value) => +(left + across.place(value) * (right - left)).toFixed(1);
  const y = (value) => +(bottom - up.place(value) * (bottom - 10)).toFixed(1);
  for (const tick of up.ticks) {
    add(svg, "line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) });
    add(svg, "text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, up.label(tick));
  }
  for (const tick of across.ticks) add(svg, "text", { x: x(tick), y: bottom + 18, "text-anchor": "middle" }, across.label(tick));
  add(svg, "text", { class: "title", x: (left + right) / 2, y: height - 5, "text-anchor": "middle" }, title);
  const mark = (row) => {
    const group = add(svg, "g", { "data-row": row, color: colour(row), class: data.rows[row].counts ? "" : "unfinished" });
    add(group, "title", {}, data.rows[row].label);
    return group;
  };
  return { x, y, mark };
}

function drawCurves(rows, metric, isLog, canShow) {
  const lines = rows.filter(({ lines }) => lines[metric]?.[1].some(canShow)).map(({ row, lines }) => [row, ...lines[metric]]);
  byId("curves").replaceChildren(lines.length ? "" : "This metric has no curve to draw.");
  if (!lines.length) return;
  const reached = lines.flatMap(([, , values, std]) => values.flatMap((value, at) => (canShow(value) ? [value - (std[at] ?? 0), value + (std[at] ?? 0)] : [])));
  const { x, y, mark } = chart(byId("curves"), 340, "step", numeric(lines.flatMap((line) => line[1]), false, 0), numeric(reached.filter(canShow), isLog));
  for (const [row, steps, values, std] of lines) {
    const group = mark(row), shown = [...steps.keys()].filter((at) => canShow(values[at]));
    const edge = (sign) => shown.map((at) => `${x(steps[at])},${y(values[at] + sign * std[at])}`);
    if (std.length) add(group, "polygon", { class: "band", points: [...edge(1), ...edge(-1).reverse()].join(" ") });
    const d = shown.map((at, index) => `${shown[index - 1] === at - 1 ? "L" : "M"}${x(steps[at])},${y(values[at])}h0`).join("");
    for (const name of ["line", "reach"]) add(group, "path", { class: name, d });
  }
}

function drawSettings(rows, metric, isLog, canShow) {
  const dots = rows.filter(({ counts, values }) => counts && canShow(values[metric]));
  byId("settings").replaceChildren();
  if (!dots.length) return;
  const ends = ({ values, std }) => [values[metric] - std[metric], values[metric] + std[metric]];
  const up = numeric(dots.flatMap(ends).filter(canShow), isLog);
  data.settings.forEach((name, index) => {
    const { x, y, mark } = chart(byId("settings"), 240, name, ofSetting(dots.map((dot) => dot.settings[index])), up);
    for (const dot of dots) {
      const group = mark(dot.row), cx = x(dot.settings[index]), [y1, y2] = ends(dot).map(y);
      if (dot.std[metric]) add(group, "line", { class: "line", x1: cx, x2: cx, y1, y2 });
      add(group, "circle", { cx, cy: y(dot.values[metric]), r: dot.row < COLOURS.length ? 5 : 3.5 });
    }
  });
}

function draw() {
  const metric = byId("metric").selectedIndex, isLog = byId("log").checked;
  const canShow = (value) => value !== null && (!isLog || value > 0);
  const rows = data.rows.map((one, row) => ({ ...one, row })).reverse(); // the best is drawn last, on top
  drawCurves(rows, metric, isLog, canShow);
  if (data.settings.length) drawSettings(rows, metric, isLog, canShow);
}

tableRows.forEach((node, row) => {
  node.dataset.row = row;
  node.querySelector(".key").style.borderColor = colour(row);
});
document.addEventListener("pointerover", (event) => {
  const row = event.target.closest("[data-row]")?.dataset.row;
  document.body.classList.toggle("pointing", row !== undefined);
  for (const node of document.querySelectorAll(".pointed")) node.classList.remove("pointed");
  for (const node of document.querySelectorAll(`[data-row="${row}"]`)) node.classList.add("pointed");
  byId("pointed").textContent = data.rows[row]?.label ?? "";
});
document.addEventListener("change", draw);
window.addEventListener("resize", draw);
draw();
