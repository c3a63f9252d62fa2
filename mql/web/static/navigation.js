// The list of tables and the row of tasks.

import { button, element, fill, roving } from "./dom.js";

const [tables, tabs, heading] = ["tables", "tabs", "database"].map((id) => document.getElementById(id));
roving(tabs, "button", ["ArrowLeft", "ArrowRight"]);

export function drawNavigation({ state, place }, go) {
  heading.textContent = `Tables ${state.database ? `in ${state.database}` : "in memory"}`;
  const entry = ({ name, kind }) => {
    const label = [element("span", {}, name), kind !== "table" && element("small", {}, kind)];
    const made = button(label, () => go({ table: name, task: "columns" }));
    return Object.assign(made, { title: name, ariaCurrent: name === place.table });
  };
  redraw(tables, state.tables.length ? state.tables.map(entry) : [element("p", {}, "None yet")]);

  const own = [{ name: "columns", label: place.table ? "Columns" : "Start" }, { name: "query", label: "Query" }];
  const all = [...own, ...(place.table ? state.tasks : [])];
  const current = all.some(({ name }) => name === place.task) ? place.task : "columns";
  const tab = ({ name, label }) => {
    const made = button(label, () => go({ table: place.table, task: name }));
    return Object.assign(made, { role: "tab", ariaSelected: name === current, tabIndex: name === current ? 0 : -1 });
  };
  redraw(tabs, all.map(tab));
}

/** The keyboard's focus stays where it was. */
function redraw(container, children) {
  const focused = [...container.children].indexOf(document.activeElement);
  fill(container, children).children[focused]?.focus();
}
