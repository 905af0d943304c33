// What the page knows and what the user has chosen. It asks the trainer only for what has changed.

export const SCORE = "Score";
export const ELO = "Self-play/ELO";

const FIRST_SHOWN = 3;
const PATIENCE_MS = 8000;
const UNDER_WAY = { pause: "Pausing…", resume: "Resuming…", save: "Saving…", stop: "" };

export const DEFAULT_VIEW = {
  focus: null,
  tag: null, // the user's choice, if any
  behavior: "",
  axis: "steps",
  smoothing: 0.3,
  zoom: null, // the ends of the x axis
};

export const store = {
  ...DEFAULT_VIEW,
  overview: null,
  trouble: "", // why the figures are not current
  shown: new Map(), // the runs on the chart, with their colors
  details: null,
  episodes: null, // of the focused run's last `eval`, with a key that names the run and the file's version
  comparison: null,
  curves: new Map(), // by run
  actions: new Map(), // each run's last one: its name, whether it is pending or failed, and what to say
};

const seen = new Set();
let compared = "";

class Refused extends Error {}

async function ask(path, query = [], options = { signal: AbortSignal.timeout(PATIENCE_MS) }) {
  // Built from the origin, since fetch refuses an address that holds a password.
  const address = new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(address, { ...options, headers: { "Envbridge-Control": "1" } });
  if (response.ok) return response.json();
  throw Object.assign(new Refused((await response.text()).trim()), { status: response.status });
}

export const runs = () => store.overview?.runs ?? [];
export const shownRuns = () => runs().filter((run) => store.shown.has(run.run_id));

/** In self-play the score stays level, and the rating shows the progress. */
export function tag() {
  const focused = runs().find((run) => run.run_id === store.focus);
  return store.tag ?? (focused?.behaviors.some((each) => each.elo !== null) ? ELO : SCORE);
}

export function unusedColor(used) {
  let color = 0;
  while (used.includes(color)) color += 1;
  return color;
}

export function show(id, wanted) {
  if (!wanted) store.shown.delete(id);
  else if (!store.shown.has(id)) store.shown.set(id, unusedColor([...store.shown.values()]));
}

export function focusOn(id) {
  store.focus = id;
  show(id, true);
}

/** A run that starts joins the chart. It takes the panel only where no click can be on its way. */
function followNewRuns() {
  const all = runs();
  const fresh = all.filter((run) => !seen.has(run.run_id));
  const wasOpen = seen.size > 0;
  for (const run of fresh) seen.add(run.run_id);
  for (const id of store.shown.keys()) if (!all.some((run) => run.run_id === id)) show(id, false);
  if (wasOpen) for (const run of fresh) show(run.run_id, true);
  const focused = all.find((run) => run.run_id === store.focus);
  const own = fresh.find((run) => run.own);
  if (!focused) showNewest(all);
  else if (wasOpen && store.trouble && own && !focused.own) focusOn(own.run_id); // the next `train`
}

/** With nothing on the chart yet, the last few runs of its game are shown too. */
function showNewest(all) {
  const newest = all.find((run) => run.own) ?? all[0];
  const room = store.shown.size ? 0 : FIRST_SHOWN;
  if (!newest) return void (store.focus = null);
  focusOn(newest.run_id);
  const names = (run) => run.behaviors.map((each) => each.name);
  const game = [newest, ...all].map(names).find((each) => each.length) ?? [];
  for (const run of all) {
    if (store.shown.size < room && names(run).some((name) => game.includes(name))) show(run.run_id, true);
  }
}

async function loadCurves() {
  const wanted = tag();
  const key = (run) => `${run.version} ${wanted}`;
  const stale = shownRuns().filter((run) => store.curves.get(run.run_id)?.key !== key(run));
  if (!stale.length) return;
  const query = [["tag", wanted], ...stale.map((run) => ["run", run.run_id])];
  const answer = await ask("curves.json", query, { signal: AbortSignal.timeout(15 * PATIENCE_MS) });
  for (const run of stale) {
    store.curves.set(run.run_id, { curves: {}, tags: [], ...answer[run.run_id], key: key(run), tag: wanted });
  }
}

async function loadComparison() {
  const oldestFirst = shownRuns().reverse();
  const key = JSON.stringify(oldestFirst.map((run) => [run.run_id, run.version, run.replaces]));
  if (key === compared) return;
  store.comparison = await ask("comparison.json", oldestFirst.map((run) => ["run", run.run_id]));
  compared = key;
}

async function loadDetails() {
  store.details = store.focus === null ? null : await ask("run.json", { run: store.focus }).catch((error) => {
    if (error.status !== 404) throw error;
    return null; // it was deleted a moment ago
  });
}

async function loadEpisodes() {
  const { run_id: run, episodes: version } = store.details ?? {};
  const key = JSON.stringify([run, version]);
  if (!version) store.episodes = null;
  if (!version || store.episodes?.key === key) return;
  const loaded = await ask("episodes.json", { run }, { signal: AbortSignal.timeout(15 * PATIENCE_MS) }).catch((error) => {
    if (error.status !== 404 && !(error instanceof SyntaxError)) throw error;
  });
  store.episodes = { ...loaded, run, key };
}

/** Calls `draw` as soon as the states are known, since many long curves may take a moment. */
export async function refresh(draw) {
  try {
    store.overview = await ask("runs.json");
    followNewRuns();
    await loadDetails();
    store.trouble = "";
    draw();
    await loadCurves();
    await loadComparison();
    await loadEpisodes();
  } catch (error) {
    if (error.status === 401) store.trouble = "The token was refused. It may have changed: reload the page and enter it.";
    else if (error instanceof Refused) store.trouble = error.message;
    else store.trouble = "The trainer has exited or does not answer. This is what it said last. Trying again.";
  }
  draw();
}

export async function act(run, name) {
  const action = { name, pending: true, failed: false, text: UNDER_WAY[name] };
  store.actions.set(run, action);
  try {
    await ask(name, { run }, { method: "POST" });
    action.text = name === "save" ? `Saved at ${new Date().toLocaleTimeString()}.` : "";
  } catch (error) {
    action.failed = true;
    action.text = error instanceof Refused ? error.message : "The trainer did not answer.";
  }
  action.pending = false;
}
