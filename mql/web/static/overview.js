// A table at a glance: how its file was read, and what each column holds.

import { textOf } from "./cells.js";
import { button, counted, element, withCommas } from "./dom.js";
import { listing } from "./editor.js";
import { offersView } from "./messages.js";
import { stepsView } from "./steps.js";

export function overview(table, { rows, columns, reading, steps }, app) {
  const shown = columns.length < table.columns.length ? `, of which the first ${columns.length} are shown` : "";
  const next = stepsView(steps, { table: table.name }, app);
  const size = `${counted(rows, "row")} · ${counted(table.columns.length, "column")}${shown}`;
  return element(
    "section.overview",
    { tabindex: 0, "aria-label": "Columns" },
    element("header", {}, element("h1", {}, table.name), element("p", {}, size), next, button("See the rows", () => app.seeRows())),
    reading && readingView(reading, app),
    element("ul.cards", {}, columns.map((column) => card(column, rows))),
  );
}

function readingView({ statement, notes, kinds }, app) {
  const note = ({ text, offers }) => element("li", {}, text, offersView(offers, (text) => app.readAgain(text)));
  const said = element("div", {}, element("h2", {}, "How the file was read"), element("ul", {}, notes.map(note)));
  const again = kinds.length > 0 && button("Read it another way", () => app.readAgain());
  return element("section.reading", {}, said, listing(`${statement};`), again);
}

function card(column, rows) {
  const { name, type, filled, distinct, bins } = column;
  const gaps = rows - filled;
  return element(
    "li",
    {},
    element("header", {}, element("h3", { title: name }, name), element("code", { title: type }, type)),
    bins.length ? histogram(column) : commonest(column),
    element(
      "footer",
      {},
      element("span", {}, `${withCommas(distinct)} distinct${type.endsWith("]") ? " items" : ""}`),
      Boolean(column.period) && element("span", {}, `by ${column.period}`),
      gaps > 0 && element("span.gaps", {}, `${withCommas(gaps)} missing`),
    ),
  );
}

function bar(selector, share, attributes = {}) {
  const made = element(selector, attributes);
  made.style.setProperty("--share", share);
  return made;
}

function histogram({ bins, least, greatest, period }) {
  const [low, high] = [least, greatest].map((end) => textOf(end, true)).map((end) => (period ? dateOf(end, period) : end));
  const bars = bins.map((count) => bar(count ? "i" : "i.none", count / Math.max(...bins), { title: counted(count, "value") }));
  return element(
    "div.histogram",
    {},
    element("div", { role: "img", "aria-label": `Values ${period ? `by ${period}` : "in equal ranges"}: ${bins.join(", ")}` }, bars),
    element("p", {}, element("span", {}, low), element("span", {}, high)),
  );
}

/** Over seconds or minutes, the times of day say more than the dates. */
const dateOf = (text, period) => text.replace(/^([\d-]{10}) ([\d:]{8}).*/, /second|minute/.test(period) ? "$2" : "$1");

function commonest({ commonest }) {
  const line = ([value, count]) => {
    const row = bar("li", count / commonest[0][1]);
    row.append(element("span", { title: textOf(value) }, textOf(value, true)), element("span", {}, withCommas(count)));
    return row;
  };
  return element("ol.commonest", {}, commonest.map(line));
}
