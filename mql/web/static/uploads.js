// Files, chosen or dropped, become LOAD statements.

import { Failure, post } from "./api.js";
import { Meter } from "./messages.js";

export function acceptFiles(app) {
  const input = document.getElementById("files");
  const take = async (files) => {
    for (const file of files) if (!(await upload(file, app))) break;
  };
  input.onchange = () => {
    take([...input.files]);
    input.value = "";
  };
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.remove("dropping");
    take([...event.dataTransfer.files]);
  });
  return () => input.click();
}

async function upload(file, app) {
  const most = app.state.limits.upload;
  if (file.size > most) {
    const hint = "start mql serve with a higher --upload-limit, or name the file with --table";
    throw new Failure({ message: `${file.name} is larger than the limit of ${most / 1e6} MB`, hint });
  }
  const before = app.place;
  app.showApart(new Meter(`Uploading ${file.name}`).view);
  const { text, table } = await post("files", { name: file.name }, file).catch((error) => {
    app.go(before);
    throw error;
  });
  return app.load(text, table);
}

export async function loadSamples(app) {
  const samples = await post("samples");
  await app.load(samples.map(({ text }) => text).join("\n"), samples[0].table);
}
