// Statements in colour. The server says what each part is, counting characters where JavaScript counts half-pairs.

import { post } from "./api.js";
import { element, fill } from "./dom.js";

const rolesOf = (text) => post("highlight", {}, JSON.stringify({ text })).catch(() => []);

function painted(text, roles, fault) {
  const characters = [...text, " "]; // A fault may lie at the very end.
  const looks = characters.map(() => "");
  for (const [start, end, role] of roles) looks.fill(role, start, end);
  for (let at = fault?.start; at < Math.max(fault?.end, fault?.start + 1); at++) looks[at] += " fault";
  const parts = [];
  for (let start = 0, end = 1; end <= characters.length; end++) {
    if (looks[end] === looks[start]) continue;
    parts.push(element("span", { class: looks[start] }, characters.slice(start, end).join("")));
    start = end;
  }
  return parts;
}

export function listing(text) {
  const view = element("pre.code", { tabindex: 0 }, text);
  rolesOf(text).then((roles) => fill(view, painted(text, roles)));
  return view;
}

/** A plain text area, whose letters are clear, lies over a coloured copy of its text. */
export class Editor {
  #copy = element("pre.code", { "aria-hidden": "true" });
  #area;
  #roles = [];
  #fault = null;

  constructor(onedit) {
    const oninput = () => {
      this.#changed();
      onedit();
    };
    this.#area = element("textarea.code", { "aria-label": "Statement", spellcheck: "false", autocapitalize: "off", oninput });
    this.view = element("div.editor", {}, element("div", {}, this.#copy, this.#area));
  }

  get text() {
    return this.#area.value;
  }

  set text(text) {
    this.#area.value = text;
    this.#changed();
  }

  /** Marks the place of an error, or with null clears the mark. */
  mark(fault) {
    this.#fault = fault?.start == null ? null : fault;
    this.#paint();
    this.#copy.querySelector(".fault")?.scrollIntoView({ block: "nearest" });
  }

  select({ start, end }) {
    const units = (count) => [...this.text].slice(0, count).join("").length;
    this.#area.focus();
    this.#area.setSelectionRange(units(start), units(end));
  }

  async #changed() {
    const text = this.text;
    this.mark(null);
    const roles = await rolesOf(text);
    if (text !== this.text) return;
    this.#roles = roles;
    this.#paint();
  }

  #paint() {
    fill(this.#copy, painted(this.text, this.#roles, this.#fault));
  }
}
