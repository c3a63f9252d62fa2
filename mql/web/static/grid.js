// A result's rows, a page at a time. The server sorts and cuts them.

import { get } from "./api.js";
import { cellsOf, isNumber, wholeText } from "./cells.js";
import { button, element, fill, roving, withCommas } from "./dom.js";

const PAGE = 50;

export class Grid {
  // As the API takes it.
  order = {};
  #offset = 0;
  #asked = 0;
  #body = element("tbody");
  #range = element("span", { role: "status" });
  #cut = element("p.cut", { role: "status" });
  #back = button("Previous", () => this.#turn(-PAGE));
  #forth = button("Next", () => this.#turn(PAGE));

  /** `onopen`, if there is one, gets the place of a row that is clicked. */
  constructor(result, onopen) {
    Object.assign(this, { result, onopen });
    this.heads = result.columns.map(({ name, type }, at) =>
      element(isNumber(type) ? "th.number" : "th", { scope: "col", title: type }, button(name, () => this.#sort(at))),
    );
    const table = element("table", {}, element("thead", {}, element("tr", {}, this.heads)), this.#body);
    this.scroller = element("div.rows", {}, table);
    const advice = element("span.advice", {}, onopen && result.rows > 0 && "Click a row to follow it up");
    const footer = element("footer", {}, advice, this.#range, result.rows > PAGE && [this.#back, this.#forth]);
    this.view = element("div.grid", {}, this.#cut, this.scroller, footer);
    roving(this.#body, "tr", ["ArrowUp", "ArrowDown"]);
    // The added columns are the answer, and would be out of sight beside a wide table.
    this.#load().then(() => (this.scroller.scrollLeft = this.heads[result.firstAdded]?.offsetLeft ?? 0));
  }

  #sort(column) {
    const was = this.heads[column].ariaSort;
    const [first, second] = isNumber(this.result.columns[column].type) ? ["descending", "ascending"] : ["ascending", "descending"];
    const now = was === first ? second : was === second ? null : first;
    this.heads.forEach((head, at) => (head.ariaSort = at === column ? now : null));
    this.order = now ? { sort: column, ...(now === "descending" && { desc: 1 }) } : {};
    this.#offset = 0;
    this.#load();
  }

  #turn(rows) {
    if (this.#offset + rows < 0 || this.#offset + rows >= this.result.rows) return;
    this.#offset += rows;
    this.#load();
  }

  async #load() {
    const [asked, offset, { id, columns, rows: total }] = [++this.#asked, this.#offset, this.result];
    const { rows, places, is_cut } = await get(`results/${id}/rows`, { offset, limit: PAGE, ...this.order });
    if (asked !== this.#asked) return;
    const makers = columns.map((column, at) => cellsOf(column, rows.map((row) => row[at]), this.result.pattern));
    // A text that is the whole result, such as a model's SQL, is there to be read and copied.
    if (total === 1 && columns.length === 1 && typeof rows[0][0] === "string") makers[0] = wholeText;
    const line = (row, at) => {
      const open = () => this.onopen(places[at]);
      const onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), open());
      const opening = this.onopen ? { tabindex: at ? -1 : 0, onclick: open, onkeydown } : {};
      return element("tr", opening, row.map((value, column) => makers[column](value)));
    };
    fill(this.#body, rows.map(line));
    this.scroller.scrollTop = 0;
    const [first, last, all] = [offset + 1, offset + rows.length, total].map(withCommas);
    this.#cut.textContent = is_cut ? `This sorts only these ${all} rows, which LIMIT kept. To sort all, change ORDER BY or LIMIT and run again.` : "";
    this.#range.textContent = total ? `${first}–${last} of ${all}` : "No rows";
    // Not `disabled`, which would drop the keyboard's focus.
    this.#back.ariaDisabled = offset === 0;
    this.#forth.ariaDisabled = offset + PAGE >= total;
  }
}
