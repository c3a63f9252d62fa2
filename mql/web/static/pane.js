// A statement with its Run button and what came of it, and beside it the form that writes it, if there is one.

import { get, perform } from "./api.js";
import { button, element, fill } from "./dom.js";
import { Editor } from "./editor.js";
import { formView, settled } from "./form.js";
import { CancellableMeter } from "./messages.js";
import { outcomeView, whyOld } from "./outcome.js";
import { statementOf } from "./statement.js";

export class Pane {
  static byView = new WeakMap();
  isUnsaved = false;
  // Those that the form was made for.
  columns = null;
  // The table that a run would replace with what its file holds.
  rereads = null;
  editor = new Editor(() => {
    this.isUnsaved = true;
    this.#setEdited(true);
  });
  #run = button(["Run", element("kbd", { "aria-hidden": "true" }, "Ctrl ↵")], () => this.run(), ".primary");
  #outcome = element("div.outcome");
  #old = element("div.old", { role: "status" });
  #lastRun = null;
  #side = element("div.side");
  #form = null;
  #controls = null;
  #edited = element(
    "div.edited",
    { hidden: true },
    "You have edited the statement, so the form leaves it alone.",
    button("Go back to the form", () => {
      this.#write();
      this.#controls.querySelector("input, select, summary").focus();
    }),
  );

  /** `ondone` is called after each run that succeeds. */
  constructor(app, ondone = null) {
    Object.assign(this, { app, ondone });
    this.say("Press Run, and the result appears here.");
    const onkeydown = (event) => {
      const isInForm = event.target.matches(".field > input");
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey || isInForm)) return;
      event.preventDefault();
      this.run();
    };
    const work = element("div.work", {}, element("div.statement", {}, this.editor.view, this.#run), this.#old, this.#outcome);
    this.view = element("div.task", { onkeydown }, this.#side, work);
    Pane.byView.set(this.view, this);
  }

  /** What `recall` needs after a reload. */
  get memory() {
    const { isUnsaved, columns, rereads, face } = this;
    const [text, isEdited] = [this.editor.text, !this.#edited.hidden];
    return { own: { isUnsaved, columns, rereads, face }, text, isEdited, form: this.#form, run: this.#lastRun };
  }

  async recall({ own, text, isEdited, form, run }) {
    Object.assign(this, own);
    if (form) this.setForm(form);
    if (isEdited) this.setText(text);
    if (!run) return;
    const kept = (run.results ?? []).filter(({ id }) => id).map(({ id }) => get(`results/${id}/rows`, { limit: 0 }));
    const isKept = (await Promise.allSettled(kept)).every(({ status }) => status === "fulfilled");
    if (isKept) this.#show(run);
    else this.say("The result is no longer kept. Press Run to get it again.");
    this.markIfOld();
  }

  /** Takes a form for the table's present columns. The user's own words stay. */
  renewForm(form, columns) {
    const own = !this.#edited.hidden && this.editor.text;
    this.columns = columns;
    this.setForm(form);
    if (own) this.setText(own);
  }

  markIfOld() {
    const reason = this.#lastRun && whyOld(this.#lastRun, this.editor.text, this.app.state.tables);
    const said = reason ? `This result is old. ${reason} since it was made.` : "";
    if (said === (this.#old.firstChild?.textContent ?? "")) return;
    fill(this.#old, reason && [element("p", {}, said), button("Run again", () => (this.#run.focus(), this.run()))]);
  }

  setForm(form, above = null) {
    this.#form = form;
    this.#controls?.remove();
    this.#controls = formView(form, () => this.#write());
    if (!this.#side.hasChildNodes()) fill(this.#side, this.#edited, above);
    this.#side.append(this.#controls);
    this.#write();
    return this;
  }

  /** In the place of a result. */
  say(text) {
    fill(this.#outcome, element("p.empty", {}, text));
  }

  setText(text) {
    this.editor.text = text;
    this.#setEdited(true);
    return this;
  }

  /** Says whether it succeeded. */
  async run(mayDiscard = false) {
    if (this.rereads && !mayDiscard && (await this.#asksBeforeRereading())) return false;
    if (this.#run.ariaDisabled === "true") return false;
    const meter = new CancellableMeter("Running");
    this.#run.ariaDisabled = true;
    this.editor.mark(null);
    this.#lastRun = null;
    this.markIfOld();
    fill(this.#outcome, meter.view);
    await settled(this.#form);
    const text = this.editor.text;
    const query = { keeps: this.#form?.keeps ?? "" };
    const job = await perform("run", query, JSON.stringify({ text }), (job) => meter.show(job)).catch((error) => ({ error }));
    this.#run.ariaDisabled = false;
    if (document.activeElement === meter.stop) this.#run.focus();
    if (text === this.editor.text && !job.error) this.isUnsaved = false;
    this.#show({ ...job, text });
    await this.app.afterRun();
    this.markIfOld();
    if (!job.error) this.ondone?.();
    return !job.error;
  }

  async #asksBeforeRereading() {
    await this.app.refresh();
    const table = this.app.state.tables.find(({ name }) => name === this.rereads);
    if (!table || table.is_as_read) return false;
    const said = `${table.name} has been changed since its file was read. Reading the file again undoes those changes.`;
    const keep = button("Keep the table", () => this.app.go({ table: table.name, task: "columns" }));
    const replace = button("Replace it", () => (this.#run.focus(), this.run(true)));
    fill(this.#outcome, element("div.question", { role: "alert" }, element("p", {}, said), keep, replace));
    keep.focus();
    return true;
  }

  #show(run) {
    const { error, text } = (this.#lastRun = run);
    const isSameText = text === this.editor.text;
    if (error && isSameText && run.state !== "cancelled") this.editor.mark(error);
    const locate = isSameText && (() => this.editor.select(error));
    fill(this.#outcome, outcomeView(run, this, locate, (offered) => this.setText(offered).run()));
  }

  #write() {
    this.editor.text = statementOf(this.#form);
    this.#setEdited(false);
  }

  /** The form would overwrite the user's own words. */
  #setEdited(isEdited) {
    this.#edited.hidden = !isEdited;
    if (this.#controls) this.#controls.inert = isEdited;
    this.markIfOld();
  }
}
