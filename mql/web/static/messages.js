// Notes, failures and progress.

import { cancel } from "./api.js";
import { button, element, fill, sentence } from "./dom.js";

export const notesView = (notes) => notes.length > 0 && element("ul.notes", {}, notes.map((note) => element("li", {}, note)));

/** Each offer is another way to read a file. */
export function offersView(offers, ontake) {
  const buttons = offers.map(({ label, text }) => button(label, () => ontake(text), ".offer"));
  return buttons.length > 0 && element("span.offers", {}, "Try", buttons);
}

export function failureView({ message, hint, line, column, offers = [] }, onlocate, ontake) {
  const place = line != null && onlocate && button(`line ${line}, column ${column}`, onlocate, ".link");
  return element(
    "div.failure",
    { role: "alert" },
    element("p", {}, element("b", {}, message), place),
    hint && element("p", {}, `Hint: ${hint}`),
    offersView(offers, ontake),
  );
}

/** For a failure that has no place of its own on the page. `way` is the label and the action of a second button. */
export function showTrouble(error, way = null) {
  const corner = document.getElementById("trouble");
  const view = failureView(error);
  if (way) view.append(element("p", {}, button(way[0], () => (fill(corner), way[1]()))));
  fill(corner, view, button("Dismiss", () => fill(corner)));
}

export function duration(seconds) {
  return seconds < 1 ? `${Math.max(1, Math.round(seconds * 1000))} ms` : `${seconds.toFixed(1)} s`;
}

export class Meter {
  #bar = element("progress", { "aria-label": "Progress" });
  #stage = element("span", { role: "status" });
  #time = element("span");

  constructor(stage, ...more) {
    this.#stage.textContent = stage;
    this.view = element("div.meter", {}, this.#bar, element("p", {}, this.#stage, this.#time), more);
  }

  show({ state, seconds, progress }) {
    let stage = "Waiting for another run to end";
    if (state === "running") stage = progress.compiling ? "Compiling, which happens only once" : sentence(progress.stage);
    if (stage !== this.#stage.textContent) this.#stage.textContent = stage;
    fill(this.#time, seconds >= 1 && duration(seconds));
    if (progress?.fraction >= 0.01) this.#bar.value = progress.fraction;
    else this.#bar.removeAttribute("value");
  }
}

/** With a button that cancels the job, even if it is pressed before the server has named that. */
export class CancellableMeter extends Meter {
  isCancelled = false;
  #job = null;

  constructor(stage) {
    const stop = button("Cancel", () => (this.#job ? cancel(this.#job) : (this.isCancelled = true)));
    super(stage, stop);
    this.stop = stop;
  }

  show(job) {
    this.#job = job.id;
    if (this.isCancelled) cancel(job.id);
    super.show(job);
  }
}
