// The controls for a form that the server has generated. They change its fields' values in place.

import { element, sentence } from "./dom.js";

export function formView({ summary, fields }, onchange) {
  const shown = fields.filter((field) => field.control !== "fixed");
  const row = (field) =>
    fieldView(field, (value) => {
      field.value = value;
      onchange();
    });
  const others = shown.filter((field) => !field.is_main);
  return element(
    "fieldset",
    { "aria-label": "Settings" },
    element("h2", {}, sentence(summary)),
    shown.filter((field) => field.is_main).map(row),
    others.length > 0 && element("details.more", {}, element("summary", {}, "More settings"), others.map(row)),
  );
}

function fieldView(field, set) {
  const id = crypto.randomUUID();
  const control = (CONTROLS[field.control] ?? typed)(field, set);
  const focusable = control.querySelector("summary") ?? control;
  focusable.id = id;
  focusable.setAttribute("aria-labelledby", `${id}-label`);
  focusable.setAttribute("aria-describedby", `${id}-help`);
  const label = element("label", { for: id, id: `${id}-label` }, field.label);
  const help = element("small", { id: `${id}-help` }, sentence(field.help));
  return element("div.field", {}, label, control, help);
}

function typed({ control, value, placeholder, bounds }, set) {
  const kind = control === "whole" ? { type: "number", min: bounds[0], max: bounds[1] } : { spellcheck: "false" };
  return element("input", { ...kind, value, placeholder, autocomplete: "off", oninput: (event) => set(event.target.value) });
}

function flag({ name, value }, set) {
  return element("input", { type: "checkbox", checked: Boolean(value), onchange: (event) => set(event.target.checked ? name : "") });
}

function choice({ choices, value }, set) {
  const offered = choices.some(({ sql }) => sql === value) ? choices : [{ sql: value, label: "choose…" }, ...choices];
  const options = offered.map(({ sql, label }) => element("option", { selected: sql === value }, label));
  return element("select", { onchange: (event) => set(offered[event.target.selectedIndex].sql) }, options);
}

function columns({ choices, value, placeholder, is_needed }, set) {
  const boxes = choices.map(({ sql }) => element("input", { type: "checkbox", checked: value.includes(sql) }));
  const chosen = () => choices.filter((_, at) => boxes[at].checked);
  const summary = element("summary");
  const sumUp = () => {
    const labels = chosen().map(({ label }) => label);
    summary.textContent = summary.title = labels.join(", ") || placeholder || (is_needed ? "choose…" : "none");
    summary.classList.toggle("unset", labels.length === 0);
  };
  sumUp();
  const list = element("div", {}, choices.map(({ label }, at) => element("label", {}, boxes[at], label)));
  const onchange = () => {
    sumUp();
    set(chosen().map(({ sql }) => sql));
  };
  const onkeydown = ({ key }) => {
    if (key !== "Escape") return;
    picker.open = false;
    summary.focus();
  };
  const picker = element("details.picker", { name: "picker", onchange, onkeydown }, summary, list);
  return picker;
}

const CONTROLS = { flag, choice, columns };

addEventListener("click", ({ target }) => {
  for (const picker of document.querySelectorAll(".picker[open]")) picker.open = picker.contains(target);
});
