// Polls the agent, and hands its answers and the current view to the parts of the page.
import { ask, nextPoll } from "./api.js";
import { byId } from "./dom.js";
import { followInstances, showInstances } from "./instances.js";
import { showLocal } from "./local.js";
import { onKey, revealChosen, showServices } from "./registry.js";
import { showNoAgent, showStatus } from "./status.js";
import { showTraffic } from "./traffic.js";
import { amendView, currentView } from "./view.js";

/** @type {Record<"services" | "local" | "rules" | "traffic", import("./api.js").Answer>} */
const latest = { services: {}, local: {}, rules: {}, traffic: {} };
let chosen = "";

function showAnswers() {
  const view = currentView();
  showLocal(latest.local, view);
  showTraffic(latest.traffic, view);
  showServices(latest.services, latest.rules, view);
}

function showView() {
  const view = currentView();
  for (const [id, text] of [["search", view.search], ["filter", view.filter]]) {
    const box = /** @type {HTMLInputElement} */ (byId(id));
    if (box.value !== text) box.value = text;
  }
  showAnswers();
  if (view.service !== chosen) {
    chosen = view.service;
    followInstances(chosen, revealChosen);
  }
  showInstances();
}

async function followAgent() {
  /** @type {?number} */
  let heardAt = null;
  for (;;) {
    const [status, services, local, rules, traffic] = await Promise.all([
      ask("v1/status"), ask("v1/services", latest.services), ask("v1/local"), ask("v1/rules"),
      ask("v1/traffic", latest.traffic)]);
    const failed = status.problem ? status : [services, local, rules, traffic].find(({ silent }) => silent);
    if (failed) {
      showNoAgent(failed, heardAt);
    } else {
      Object.assign(latest, { services, local, rules, traffic });
      showStatus(status.body, local.body, rules.body);
      showAnswers();
      // The first answers fill the page, which pushes a linked service down.
      if (heardAt === null) revealChosen();
      heardAt = Date.now();
    }
    await nextPoll();
  }
}

for (const id of ["search", "filter"]) {
  const box = /** @type {HTMLInputElement} */ (byId(id));
  box.addEventListener("input", () => amendView({ [id]: box.value }));
}
// A click on the service that is already chosen changes no fragment.
byId("services").addEventListener("click", revealChosen);
byId("traffic").addEventListener("click", ({ target }) => {
  if (target instanceof HTMLAnchorElement) revealChosen();
});
document.addEventListener("keydown", onKey);
window.addEventListener("hashchange", showView);
showView();
// Without its loop the page would say "Live" for good, as after an upgrade that changed an answer.
followAgent().catch((error) => {
  showNoAgent({ problem: "The agent's answer was not understood: reload this page.", silent: true }, null);
  throw error;
});
