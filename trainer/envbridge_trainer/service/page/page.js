// Draws runs.json. Strings become text nodes and never markup, whoever chose them.

const REFRESH_MS = 2000;
const RUN_STATES = { waiting: "waiting for a game" };
const GAME_STATES = { connected: "no decisions yet", held: "waiting for the trainer" };
const TIME_PARTS = { games: "games", decoding: "decoding", acting: "acting", held: "held" };
const ENDED = ["finished", "stopped", "failed"];

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 5 }).format;
const exact = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 }).format;
const precise = new Intl.NumberFormat("en", { minimumSignificantDigits: 4, maximumSignificantDigits: 4 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent" }).format;
const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const isConnected = (game) => game.state !== "left" && game.state !== "refused";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

/** An element from "tag.class.class". Children that are false or empty are left out. */
function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes.length ? { class: classes.join(" ") } : {}, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function bar(shares) {
  return html("div.bar", Object.entries(shares).map(([name, share]) => {
    const part = html(`span.part.${name}`);
    part.style.width = `${100 * Math.min(1, share)}%`;
    return part;
  }));
}

/** Round numbers that span `low` to `high`. Rounding noise adds none. */
function ticks(low, high, about) {
  const rough = (high - low || Math.abs(high) || 1) / about;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step + 0.01);
  const length = Math.max(2, Math.ceil(high / step - 0.01) - first + 1);
  return Array.from({ length }, (_, index) => (first + index) * step);
}

function curve(points) {
  const [width, height, left, right, top, bottom] = [640, 160, 44, 620, 10, 138];
  const rewards = points.map(([, reward]) => reward);
  const [lastStep, lastReward] = points.at(-1);
  const [low, high] = [Math.min(...rewards), Math.max(...rewards)];
  // A flat curve must look flat, not like its noise magnified.
  const margin = Math.max(0, 0.1 * Math.abs(high) - (high - low)) / 2;
  const ys = ticks(low - margin, high + margin, 5);
  // One that began from a checkpoint starts there.
  const firstStep = points.length > 1 && points[0][0] > lastStep / 4 ? points[0][0] : 0;
  const xs = ticks(firstStep, lastStep, 6).filter((step) => firstStep <= step && step <= lastStep);
  const x = (step) => left + ((right - left) * (step - firstStep)) / (lastStep - firstStep || 1);
  const y = (reward) => bottom - ((bottom - top) * (reward - ys[0])) / (ys.at(-1) - ys[0]);
  const line = points.map(([step, reward]) => `${x(step)},${y(reward)}`).join(" ");
  return svg(
    "svg",
    { class: "curve", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Mean reward by step" },
    ys.map((tick) => [
      svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, short(tick)),
    ]),
    xs.map((tick) => svg("text", { x: x(tick), y: height - 4, "text-anchor": "middle" }, short(tick))),
    svg("polygon", { points: `${x(points[0][0])},${bottom} ${line} ${right},${bottom}` }),
    svg("polyline", { points: line }),
    svg("circle", { cx: x(lastStep), cy: y(lastReward), r: 3.5 }),
  );
}

function figures(entries) {
  const shown = Object.entries(entries).filter(([, value]) => value !== false);
  return html("dl", shown.map(([name, value]) => html("div", html("dt", name), html("dd", value))));
}

function modelView(run, model) {
  const checkpoint = model.best ? "best" : "latest";
  const query = new URLSearchParams({ run: run.run_id, behavior: model.behavior, checkpoint });
  const facts = [
    `step ${whole(model.step)}`,
    model.mean_reward !== null && `reward ${precise(model.mean_reward)}`,
    model.latest && model.steps_behind > 0 && `${count(model.steps_behind, "step")} behind training`,
    model.served_step !== null && (model.served_step === model.step ? "being served" : "not being served"),
  ];
  const link = fill(html("a"), { href: `model?${query}` }, [`Download the ${checkpoint} model`]);
  return html("p.legend.model", link, html("span", facts.filter(Boolean).join(" · ")));
}

function behaviorView(run, behavior) {
  const learns = !run.inference;
  const points = behavior.curve.filter(([, reward]) => reward !== null);
  return html(
    "div.behavior",
    html(
      "div",
      html("div.title", html("h3", behavior.name)),
      learns && bar({ done: behavior.step / (behavior.max_steps || 1) }),
      learns && html("p.legend", `${whole(behavior.step)} of ${whole(behavior.max_steps)} steps`),
      figures({
        "Mean reward": behavior.mean_reward === null ? "–" : precise(behavior.mean_reward),
        "Steps a second": whole(behavior.steps_per_second),
        Episodes: whole(behavior.episodes),
        Updates: learns && whole(behavior.updates),
        Checkpoint: behavior.checkpoint_step === null ? "–" : whole(behavior.checkpoint_step),
        "Dropped steps": learns && run.realtime && whole(behavior.dropped_steps),
      }),
      behavior.models.map((model) => modelView(run, model)),
    ),
    points.length > 0 && html("div", html("h4", "Mean reward by step"), curve(points)),
  );
}

function timeView(run) {
  const entry = (part, label) => html("span", html(`span.part.${part}`), `${label} ${percent(run.time[part])}`);
  const parts = Object.entries(TIME_PARTS);
  return html(
    "div",
    html("h4", "Where the time goes"),
    bar(Object.fromEntries(parts.map(([part]) => [part, run.time[part]]))),
    html("p.legend", parts.map(([part, label]) => entry(part, label))),
    !run.inference && [bar({ learning: run.time.learning }), html("p.legend", entry("learning", "learning, in parallel"))],
  );
}

function gamesView(games) {
  const headings = ["Game", "State", "Address", "Behaviors", "Package", "Exchanges"];
  const rows = games.map((game) => [
    html("tr", [
      String(game.id),
      html(`span.state.${game.state}`, GAME_STATES[game.state] ?? game.state),
      game.peer,
      game.behaviors.map((name) => name.replace(/\?team=0$/, "")).join(", "),
      game.package_version,
      whole(game.exchanges),
    ].map((cell) => html("td", cell))),
    game.error && html("tr", html("td"), fill(html("td.error"), { colspan: 5 }, [game.error])),
  ]);
  return html("div.games-list", html("table", html("tr", headings.map((name) => html("th", name))), rows));
}

function runView(run) {
  const live = !ENDED.includes(run.state);
  const facts = [
    ...Object.entries(run.lessons).map(([name, lesson]) => `${name}: ${lesson}`),
    ...Object.entries(run.parameters).map(([name, value]) => `${name} = ${exact(value)}`),
    run.restarts > 0 && count(run.restarts, "restart"),
    run.realtime && "real time",
    live && count(run.games.filter(isConnected).length, "game"),
    live && `port ${run.port}`,
  ];
  const view = html(
    "section.run",
    html(
      "div.title",
      html("h2", run.run_id),
      html(`span.state.${run.state}`, RUN_STATES[run.state] ?? run.state),
      html("p.faint", facts.filter(Boolean).join(" · ")),
    ),
    run.error && html("p.error", run.error),
    run.behaviors.map((behavior) => behaviorView(run, behavior)),
    run.games.length > 0 && html("div.details", timeView(run), gamesView(run.games)),
  );
  view.dataset.run = run.run_id;
  return view;
}

function show(runs) {
  const main = document.getElementById("runs");
  const lists = () => [...main.querySelectorAll(".games-list")].map((list) => [list.closest(".run").dataset.run, list]);
  const scrolled = new Map(lists().map(([run, list]) => [run, list.scrollTop]));
  const liveFirst = runs.toSorted((a, b) => ENDED.includes(a.state) - ENDED.includes(b.state));
  const none = html("p.empty", "No runs yet. Start one with ", html("code", "envbridge runs submit CONFIG"), ".");
  main.replaceChildren(...(runs.length ? liveFirst.map(runView) : [none]));
  for (const [run, list] of lists()) list.scrollTop = scrolled.get(run) ?? 0;
}

async function refresh() {
  const overview = document.getElementById("overview");
  setTimeout(refresh, REFRESH_MS);
  if (document.hidden && overview.textContent) return;
  // Built from the origin, since fetch refuses an address that holds a password.
  const address = new URL("runs.json", location.origin + location.pathname);
  const runs = await fetch(address, { signal: AbortSignal.timeout(30_000) })
    .then((response) => response.json())
    .catch(() => null);
  document.body.classList.toggle("away", !runs);
  if (!runs) {
    overview.textContent = "The service does not answer. Trying again.";
    return;
  }
  const games = runs.flatMap((run) => run.games).filter(isConnected);
  overview.textContent = `${count(runs.length, "run")} · ${count(games.length, "game")}`;
  // Redrawing would take away text that is being copied, or the link that the keyboard is on.
  if (getSelection().isCollapsed && !document.querySelector("main :focus-visible")) show(runs);
}

refresh();
