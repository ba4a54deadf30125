// The reloader's fleets, as tables of replicas against models, and the names that follow a fleet or MLflow.

import { badge, empty, h, linkTo, number, problem, section, table } from "./dom.js";
import { live } from "./live.js";

const TONES = { in_step: "good", updating: "warn", failed: "bad" };
const SERVERS = { tfserving: "TensorFlow Serving", triton: "Triton", mlserver: "MLServer" };

export const fleetsPage = ({ status }) => [h("h1", {}, "Fleets and versions"), live("api/fleets", (known) => parts(known, status?.models ?? []))];

function parts(known, statuses) {
  const users = Object.entries(known.names).flatMap(([name, models]) =>
    models.map((model) => ({ ...model, name, answered: statuses.find((each) => each.name === name)?.by_version ?? [] })),
  );
  const fromMlflow = users.filter((user) => user.mlflow);
  const astray = users.filter((user) => user.fleet && !known.fleets.some((fleet) => fleet.name === user.fleet));
  const nothing = empty("No fleet is known. Start ", h("code", {}, "inferbus reloader"), ", and announce replicas with ", h("code", {}, "inferbus discover"), ".");
  return [
    known.problem && problem({ message: known.problem }),
    known.fleets.length ? known.fleets.map((fleet) => fleetSection(fleet, known, users)) : nothing,
    astray.map((user) => problem({ message: `${user.name} calls the fleet ${user.fleet}, which is not known.` })),
    fromMlflow.length ? section("From MLflow", userTable(fromMlflow, "URI", (user) => user.mlflow)) : null,
  ];
}

function userTable(users, heading, follows) {
  const answers = (user) => user.answered.map((each) => `${each.name} (${number(each.ok)})`).join(", ") || "–";
  const rows = users.map((user) => [linkTo(user.name), user.place, follows(user), answers(user)]);
  return table(["Name", "Model", heading, "Versions that answered the name"], rows);
}

function versions(model) {
  const labelsOf = (version) => Object.keys(model.labels).filter((label) => model.labels[label] === version);
  return model ? model.versions.map((version) => [version, ...labelsOf(version)].join(":")).join("  ") : "–";
}

function fleetSection(fleet, known, users) {
  const models = Object.keys(fleet.desired);
  const rows = fleet.replicas.map((address) => {
    const replica = known.replicas.find((each) => each.fleet === fleet.name && each.address === address);
    const state = replica ? [badge(replica.state.replace("_", " "), known.problem && replica.state === "in_step" ? "warn" : TONES[replica.state]), " ", replica.reason] : "untouched";
    return [address, state, ...models.map((name) => versions(replica?.models[name]))];
  });
  const halts = Object.entries(fleet.halts).map(([name, halt]) => problem({ message: `${name} was halted and put back: ${halt.reason}` }));
  const desired = [h("strong", {}, "desired"), "", ...models.map((name) => versions(fleet.desired[name]))];
  const callers = users.filter((user) => user.fleet === fleet.name);
  return section(
    `${fleet.name} (${SERVERS[fleet.server]})`,
    halts,
    table(["Replica", "State", ...models], [desired, ...rows]),
    callers.length ? [h("h3", {}, "Called by"), userTable(callers, "Calls", (user) => `${user.model}:${user.label}`)] : null,
  );
}
