// Which table and task are in sight. Each keeps its form, statement and result while another is shown, and through a reload.

import { cancel, get, succeed } from "./api.js";
import { element, fill, sentence, switcher } from "./dom.js";
import { notePlace, placeInAddress, recallPanes, rememberPanes } from "./memory.js";
import { failureView, Meter } from "./messages.js";
import { modelView } from "./model.js";
import { drawNavigation } from "./navigation.js";
import { overview } from "./overview.js";
import { Pane } from "./pane.js";

const stage = document.getElementById("pane");
const otherTabs = new BroadcastChannel("runs");

// There is one Query for all tables, so that its text is never left behind with one of them.
const keyOf = ({ table, task, id }) => id ?? (task === "query" ? task : JSON.stringify([table, task]));
const firstQuery = (table) => (table ? `SELECT * FROM ${table.sql} LIMIT 1000;` : "SELECT 6 * 7 AS answer;");

export class App {
  state = null;
  place = placeInAddress();
  // By `keyOf`, the last shown last.
  #panes = new Map();
  // The same, as they were before a reload.
  #recalled = recallPanes();
  #viewsApart = new Map();
  #reading = null;
  // Counts the moves, so that a slow answer cannot replace what the user has since turned to.
  #moves = 0;

  constructor(welcome) {
    this.welcome = welcome;
    notePlace(this.place, true);
    addEventListener("popstate", () => this.go(placeInAddress(), true));
    addEventListener("pagehide", () => {
      rememberPanes([...this.#recalled, ...[...this.#panes].map(([key, pane]) => [key, pane.memory])]);
    });
    // Another tab, or a program, may have changed the tables.
    otherTabs.onmessage = () => this.refresh();
    addEventListener("focus", () => this.refresh());
  }

  get #table() {
    return this.state.tables.find(({ name }) => name === this.place.table);
  }

  async refresh() {
    const [state, before] = [await get("state"), this.state];
    if (before?.version >= state.version) return;
    const was = before && this.#table;
    this.state = state;
    for (const pane of this.#panes.values()) pane.markIfOld();
    const [{ task }, now] = [this.place, this.#table];
    const isOwnTask = task !== "query" && task !== "apart";
    const hasOtherColumns = isOwnTask && JSON.stringify(was?.columns) !== JSON.stringify(now?.columns);
    if (!before || task === "columns" || (was && !now) || hasOtherColumns) this.go(this.place, true);
    else drawNavigation(this, (place) => this.go(place));
  }

  afterRun() {
    otherTabs.postMessage(null);
    return this.refresh();
  }

  /** Gives the pane that is then in sight, if it is one. With `replaces`, Back does not return to the present place. */
  async go(wanted, replaces = false) {
    const place = this.#nearest(wanted);
    const move = this.#moveTo(place, replaces);
    const isCurrent = () => move === this.#moves;
    const [{ table, task, id }, key] = [place, keyOf(place)];
    if (this.#viewsApart.has(id)) return void fill(stage, this.#viewsApart.get(id));
    if (!table && task === "columns") return void fill(stage, this.welcome);
    try {
      const pane = this.#panes.get(key) ?? new Pane(this);
      if (this.#recalled.has(key)) await pane.recall(this.#recalled.get(key));
      if (task === "query") {
        if (this.#isFirstQuery(pane.editor.text)) pane.setText(firstQuery(this.#table));
      } else if (task !== "apart" && pane.columns !== JSON.stringify(this.#table.columns)) {
        if (task === "columns" && this.#table.kind === "model") {
          const view = await modelView(this.#table, this);
          return void (isCurrent() && fill(stage, view));
        }
        const survey = await this.#survey(isCurrent);
        if (!isCurrent()) return;
        this.#reading = survey.reading;
        if (task === "columns") return void fill(stage, overview(this.#table, survey, this));
        pane.renewForm(await get("form", { table, task }), JSON.stringify(this.#table.columns));
      }
      if (!isCurrent()) return;
      this.#keep(key, pane);
      if (!pane.view.isConnected) fill(stage, pane.view);
      return pane;
    } catch (error) {
      if (isCurrent()) fill(stage, failureView(error));
    }
  }

  /** Shows what belongs to no task. Back returns to it, and if it is a pane's view, so does a reload. */
  showApart(view, table = null) {
    const id = [...this.#viewsApart].find(([, known]) => known === view)?.[0] ?? crypto.randomUUID().slice(0, 8);
    const place = { table, task: "apart", id };
    this.#viewsApart.set(id, view);
    if (Pane.byView.has(view)) this.#keep(keyOf(place), Pane.byView.get(view));
    this.#moveTo(place);
    fill(stage, view);
  }

  async query(text) {
    const pane = await this.go({ table: this.place.table, task: "query" });
    // What the user has typed there and not yet run is in no script, so it stays as a comment.
    return pane.setText(pane.isUnsaved ? `${text}\n\n${pane.editor.text.replace(/^/gm, "-- ")}` : text).run();
  }

  seeRows() {
    return this.query(firstQuery(this.#table));
  }

  /** Runs a statement that makes a table, and then shows that. Says whether it succeeded. */
  load(text, table) {
    const known = this.state.tables.map(({ name }) => name);
    const pane = new Pane(this, () => {
      // The user may have edited the name.
      const made = this.state.tables.map(({ name }) => name).filter((name) => !known.includes(name));
      if (pane.view.isConnected) this.go({ table: made.includes(table) ? table : made[0], task: "columns" }, true);
    });
    this.showApart(pane.view);
    return pane.setText(text).run();
  }

  /** Opens the form for LOAD, or with a statement runs that. */
  async readAgain(text) {
    const { table } = this.place;
    const { kind: first, kinds } = this.#reading;
    const pane = new Pane(this, () => pane.view.isConnected && this.go({ table, task: "columns" }, true));
    const formFor = (task) => get("form", { table, task });
    const choices = kinds.map((kind) => [kind, sentence(kind.toLowerCase())]);
    const choice = switcher("Read it as", choices, first, async (kind) => pane.setForm(await formFor(kind)));
    pane.rereads = table;
    if (kinds.length) pane.setForm(await formFor(first), choice);
    this.showApart(pane.view, table);
    choice.querySelector("[aria-pressed=true]")?.focus();
    if (text) pane.setText(text).run();
  }

  #isFirstQuery(text) {
    return !text || [undefined, ...this.state.tables].some((table) => text === firstQuery(table));
  }

  /** A place in the address or in the browser's history may be no more. */
  #nearest({ table = null, task, id }) {
    const { tables, tasks } = this.state;
    const known = tables.find(({ name }) => name === table)?.name ?? null;
    const isKept = this.#viewsApart.has(id) || [this.#panes, this.#recalled].some((panes) => panes.has(keyOf({ id })));
    if (task === "query" || (task === "apart" && id && isKept)) return { table: known, task, id };
    if (known && tasks.some(({ name }) => name === task)) return { table, task };
    return { table: known ?? tables[0]?.name ?? null, task: "columns" };
  }

  #keep(key, pane) {
    this.#recalled.delete(key);
    this.#panes.delete(key);
    this.#panes.set(key, pane);
  }

  #moveTo(place, replaces = false) {
    this.place = place;
    notePlace(place, replaces);
    drawNavigation(this, (place) => this.go(place));
    return ++this.#moves;
  }

  async #survey(isWanted) {
    const meter = new Meter("Looking at the columns");
    fill(stage, element("div.outcome", {}, meter.view));
    const onprogress = (job) => (isWanted() ? job.state === "waiting" && meter.show(job) : cancel(job.id));
    return succeed("describe", { table: this.place.table }, undefined, onprogress);
  }
}
