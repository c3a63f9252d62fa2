// Starting the page.

import { download, getText, home } from "./api.js";
import { App } from "./app.js";
import { button, drawer, fill } from "./dom.js";
import { listing } from "./editor.js";
import { failureView } from "./messages.js";
import { acceptFiles, loadSamples } from "./uploads.js";

// Out of the address bar, where it would show in screenshots. Only this tab and this port can read it back.
sessionStorage.setItem("home", home.pathname);
history.replaceState(null, "", "/");

const byId = (id) => document.getElementById(id);
const app = new App(byId("welcome").content.firstElementChild);
const chooseFiles = acceptFiles(app);

byId("upload").onclick = app.welcome.querySelector("[data-does=upload]").onclick = chooseFiles;
app.welcome.querySelector("[data-does=samples]").onclick = () => loadSamples(app);
byId("script").onclick = async () => {
  const save = button("Download .mql", () => download("script", {}, "workbench.mql"), ".primary");
  drawer("The script so far", save, listing(await getText("script"))).classList.add("script");
};

addEventListener("unhandledrejection", (event) => {
  const dismiss = button("Dismiss", () => fill(byId("trouble")));
  fill(byId("trouble"), failureView(event.reason), dismiss);
});
// Another tab may have changed the tables.
addEventListener("focus", () => app.refresh());
app.refresh();
