// A button for each point. A refresh only recolours the cells whose state has changed.
const MOST_NAMED = 24;

function build(parent, labels, columns, choose) {
  const cells = document.createElement("div");
  const isNamed = labels.length <= MOST_NAMED;
  const side = labels.length > 2000 ? 6 : labels.length > 300 ? 12 : 22;
  const fits = columns > 1 && columns <= (isNamed ? 4 : 600 / side) && labels.length / columns <= 600 / side;
  const width = isNamed ? `minmax(${fits ? 0 : 130}px, 1fr)` : `minmax(${fits ? 0 : side}px, ${side}px)`;
  cells.className = isNamed ? "cells named" : "cells";
  cells.style.gridTemplateColumns = `repeat(${fits ? columns : "auto-fill"}, ${width})`;
  cells.style.gridAutoRows = isNamed ? "auto" : `${labels.length > 5000 ? 3 : side}px`;
  labels.forEach((label, index) => {
    // Thousands of buttons are slow to lay out, and no use to a keyboard.
    const cell = cells.appendChild(document.createElement(labels.length > 300 ? "div" : "button"));
    cell.index = index;
    cell.classList.toggle("chosen", label === parent.chosen);
    if (isNamed) cell.textContent = label;
  });
  cells.onclick = ({ target }) => {
    if (target.index === undefined) return;
    const before = cells.querySelector(".chosen");
    before?.classList.remove("chosen");
    if (before !== target) target.classList.add("chosen");
    choose(before === target ? null : labels[target.index]);
  };
  const legend = Object.assign(document.createElement("div"), { className: "legend" });
  parent.grid?.cells.remove();
  parent.grid?.legend.remove();
  parent.append(legend, cells);
  return { cells, legend, labels };
}

export default function ({ parentElement, data, setStateValue }) {
  if (parentElement.labels !== data.labels) {
    const choose = (label) => setStateValue("chosen", (parentElement.chosen = label));
    parentElement.grid = build(parentElement, data.labels.split("\n"), data.columns, choose);
    parentElement.labels = data.labels;
  }
  const { cells, legend, labels } = parentElement.grid;
  const counts = data.legend.map(() => 0);
  [...cells.children].forEach((cell, index) => {
    const [state, colour] = data.legend[data.states[index]];
    counts[data.states[index]] += 1;
    if (cell.state !== state) {
      Object.assign(cell, { state, title: `${labels[index]}: ${state}` }).style.background = colour;
    }
  });
  legend.replaceChildren(
    ...data.legend.map(([state, colour], code) => {
      const entry = document.createElement("span");
      entry.textContent = `${counts[code].toLocaleString("en")} ${state.toLowerCase()}`;
      entry.style.borderColor = colour;
      return entry;
    }),
  );
}
