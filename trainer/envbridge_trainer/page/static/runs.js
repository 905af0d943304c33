// The list of runs, and what differs between those that are ticked.

import { badge, el, rating, score, short, swatch } from "./elements.js";
import { focusOn, runs, show, store } from "./store.js";

/** A score names its lessons, since those of different lessons do not compare. */
function headline(run, behavior) {
  const { name, step, elo } = behavior;
  const lessons = Object.values(run.lessons).join(", ");
  const result = elo === null ? `Score ${score(behavior)}${lessons && ` in ${lessons}`}` : `ELO ${rating(behavior)}`;
  return `${result} · ${short(step)} steps · ${name}`;
}

function row(run, change) {
  const id = run.run_id;
  const tick = (event) => change(() => show(id, event.target.checked));
  const warnings = run.findings.length;
  return el(
    "li",
    { key: id, class: id === store.focus ? "focused" : undefined },
    el("label", el("input", { type: "checkbox", checked: store.shown.has(id), onChange: tick, "aria-label": `Chart ${id}` })),
    el(
      "button",
      { onClick: () => change(() => focusOn(id)), "aria-current": id === store.focus },
      el("span.line", swatch(store.shown.get(id)), el("b", id), badge(run, store.trouble)),
      el(
        "span.line.faint",
        el("span.headline", run.behaviors.map((each) => headline(run, each)).join("; ") || "nothing trained yet"),
        warnings > 0 && el("span.warned", `${warnings} warning${warnings > 1 ? "s" : ""}`),
      ),
    ),
  );
}

export function listView(change) {
  const all = (wanted) => () => change(() => runs().forEach((run) => show(run.run_id, wanted)));
  return el(
    "section.runs",
    el("div.title", el("h2", "Runs"), el("button", { onClick: all(true) }, "Tick all"), el("button", { onClick: all(false) }, "None")),
    el("ul", runs().map((run) => row(run, change))),
  );
}

/** Long fractions, as `tune` chooses them, are rounded unless that hides a difference. */
function rounded(values) {
  const shorter = values.map((value) => (typeof value === "number" && value % 1 ? +value.toPrecision(4) : value));
  return new Set(shorter).size === new Set(values).size ? shorter : values;
}

export function comparisonView() {
  const { runs: ids = [], settings = [], verdicts = [], unread = [], compared = 0 } = store.comparison ?? {};
  const text = (value) => (value === null ? "–" : typeof value === "string" ? value : JSON.stringify(value));
  const breakable = (key) => key.split(/(?<=\.)/).flatMap((part) => [part, el("wbr")]);
  const table = el(
    "table",
    el("tr", el("th", "Setting"), ids.map((id) => el("th", { key: id }, swatch(store.shown.get(id)), id))),
    settings.map(([key, values]) => el(
      "tr",
      { key },
      el("th", breakable(key)),
      rounded(values).map((value, _, [first]) => el(text(value) === text(first) ? "td" : "td.changed", text(value))),
    )),
  );
  let body = el("div.scroller", { tabindex: 0 }, table);
  if (!settings.length) body = el("p.faint", ids.length > 1 ? compared > 1 && "Their settings are the same." : "Tick two runs or more to compare them.");
  return el("section.comparison", el("h2", "What differs"), body, el("ul.verdicts", [...verdicts, ...(ids.length > 1 ? unread : [])].map((each) => el("li", each))));
}
