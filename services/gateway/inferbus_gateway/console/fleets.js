// The reloader's fleets, as tables of replicas against models.

import { call } from "./api.js";
import { badge, empty, fill, h, problem, section, table } from "./dom.js";

const TONES = { in_step: "good", updating: "warn", failed: "bad" };

export function fleetsPage() {
  const list = h("div", {}, empty("Loading…"));
  const nothing = () => empty("No fleet is known. Start ", h("code", {}, "inferbus reloader"), ", and announce replicas with ", h("code", {}, "inferbus discover"), ".");
  const update = () =>
    call("api/fleets").then(
      ({ fleets, replicas }) => fill(list, fleets.length ? fleets.map((fleet) => fleetTable(fleet, replicas)) : nothing()),
      (error) => fill(list, problem(error)),
    );
  return { node: [h("h1", {}, "TensorFlow Serving fleets"), list], update };
}

function versions(model) {
  const labelsOf = (version) => Object.keys(model.labels).filter((label) => model.labels[label] === version);
  return model ? model.versions.map((version) => [version, ...labelsOf(version)].join(":")).join("  ") : "–";
}

function fleetTable(fleet, replicas) {
  const models = Object.keys(fleet.desired);
  const rows = fleet.replicas.map((address) => {
    const replica = replicas.find((each) => each.fleet === fleet.name && each.address === address);
    const state = replica ? [badge(replica.state.replace("_", " "), TONES[replica.state]), " ", replica.reason] : "untouched";
    return [address, state, ...models.map((name) => versions(replica?.models[name]))];
  });
  const halts = Object.entries(fleet.halts).map(([name, halt]) => problem({ message: `${name} was halted and put back: ${halt.reason}` }));
  const desired = [h("strong", {}, "desired"), "", ...models.map((name) => versions(fleet.desired[name]))];
  return section(fleet.name, halts, table(["Replica", "State", ...models], [desired, ...rows]));
}
