// Elements and number formats. Strings become text nodes and never markup, whoever chose them.

import { h } from "./vendor/preact.js";

/** An element from "tag.class.class", optional properties, and children. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const [first] = children;
  const given = first?.constructor === Object ? children.shift() : {};
  return h(tag, { class: classes.join(" ") || undefined, ...given }, ...children);
}

const format = (options) => new Intl.NumberFormat("en", options).format;
const significant = format({ maximumSignificantDigits: 4 });

export const whole = format({ maximumFractionDigits: 0 });
export const short = format({ notation: "compact", maximumSignificantDigits: 3 });
export const tick = format({ notation: "compact", maximumSignificantDigits: 6 });
export const percent = format({ style: "percent" });

export function figure(value) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  return size >= 1000 ? whole(value) : significant(value + 0);
}

/** The score of a behavior or a model, with half of its 95% interval. */
export function score({ mean_reward: mean, score_margin: margin }) {
  return figure(mean) + (margin === null ? "" : ` ± ${margin >= 100 ? whole(margin) : figure(+margin.toPrecision(2))}`);
}

/** The same for a rating in self-play. */
export const rating = ({ elo, elo_margin: margin }) => whole(elo) + (margin ? ` ± ${whole(margin)}` : "");

export function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const two = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${two(minutes)}:${two(rest)}` : `${minutes}:${two(rest)}`;
}

const STATES = { waiting: "waiting for a game", hung: "not responding" };

export const hasEnded = (run) => ["finished", "stopped", "failed", "killed", "ended"].includes(run.state);

/** While the trainer does not answer, nothing is known of the runs that were going. */
export function badge(run, away) {
  const state = away && !hasEnded(run) ? "unknown" : run.state;
  return el(`span.state.${state}`, STATES[state] ?? state);
}

/** The style sheet has the first colors, and later ones are spread around the hues. */
export function lineColor(index) {
  if (index >= 10) return `hsl(${Math.round(index * 137.5) % 360} 65% ${[42, 52, 62][index % 3]}%)`;
  return getComputedStyle(document.documentElement).getPropertyValue(`--line-${index}`);
}

export function swatch(index) {
  const background = index >= 10 ? lineColor(index) : `var(--line-${index ?? "none"})`;
  return el("span.swatch", { style: { background } });
}
