// One run: its controls, its warnings, its figures and its games.

import { badge, el, figure, hasEnded, percent, rating, score, whole } from "./elements.js";
import { actionsView, sensorsView } from "./agent.js";
import { episodesView } from "./episodes.js";
import { act, store } from "./store.js";

const TIME_PARTS = {
  games: "The game and the wire",
  decoding: "Decoding its messages",
  acting: "Choosing actions",
  held: "Waiting for the learner",
  learning: "Learner busy, in parallel",
};
const BUTTONS = { pause: "Pause", resume: "Resume", save: "Save now", stop: "Stop" };

/** Each button keeps its place and its meaning, so that a second click cannot undo the first. */
function controls(run, change) {
  const last = store.actions.get(run.run_id);
  const button = ([action, label]) => {
    const busy = last?.pending && (action !== "stop" || last.name === "stop");
    const usable = run.actions.includes(action) && !store.trouble && !busy;
    const onClick = () => usable && change(() => act(run.run_id, action));
    return el("button", { "aria-disabled": !usable, onClick }, label);
  };
  if (run.own) return el("div.actions", Object.entries(BUTTONS).map(button));
  const elsewhere = !hasEnded(run) && /^https?:\/\//.test(run.page);
  return elsewhere && el("a", { href: run.page }, "Control it on its own page");
}

function expectation({ expected }) {
  const names = Object.keys(expected).filter(Boolean);
  if (!names.length) return "It takes a behavior of any name.";
  return `It expects the behavior ${names.join(" or ")}${"" in expected ? ", and takes any other too" : ""}.`;
}

function reasonView(run) {
  if (store.trouble && !hasEnded(run)) return null;
  const waits = run.state === "waiting" || (run.state === "starting" && run.reason);
  const text = [run.reason, waits && expectation(run)].filter(Boolean).join(" ");
  const bad = ["failed", "killed", "hung", "restarting"].includes(run.state);
  return text && el(bad ? "p.reason.error" : "p.reason", text);
}

function findingView({ kind, behavior, problem, fix }) {
  return el("p.finding", { key: behavior + kind }, el("b", behavior ? `${behavior}: ${problem}` : problem), ` Likely fix: ${fix}`);
}

function modelView(run, behavior, checkpoint) {
  const model = behavior.models.find((each) => each[checkpoint]);
  if (!model) return el("p.faint", `No ${checkpoint} model yet`);
  const facts = [
    `step ${whole(model.step)}`,
    model.elo !== null && `ELO ${rating(model)}`,
    model.mean_reward !== null && `score ${score(model)} over ${model.score_basis}`,
    model.served_step !== null && (model.served_step === model.step ? "being served" : "not being served"),
  ];
  const href = `model?${new URLSearchParams({ run: run.run_id, behavior: behavior.name, checkpoint })}`;
  return el("p", el("a", { href: store.trouble ? undefined : href }, `Download the ${checkpoint} model`), " ", model.shipped && el("b", "Ship this one. "), el("span.faint", facts.filter(Boolean).join(" · ")));
}

function figureView([name, value, note]) {
  return el("div", { key: name }, el("dt", name), el("dd.figure", value), note && el("dd.faint", note));
}

function behaviorView(run, behavior) {
  const limit = behavior.max_steps && `of ${whole(behavior.max_steps)}${behavior.open_ended ? " or more" : ""}`;
  const known = (count) => count > 0 || !hasEnded(run); // a run that was cut off may not have stored it
  const figures = [
    behavior.elo !== null && ["ELO", rating(behavior), behavior.elo_margin && "against its past"],
    behavior.elo === null && ["Score", score(behavior), behavior.score_basis && `over ${behavior.score_basis}`],
    ["Steps", whole(behavior.step), !run.inference && limit],
    known(behavior.episodes) && ["Episodes", whole(behavior.episodes)],
    !run.inference && known(behavior.updates) && ["Updates", whole(behavior.updates)],
    !hasEnded(run) && ["Steps a second", store.trouble ? "–" : whole(behavior.steps_per_second)],
    behavior.dropped_steps > 0 && ["Dropped steps", whole(behavior.dropped_steps)],
  ];
  const order = behavior.models.some((each) => each.best && each.shipped) ? ["best", "latest"] : ["latest", "best"];
  return el(
    "div.behavior",
    { key: behavior.name },
    el("h3", behavior.name, " ", el("span.faint", behavior.trainer_type)),
    el("div.models", order.map((checkpoint) => modelView(run, behavior, checkpoint))),
    el("dl", figures.filter(Boolean).map(figureView)),
    el("div.panels", sensorsView(behavior), actionsView(behavior)),
  );
}

function timeView({ shares }) {
  const row = ([part, label]) => el(
    "div.share",
    el("span", label),
    el("span.track", el("span.fill", { style: { width: percent(Math.min(1, shares[part])) } })),
    el("span", percent(shares[part])),
  );
  return el("div", el("h4", "Where the time goes"), Object.entries(TIME_PARTS).map(row));
}

function gamesView({ games }) {
  const row = (game) => el(
    "li",
    { key: game.id },
    `Game ${game.id}: ${game.state} · ${whole(game.exchanges)} messages`,
    game.error && el("p.error", game.error),
  );
  return el("div", el("h4", "Games"), el("ul.games", { tabindex: 0 }, games.map(row)));
}

export function detailsView(change) {
  const run = store.details;
  if (!run || run.run_id !== store.focus) return el("section.details", el("p.faint", "Loading…"));
  const facts = [
    ...Object.entries(run.lessons).map(([name, lesson]) => `${name}: ${lesson}`),
    ...Object.entries(run.parameters).map(([name, value]) => `${name} = ${figure(value)}`),
    run.started > 0 && `started ${new Date(1000 * run.started).toLocaleString()}`,
  ];
  const last = store.actions.get(run.run_id);
  const playing = ["training", "serving"].includes(run.state);
  return el(
    "section.details",
    el("div.title", el("h2", run.run_id), badge(run, store.trouble), controls(run, change)),
    el("p.faint", facts.filter(Boolean).join(" · "), " ", el(last?.failed ? "b.error" : "b", { role: "status" }, (!store.trouble && run.stopping) || last?.text)),
    reasonView(run),
    el("div", run.findings.map(findingView)),
    el("div", run.behaviors.map((behavior) => behaviorView(run, behavior))),
    episodesView(run),
    !store.trouble && el("div.panels", playing && timeView(run), run.games.length > 0 && gamesView(run)),
  );
}
