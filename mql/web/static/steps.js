// The next steps after a result, a row, a model or a table. The server lists them, and gives the form of each.

import { succeed } from "./api.js";
import { button, drawer, element, fill, switcher } from "./dom.js";
import { failureView, Meter } from "./messages.js";
import { Pane } from "./pane.js";
import { statementOf } from "./statement.js";

/** `about` says what is followed: a `table`, or a `result` and perhaps a row or a stretch of it. */
export const fetchSteps = (about) => succeed("steps", about);

export const stepsAfter = ({ steps }, occasion) => steps.filter(({ after }) => after === occasion);

export function stepsView(steps, about, app) {
  const one = (step) => {
    const own = button(step.label, async () => {
      if (own.ariaBusy === "true") return;
      own.ariaBusy = true;
      await take(step, about, app).finally(() => (own.ariaBusy = false));
    });
    return own;
  };
  return steps.length > 0 && element("div.steps", { role: "group", "aria-label": "Next steps" }, steps.map(one));
}

/** A step that changes something waits for Run, and then shows what it has made. */
async function take({ name, warning }, about, app) {
  const { form } = await fetchSteps({ ...about, step: name });
  const known = app.state.tables.map(({ name }) => name);
  const ondone = () => {
    const names = app.state.tables.map(({ name }) => name);
    const made = names.find((name) => !known.includes(name));
    if (warning && pane.view.isConnected && (made || names.length < known.length)) app.go({ table: made, task: "columns" }, true);
    pane.view.querySelector(".download button")?.click();
  };
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const pane = showForm(app, { ...form, keeps: warning && about.result }, ondone);
  if (warning) pane.say(`${warning} Press Run to go ahead.`);
  else pane.run();
}

/** Opens it in the place of what is in sight, and gives its pane, which has a way back. `ondone` follows each run that succeeds. */
function showForm(app, form, ondone) {
  const [place, view] = [app.place, document.getElementById("pane").firstElementChild];
  const goBack = () => (place.task === "apart" ? app.showApart(view, place.table) : app.go(place));
  const pane = new Pane(app, ondone).setForm(form, button("Back", goBack, ".link.back"));
  app.showApart(pane.view, place.table);
  (pane.view.querySelector("fieldset > .field :is(input, select, textarea, summary)") ?? pane.view.querySelector(".primary")).focus();
  return pane;
}

/** Shows a step's pane in `place`, and runs it. Of several calls, the last wins. */
export async function runStep(place, about, app) {
  const meter = new Meter("Running");
  fill(place, element("div.outcome", {}, meter.view));
  const { form, pattern, failure } = await fetchSteps(about).catch((failure) => ({ failure }));
  if (!meter.view.isConnected) return;
  if (failure) return void fill(place, failureView(failure));
  const pane = Object.assign(new Pane(app), { pattern });
  fill(place, (form.fields.length ? pane.setForm(form) : pane.setText(statementOf(form))).view);
  await pane.run();
}

/** They open over the result, so that the next row is close at hand. */
export function showRowSteps(title, steps, about, app) {
  const place = element("div.step-pane");
  const show = (step) => runStep(place, { ...about, step }, app);
  const choices = steps.map(({ name, label }) => [name, label]);
  drawer(title, steps.length > 1 && switcher("Next steps", choices, steps[0].name, show), place).classList.add("wide");
  show(steps[0].name);
}
