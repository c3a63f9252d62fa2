// The controls for a form that the server has generated. They change its fields' values in place.

import { post } from "./api.js";
import { element, sentence } from "./dom.js";

/** `task` is a task's name or a statement's title. `values` are SQL, by the names of fields. */
const fetchForm = ({ task, table, values = {} }) => post("form", { task, table: table ?? "" }, JSON.stringify({ values }));

const following = new WeakMap();

/** Waits until the fields have followed the last choice, or failed to. */
export async function settled(form) {
  const last = following.get(form);
  await last?.catch(() => {});
  if (following.get(form) !== last) await settled(form);
}

export function formView(form, onchange) {
  const views = new Map();
  const chosen = form.request?.values ?? {};
  let asked = 0;
  const row = (field) => {
    const set = (value) => {
      chosen[field.name] = field.value = value;
      onchange();
      if (form.request && field.choices.length) following.set(form, follow());
    };
    return views.set(field, fieldView(field, set)).get(field);
  };
  // A choice may change what the other fields offer, and the guesses in those that the user has left alone.
  const follow = async () => {
    const [turn, values] = [++asked, { ...chosen }];
    const { fields } = await fetchForm({ ...form.request, values });
    if (turn !== asked) return;
    for (const [at, field] of form.fields.entries()) {
      const { control, choices, is_offered } = fields[at];
      const value = chosen[field.name] === values[field.name] ? fields[at].value : field.value;
      const before = JSON.stringify(field);
      Object.assign(field, { control, choices, is_offered, value });
      if (JSON.stringify(field) !== before && views.has(field)) renew(views.get(field), row(field));
    }
    onchange();
  };
  const shown = form.fields.filter((field) => field.control !== "fixed" && !field.is_settled);
  const others = shown.filter((field) => !field.is_main);
  return element(
    "fieldset",
    { "aria-label": "Settings" },
    element("h2", {}, sentence(form.summary)),
    shown.filter((field) => field.is_main).map(row),
    others.length > 0 && element("details.more", {}, element("summary", {}, "More settings"), others.map(row)),
  );
}

/** The user may have moved on to this field while its new state was being fetched. */
function renew(old, fresh) {
  const hadFocus = old.contains(document.activeElement);
  const wasOpen = Boolean(old.querySelector(".picker[open]"));
  old.replaceWith(fresh);
  fresh.querySelector(".picker")?.toggleAttribute("open", wasOpen);
  if (hadFocus) fresh.querySelector("summary, input, select, textarea").focus();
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
  return element("div.field", { hidden: !field.is_offered }, label, control, help);
}

function typed({ control, value, placeholder, bounds }, set) {
  const kind = control === "whole" ? { type: "number", min: bounds[0], max: bounds[1] } : { spellcheck: "false" };
  return element("input", { ...kind, value, placeholder, autocomplete: "off", oninput: (event) => set(event.target.value) });
}

function statement({ value }, set) {
  return element("textarea", { spellcheck: "false", oninput: (event) => set(event.target.value) }, value);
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

const CONTROLS = { statement, flag, choice, columns };

addEventListener("click", ({ target }) => {
  for (const picker of document.querySelectorAll(".picker[open]")) picker.open = picker.contains(target);
});
