// Values as a person reads them best. A column's name and type decide.

import { counted, element, withCommas } from "./dom.js";

const NUMBER = /^(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\))$/;
const MOST_ITEMS = 40;
const MOST_OTHERS = 6;
const MOST_OTHERS_A_STEP = 2;
const MOST_STEPS = 8;
const SIDES = new Map([["lhs", "div.part"], ["rhs", "div.part.follows"]]);
const LONGEST = 300;
const LONGEST_ALONE = 100_000;

export const isNumber = (type) => NUMBER.test(type);
const isFloat = (type) => /^(FLOAT|DOUBLE)/.test(type);

export function textOf(value, rounded = false) {
  if (value === null) return "NULL";
  if (Array.isArray(value)) return `[${value.map((item) => textOf(item, rounded)).join(", ")}]`;
  if (typeof value === "object") {
    return `{${Object.entries(value).map(([key, item]) => `${key}: ${textOf(item, rounded)}`).join(", ")}}`;
  }
  if (!rounded || typeof value !== "number" || Number.isInteger(value)) return String(value);
  return String(Number(Math.abs(value) < 1 ? value.toPrecision(3) : value.toFixed(3)));
}

/**
 * Gives the function that makes a column's cells. Its numbers share their decimal places, so that the points line up.
 * The items of a `pattern` are marked in the baskets that were found for it.
 */
export function cellsOf({ name, type }, values, pattern = []) {
  const marked = new Set(pattern.flat().map((item) => textOf(item)));
  const isPlain = (value) => typeof value === "number" && (value === 0 || (Math.abs(value) >= 1e-4 && Math.abs(value) < 1e15));
  const plain = isFloat(type) ? values.filter(isPlain) : [];
  const most = plain.some((value) => value && Math.abs(value) < 0.1) ? 4 : 3;
  const places = [0, 1, 2, 3].find((n) => plain.every((value) => value === Number(value.toFixed(n)))) ?? most;
  return (value) => {
    if (value === null) return element(`td.null${isNumber(type) ? ".number" : ""}`, {}, "NULL");
    if (isNumber(type)) {
      let text = textOf(value);
      if (isFloat(type) && typeof value === "number") text = isPlain(value) ? value.toFixed(places) : value.toExponential(2);
      return element("td.number", { title: textOf(value) }, text.replace("Infinity", "∞"));
    }
    if (!Array.isArray(value)) return element("td.text", {}, cut(textOf(value)));
    if (isFloat(type) && value.length > 8 && !Array.isArray(value[0])) return element("td", {}, sparkline(value));
    if (marked.size && Array.isArray(value[0])) return element("td.list", {}, element("div", {}, history(value, pattern)));
    if (marked.size) return element("td.list", {}, element("div", {}, around(value, marked)));
    return element("td.list", {}, element(SIDES.get(name) ?? "div", {}, items(value)));
  };
}

const cut = (text, most = LONGEST) => (text.length > most ? `${text.slice(0, most)}…` : text);
export const wholeText = (text) => element("td.code", {}, cut(text, LONGEST_ALONE));

const isStruct = (value) => typeof value === "object" && value !== null;
// In a list, a struct's names would be the same in every item.
const brief = (item) => (isStruct(item) ? Object.values(item) : [item]).map((value) => textOf(value, true)).join(" ");

function items(list) {
  const shown = list.slice(0, MOST_ITEMS).map((item) => {
    return Array.isArray(item) ? element("span.step", {}, items(item)) : element("span.item", { title: isStruct(item) && textOf(item) }, cut(brief(item)));
  });
  return [shown, list.length > MOST_ITEMS && element("small", {}, `${withCommas(list.length)} in all`)];
}

/** The marked items and the first few others, in their order. */
function around(list, marked, mostOthers = MOST_OTHERS) {
  let others = 0;
  const isMarked = (item) => marked.has(textOf(item));
  const kept = list.filter((item) => isMarked(item) || others++ < mostOthers).slice(0, MOST_ITEMS);
  const shown = kept.map((item) => element(isMarked(item) ? "mark.item" : "span.item", {}, cut(textOf(item, true))));
  return [shown, list.length > kept.length && element("small", {}, `and ${withCommas(list.length - kept.length)} more`)];
}

/** A history's steps in order. Of a long one only the steps that match are shown, and those between them are counted. */
function history(steps, pattern) {
  const marks = matches(steps, pattern);
  const matching = [...steps.keys()].filter((at) => marks[at].size);
  const shown = steps.length > MOST_STEPS && matching.length ? matching.slice(0, MOST_ITEMS) : [...steps.keys()].slice(0, MOST_ITEMS);
  const skipped = (count) => count > 0 && element("span.step.skipped", {}, element("small", {}, counted(count, "step")));
  const step = (at) => element("span.step", { title: `Step ${at + 1}` }, around(steps[at] ?? [], marks[at], MOST_OTHERS_A_STEP));
  return [shown.map((at, n) => [skipped(at - (shown[n - 1] ?? -1) - 1), step(at)]), skipped(steps.length - shown.at(-1) - 1)];
}

/** For each step, its items that can stand for an element of the pattern, with the other elements before and after it. */
function matches(steps, pattern) {
  const held = steps.map((step) => new Set((step ?? []).map((item) => textOf(item))));
  const elements = pattern.map((element) => [element].flat().map((item) => textOf(item)));
  const holds = (at, element) => element.every((item) => held[at].has(item));
  let [low, high] = [-1, steps.length];
  const earliest = elements.map((element) => (low = held.findIndex((_, at) => at > low && holds(at, element))));
  const latest = elements.toReversed().map((element) => (high = held.findLastIndex((_, at) => at < high && holds(at, element)))).reverse();
  // A pattern's categories are not among the items, so their places are not known.
  if (earliest.includes(-1)) return held.map((items) => items.intersection(new Set(elements.flat())));
  return held.map((_, at) => new Set(elements.filter((element, n) => earliest[n] <= at && at <= latest[n] && holds(at, element)).flat()));
}

function sparkline(points) {
  const canvas = element("canvas.spark", { width: 320, height: 44, role: "img", "aria-label": counted(points.length, "point") });
  const known = points.filter(Number.isFinite);
  const [low, high] = [Math.min, Math.max].map((end) => known.reduce((a, b) => end(a, b), known[0]));
  const pen = Object.assign(canvas.getContext("2d"), { strokeStyle: "#0072b2", lineWidth: 2.5, lineJoin: "round" });
  points.forEach((point, at) => {
    if (Number.isFinite(point)) pen.lineTo((320 * at) / (points.length - 1), 42 - (40 * (point - low)) / (high - low || 1));
  });
  pen.stroke();
  return canvas;
}
