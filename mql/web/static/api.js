// Talking to the server. Every address begins with the token, as this file's own does.

import { element } from "./dom.js";

export const home = new URL(".", import.meta.url);
const POLL = 200;
const ownJobs = new Set();

export class Failure extends Error {
  constructor(told) {
    super(told.message);
    Object.assign(this, told);
  }
}

async function request(method, path, query = {}, body = undefined) {
  const address = new URL(`api/${path}?${new URLSearchParams(query)}`, home);
  const response = await fetch(address, { method, body, keepalive: method === "DELETE" }).catch(() => null);
  if (!response || response.status === 403) {
    throw new Failure({ message: "the server has stopped", hint: "start mql serve, and open the address that it prints" });
  }
  if (!response.ok) throw new Failure((await response.json()).error);
  return response;
}

export const get = async (path, query) => (await request("GET", path, query)).json();
export const getText = async (path) => (await request("GET", path)).text();
export const post = async (path, query, body) => (await request("POST", path, query, body)).json();
export const cancel = (id) => request("DELETE", `jobs/${id}`);

/** Starts a job, and gives it once it has ended. `onprogress` gets it until then. */
export async function perform(path, query, body, onprogress) {
  let job = await post(path, query, body);
  ownJobs.add(job.id);
  while (job.state === "waiting" || job.state === "running") {
    onprogress(job);
    job = await get(`jobs/${job.id}`, { wait: POLL });
  }
  ownJobs.delete(job.id);
  return job;
}

/** As `perform`, but a job that fails throws its error. */
export async function succeed(path, query, body, onprogress = () => {}) {
  const job = await perform(path, query, body, onprogress);
  if (job.error) throw job.error;
  return job;
}

/** Through a blob, so that the token stays out of the browser's list of downloads. */
export async function download(path, query, name) {
  const href = URL.createObjectURL(await (await request("GET", path, query)).blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Nobody could see their results or cancel them, and other tabs would have to wait.
addEventListener("pagehide", () => ownJobs.forEach(cancel));
