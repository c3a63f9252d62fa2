// One result: its table, its picture, its downloads, and its next steps.

import { download } from "./api.js";
import { button, element, fill, switcher } from "./dom.js";
import { Grid } from "./grid.js";
import { duration, notesView } from "./messages.js";
import { pictureView } from "./picture.js";
import { showRowSteps, stepsAfter, stepsView } from "./steps.js";
import { chooseStretch } from "./stretch.js";

/** `pane.face` remembers whether the user last chose the table or the picture. The items of `pane.pattern` are marked. */
export function resultView(result, seconds, notes, pane) {
  if (result.file) return [notesView(notes), fileView(result)];
  const [about, { app, pattern }] = [{ result: result.id }, pane];
  const ofRows = stepsAfter(result, "row");
  const onopen = (place) => showRowSteps(`More on this ${result.noun}`, ofRows, { ...about, place }, app);
  const grid = new Grid({ ...result, pattern, firstAdded: firstAdded(result, app.state.tables) }, ofRows.length ? onopen : null);
  const ofStretches = (picture) => {
    const one = ({ name, label }) => button(label, () => chooseStretch(picture, label, { ...about, ...grid.order, view: picture.view, step: name }, app));
    return picture.stretch && element("div.steps", {}, stepsAfter(result, "stretch").map(one));
  };
  const body = element("div.face");
  let picture;
  const show = (face) => fill(body, face === "table" ? grid.view : (picture ??= pictureView(result, ofStretches))(grid.order));
  const usual = result.opens_on_picture ? "picture" : "table";
  const face = result.is_plot ? "picture" : result.rows ? (pane.face ?? usual) : "table";
  show(face);

  const faces = [["table", "Table"], ["picture", "Picture"]];
  const save = (format) => {
    const onclick = async () => {
      own.ariaBusy = true;
      const name = `${result.kind === "table" ? "result" : result.kind}.${format}`;
      await download(`results/${result.id}/download`, { format, ...grid.order }, name).finally(() => (own.ariaBusy = false));
    };
    const own = element("button.save", { "aria-label": `Download ${format}`, onclick }, format);
    return own;
  };
  const head = element(
    "header",
    {},
    switcher("Show the result as", faces, face, (chosen) => show((pane.face = chosen))),
    element("p", { role: "status" }, element("b", {}, result.size), ` in ${duration(seconds)}`),
    save("xlsx"),
    save("csv"),
  );
  const next = stepsView(stepsAfter(result, "result"), about, app);
  return element("section.result", { "aria-label": "Result" }, head, next, notesView(notes), body);
}

/** If the result is a table's rows with more columns, such as predictions, the place of the first of those. */
function firstAdded({ columns, reads = [] }, tables) {
  const isExtended = (own) => own.length < columns.length && own.every(([name], at) => name === columns[at].name);
  return tables.find((table) => reads.includes(table.name) && isExtended(table.columns))?.columns.length;
}

function fileView({ id, file }) {
  return element("div.download", {}, button(`Download ${file}`, () => download(`results/${id}/file`, {}, file), ".primary"));
}
