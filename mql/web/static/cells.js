// Values as a person reads them best. A column's name and type decide.

import { counted, element } from "./dom.js";

const NUMBER = /^(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\))$/;
const MOST_ITEMS = 40;
const MOST_OTHERS = 6;
const SIDES = new Map([["lhs", "div.part"], ["rhs", "div.part.follows"]]);
const LONGEST = 300;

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
    if (marked.size) return element("td.list", {}, element("div", {}, around(value, marked)));
    return element("td.list", {}, element(SIDES.get(name) ?? "div", {}, items(value)));
  };
}

const cut = (text) => (text.length > LONGEST ? `${text.slice(0, LONGEST)}…` : text);

function items(list) {
  const shown = list.slice(0, MOST_ITEMS).map((item) => {
    return Array.isArray(item) ? element("span.step", {}, items(item)) : element("span.item", {}, cut(textOf(item, true)));
  });
  return [shown, list.length > MOST_ITEMS && element("small", {}, `${list.length.toLocaleString("en")} in all`)];
}

/** The marked items and the first few others, in their order. */
function around(list, marked) {
  let others = 0;
  const isMarked = (item) => marked.has(textOf(item));
  const kept = list.filter((item) => isMarked(item) || others++ < MOST_OTHERS).slice(0, MOST_ITEMS);
  const shown = kept.map((item) => element(isMarked(item) ? "mark.item" : "span.item", {}, cut(textOf(item, true))));
  return [shown, list.length > kept.length && element("small", {}, `and ${(list.length - kept.length).toLocaleString("en")} more`)];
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
