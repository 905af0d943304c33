// From the runs' curves to the columns that the chart draws.

import { rating, score } from "./elements.js";
import { ELO, SCORE, shownRuns, store, tag, unusedColor } from "./store.js";

const MOST_COLUMNS = 1500;

/** A moving average that is not pulled towards zero at the start. */
function smoothed(values, weight) {
  let [sum, total] = [0, 0];
  return values.map((value) => {
    [sum, total] = [weight * sum + value, weight * total + 1];
    return sum / total;
  });
}

/** Until its first summary, a live run has only the scores of its first episodes. */
function earlyCurves(run) {
  const column = (points, index) => points.map((point) => point[index]);
  return run.behaviors.filter((each) => each.early_scores.length).map(({ name, early_scores: points }) => (
    [name, { steps: column(points, 0), seconds: column(points, 1), values: column(points, 2), spread: 0 }]
  ));
}

/** What the legend shows while the pointer is elsewhere. The line's smoothed end would rank runs otherwise. */
function currentScore(run, name) {
  const behavior = run.behaviors.find((each) => each.name === name);
  if (tag() === ELO && behavior?.elo) return rating(behavior);
  return tag() === SCORE && behavior ? score(behavior) : null;
}

/** A run's first behavior has the run's color, and each other one a color of its own. */
export function lines() {
  const used = [...store.shown.values()];
  return shownRuns().flatMap((run) => {
    const loaded = store.curves.get(run.run_id);
    const stored = loaded?.tag === tag() && !run.replaces ? Object.entries(loaded.curves) : [];
    const curves = new Map([...(tag() === SCORE ? earlyCurves(run) : []), ...stored.filter(([, c]) => c.values.length)]);
    const chosen = [...curves.keys()].filter((name) => !store.behavior || name === store.behavior).sort();
    const colors = [store.shown.get(run.run_id)];
    while (colors.length < chosen.length) {
      colors.push(unusedColor(used));
      used.push(colors.at(-1));
    }
    return chosen.map((name, index) => ({
      label: curves.size > 1 ? `${run.run_id} · ${name}` : run.run_id,
      color: colors[index],
      focused: run.run_id === store.focus,
      xs: curves.get(name)[store.axis],
      ys: smoothed(curves.get(name).values, store.smoothing),
      spread: curves.get(name).spread,
      score: currentScore(run, name),
    }));
  });
}

/** The chart needs one x column for all lines, so each is interpolated within its own span. */
export function columns(all) {
  let xs = [...new Set(all.flatMap((line) => line.xs))];
  if (xs.length > MOST_COLUMNS) {
    const ends = all.flatMap((line) => [line.xs[0], line.xs.at(-1)]);
    const every = Math.ceil(xs.length / MOST_COLUMNS);
    xs = [...new Set([...xs.sort((a, b) => a - b).filter((_, index) => index % every === 0), ...ends])];
  }
  xs.sort((a, b) => a - b);
  return [xs, ...all.map((line) => {
    let next = 0;
    return xs.map((x) => {
      if (x < line.xs[0] || x > line.xs.at(-1)) return null;
      while (line.xs[next] < x) next += 1;
      if (line.xs[next] === x) return line.ys[next];
      const share = (x - line.xs[next - 1]) / (line.xs[next] - line.xs[next - 1]);
      return line.ys[next - 1] + share * (line.ys[next] - line.ys[next - 1]);
    });
  })];
}

/** Wide enough that noise looks flat: a score's axis has zero and the spread between episodes. */
export function verticalRange(all, low, high) {
  if (low === null) return [0, 1];
  const middle = (low + high) / 2;
  let least = 0.1 * Math.abs(middle);
  if (tag() === ELO) least = 200;
  if (tag() === SCORE) least = 2 * Math.max(...all.map((line) => line.spread));
  [low, high] = [Math.min(low, middle - least / 2), Math.max(high, middle + least / 2)];
  if (tag() === SCORE) [low, high] = [Math.min(low, 0), Math.max(high, 0)];
  const margin = 0.04 * (high - low) || 1;
  return [low === 0 && high > 0 ? 0 : low - margin, high + margin];
}
