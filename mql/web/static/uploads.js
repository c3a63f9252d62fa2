// Files, chosen or dropped, become LOAD statements. Each ends as a table or as a failure in the list of uploads.

import { Failure, post, succeed } from "./api.js";
import { button, counted, element, fill } from "./dom.js";
import { CancellableMeter, failureView, showTrouble } from "./messages.js";

export function acceptFiles(app) {
  const input = document.getElementById("files");
  let batch;
  const take = (files) => {
    if (!files.length) return;
    if (!batch?.isBusy) batch = new Batch(app);
    batch.add(files);
  };
  input.onchange = () => {
    take([...input.files].map((file) => ({ file })));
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
    const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
    take(items.map((item) => ({ file: item.getAsFile(), isFolder: item.webkitGetAsEntry()?.isDirectory })));
  });
  return () => input.click();
}

/** Files are read one after another, so that each finds the names that the earlier ones have taken. */
class Batch {
  #uploads = [];
  #queue = Promise.resolve();
  #list = element("ul");
  view = element("section.uploads", { tabindex: 0, "aria-label": "Uploads" }, element("h1", {}, "Uploads"), this.#list);

  constructor(app) {
    this.app = app;
  }

  get isBusy() {
    return this.#uploads.some(({ state }) => state === "busy");
  }

  add(files) {
    for (const { file, isFolder } of files) {
      const upload = new Upload(file, isFolder, this.app, () => this.#settle());
      this.#uploads.push(upload);
      this.#list.append(upload.view);
      this.#queue = this.#queue.then(() => upload.read());
    }
    if (!this.view.isConnected) this.app.showApart(this.view);
  }

  #settle() {
    if (this.isBusy) return;
    const failed = this.#uploads.filter(({ state }) => state === "failed");
    if (this.view.isConnected) {
      if (failed.length) failed[0].view.scrollIntoView({ block: "nearest" });
      else this.app.go({ table: this.#uploads[0].table, task: "columns" }, true);
    } else if (failed.length) {
      const message = `${counted(failed.length, "file")} could not be read`;
      showTrouble({ message }, ["See why", () => this.app.showApart(this.view)]);
    }
  }
}

class Upload {
  state = "busy";
  #text = null;
  #ending = element("div", {}, element("small", {}, "Waiting"));

  constructor(file, isFolder, app, onend) {
    Object.assign(this, { file, isFolder, app, onend });
    this.view = element("li", {}, element("h2", {}, file.name), this.#ending);
  }

  /** With the server's own statement, or with another that it has offered. */
  async read(offered = null) {
    const meter = new CancellableMeter("Uploading");
    this.state = "busy";
    fill(this.#ending, meter.view);
    try {
      this.#text = offered ?? (await this.#send());
      if (meter.isCancelled) throw new Failure({ message: "the upload was cancelled" });
      const job = await succeed("run", {}, JSON.stringify({ text: this.#text }), (job) => meter.show(job));
      await this.app.afterRun();
      this.state = "done";
      const open = button(`Open ${this.table}`, () => this.app.go({ table: this.table, task: "columns" }));
      fill(this.#ending, element("p", {}, job.results.at(-1).notes[0]), open);
    } catch (error) {
      this.state = "failed";
      const edit = this.#text && button("Edit the statement", () => this.app.load(this.#text, this.table));
      fill(this.#ending, failureView(error, null, (text) => this.read(text)), edit);
    }
    this.onend();
  }

  async #send() {
    const [{ name, size }, most] = [this.file, this.app.state.limits.upload];
    if (this.isFolder) throw new Failure({ message: `${name} is a folder`, hint: "open it, and drop its files" });
    if (size > most) {
      const hint = "start mql serve with a higher --upload-limit, or name the file with --table";
      throw new Failure({ message: `${name} is larger than the limit of ${most / 1e6} MB`, hint });
    }
    const { text, table } = await post("files", { name }, this.file);
    this.table = table;
    return text;
  }
}

export async function loadSamples(app) {
  const samples = await post("samples");
  await app.load(samples.map(({ text }) => text).join("\n"), samples[0].table);
}
