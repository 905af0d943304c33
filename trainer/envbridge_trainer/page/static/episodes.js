// The episodes of a run's last `eval`: their list, and a player for those that were kept.

import { Component, h } from "./vendor/preact.js";
import { axis, color } from "./chart.js";
import { el, figure, score, whole } from "./elements.js";
import { store } from "./store.js";

const FORMAT = 1;
const HEIGHT = 200;
const STEP_MS = 150;
const SURPRISES_NAMED = 3;
const SPARK_POINTS = 300;

const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

/** Rewards and expectations over one episode. A click goes to that step. */
class Timeline extends Component {
  componentDidMount() {
    const { steps, rewards, expected, followed } = this.props.episode;
    const lines = [
      ["Reward", "--line-1", rewards, { fill: () => color("--line-1"), paths: uPlot.paths.bars({ size: [0.4, 6, 1] }) }],
      ["Expected", "--line-0", expected, { width: 2.5 }],
      ["Then earned", "--line-2", followed, { width: 1.5, dash: [6, 4] }],
    ].filter(([, , values]) => values);
    const options = {
      ...this.size(),
      padding: [8, 12, 0, 0],
      legend: { live: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      scales: { x: { time: false }, y: { range: (_, low, high) => uPlot.rangeNum(Math.min(0, low), Math.max(0, high), 0.1, true) } },
      axes: [axis((step) => (step % 1 ? "" : whole(step)), { size: 28 }), axis(figure, { size: 56 })],
      series: [{}, ...lines.map(([label, name, , more]) => ({ label, stroke: () => color(name), points: { show: false }, ...more }))],
    };
    this.plot = this.base.plot = new uPlot(options, [steps, ...lines.map(([, , values]) => steps.map((_, i) => values[i] ?? null))], this.base);
    this.plot.over.addEventListener("click", (event) => this.props.go(this.plot.posToIdx(event.offsetX)));
    this.marker = this.plot.over.appendChild(Object.assign(document.createElement("div"), { className: "now" }));
    this.observer = new ResizeObserver(() => this.plot.setSize(this.size()));
    this.observer.observe(this.base);
    this.scheme = Object.assign(matchMedia("(prefers-color-scheme: dark)"), { onchange: () => this.plot.redraw() });
    this.componentDidUpdate();
  }

  componentDidUpdate() {
    const { steps } = this.props.episode;
    this.marker.style.left = `${(100 * steps[this.props.index]) / steps.at(-1)}%`;
  }

  componentWillUnmount() {
    this.observer.disconnect();
    this.scheme.onchange = null;
    this.plot.destroy();
  }

  size() {
    return { width: this.base.clientWidth, height: HEIGHT };
  }

  render() {
    return el("div.timeline", { role: "img", "aria-label": "Rewards and expectations over the episode" });
  }
}

const outlines = new WeakMap();

/** The points of a line of `values` in a square of side 1. A choice stays level until the next. */
function outline(steps, values, choices) {
  if (outlines.has(values)) return outlines.get(values);
  const [low, high] = choices ? [0, choices - 1] : [Math.min(...values), Math.max(...values)];
  const y = (i) => (high > low ? 0.95 - (0.9 * (values[i] - low)) / (high - low) : 0.5).toFixed(3);
  const x = (i) => (steps[i] / steps.at(-1)).toFixed(4);
  const every = Math.ceil(values.length / SPARK_POINTS);
  const points = values.flatMap((_, i) => (i % every ? [] : [`${x(i)},${y(i)}`, ...(choices ? [`${x(Math.min(i + every, values.length))},${y(i)}`] : [])]));
  return outlines.set(values, points.join(" ")).get(values);
}

/** Each row is a name, its values over the episode, and for a branch the number of its choices. */
function histories({ steps }, index, rows) {
  const now = steps[index] / steps.at(-1);
  const row = ([name, values, choices]) => el(
    "tr",
    el("th", name),
    el("td", el("svg.spark", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true }, el("polyline", { points: outline(steps, values, choices) }), el("line", { x1: now, x2: now, y1: 0, y2: 1 }))),
    el("td", figure(values[index])),
  );
  return el("div.scroller", { tabindex: 0 }, el("table.histories", rows.map(row)));
}

function sensorView(episode, index, { name, shape, frames, values }) {
  const cut = values?.length < shape.reduce((a, b) => a * b) ? `, of which the first ${values.length}` : "";
  const caption = el("p", name, " ", el("span.faint", `(${shape.join(" × ")}${cut})`));
  if (frames) return el("div", caption, el("img.frame", { src: `data:image/png;base64,${frames[index]}`, alt: `${name} at step ${episode.steps[index]}` }));
  const label = (i) => (shape.length === 2 ? `${Math.floor(i / shape[1])}, ${i % shape[1]}` : String(i));
  return el("div", caption, histories(episode, index, values.map((each, i) => [label(i), each])));
}

/** The steps after which its expectation was furthest off, in either direction. */
function surprisesView({ steps, surprises }, go) {
  const largest = surprises.map((size, index) => [size, index]).sort(([a], [b]) => Math.abs(b) - Math.abs(a));
  const named = largest.slice(0, SURPRISES_NAMED).filter(([size]) => Math.abs(size) >= Math.abs(largest[0][0]) / 10);
  const button = ([size, index]) => el("button", { onClick: () => go(index) }, `Step ${whole(steps[index])}: ${figure(+Math.abs(size).toPrecision(2))} ${size < 0 ? "worse" : "better"}`);
  return el("div.title.surprises", el("span", "Most surprised after"), named.map(button));
}

function notes({ steps, gamma }) {
  return [
    gamma === undefined ? "This model has no critic that could say what it expected." : `“Expected” is what the agent thought it would still earn, and “then earned” is what it did. In both, a reward counts ${figure(100 * (1 - gamma))}% less for each step ahead.`,
    steps.length <= steps.at(-1) && `Only ${whole(steps.length - 1)} of its ${whole(steps.at(-1))} steps were kept, each with the rewards until the next.`,
  ].filter(Boolean).join(" ");
}

class Player extends Component {
  state = { index: 0, timer: null };

  componentWillUnmount() {
    clearInterval(this.state.timer);
  }

  get last() {
    return this.props.episode.steps.length - 1;
  }

  go = (index) => {
    clearInterval(this.state.timer);
    this.setState({ index: Math.max(0, Math.min(this.last, index)), timer: null });
  };

  play = () => {
    const { index, timer } = this.state;
    const advance = () => (this.state.index + 1 < this.last ? this.setState({ index: this.state.index + 1 }) : this.go(this.last));
    if (timer) this.go(index);
    else this.setState({ index: index === this.last ? 0 : index, timer: setInterval(advance, STEP_MS) });
  };

  render({ episode, ending }, { index, timer }) {
    const { steps, rewards, expected, followed, continuous, discrete, branches } = episode;
    const earned = rewards.slice(0, index).reduce((sum, reward) => sum + reward, 0);
    const figures = [
      ["Score so far", figure(+earned.toFixed(5))],
      index < this.last ? ["Reward for this step", figure(rewards[index])] : ["Ending", ending],
      expected && ["Expected", figure(expected[index])],
      followed && ["Then earned", figure(followed[index])],
    ];
    const actions = [...discrete.map((values, i) => [`Branch ${i}`, values, branches[i]]), ...continuous.map((values, i) => [`Continuous ${i}`, values])];
    return el(
      "div",
      el(
        "div.title",
        el("button.play", { onClick: this.play }, timer ? "Pause" : "Play"),
        el("button", { onClick: () => this.go(index - 1), "aria-label": "One step back" }, "‹"),
        el("button", { onClick: () => this.go(index + 1), "aria-label": "One step on" }, "›"),
        el("input", { type: "range", min: 0, max: this.last, value: index, "aria-label": "Step", onInput: (event) => this.go(+event.target.value) }),
        el("span.position", `Step ${whole(steps[index])} of ${whole(steps.at(-1))}`),
      ),
      h(Timeline, { episode, index, go: this.go }),
      expected && surprisesView(episode, this.go),
      el("dl", figures.filter(Boolean).map(([name, value]) => el("div", el("dt", name), el("dd.figure", value)))),
      el(
        "div.panels",
        el("div", el("h4", "What it saw"), episode.sensors.toSorted((a, b) => !a.frames - !b.frames).map((sensor) => sensorView(episode, index, sensor))),
        el("div.did", el("h4", "What it did"), histories(episode, index, actions)),
      ),
      el("p.faint", notes(episode)),
    );
  }
}

/** One behavior's episodes. They never change, so the page's polls do not draw them again. */
class Evaluated extends Component {
  state = { chosen: 0 };

  shouldComponentUpdate(_, next) {
    return next.chosen !== this.state.chosen;
  }

  render({ entry, named }, { chosen }) {
    const { behavior, team, step, episodes, results, kept, list } = entry;
    const tags = Object.keys(entry.statistics);
    const episode = kept[chosen];
    const choose = (title) => () => this.setState({ chosen: kept.findIndex((each) => each.title === title) });
    const row = (each) => el(
      "tr",
      { class: each.number === episode.number ? "focused" : undefined },
      el("td", each.kept ? el("button", { onClick: choose(each.kept), "aria-label": `Watch episode ${each.number}` }, whole(each.number)) : whole(each.number)),
      [figure(each.score), whole(each.length), each.ending, ...tags.map((tag) => figure(each.statistics[tag]))].map((text) => el("td", text)),
    );
    const own = (number) => list.find((each) => each.number === number);
    const facts = [
      `Score ${score({ mean_reward: entry.score.mean, score_margin: entry.score.margin })} over ${whole(episodes)} episodes`,
      results && `won ${figure(results.wins)}, drew ${figure(results.draws)}, lost ${figure(results.losses)}`,
      step !== null && `the model of step ${whole(step)}`,
      list.length < episodes && `${whole(list.length)} are listed`,
    ];
    const tab = ({ title, number }, index) => el("button", { onClick: choose(title), "aria-pressed": index === chosen }, `${capitalized(title)}: ${figure(own(number).score)}`);
    return el(
      "div",
      named && el("h4", `${behavior}, team ${team}`),
      el("p", facts.filter(Boolean).join(" · ")),
      el(
        "div.evaluated",
        el("div.scroller", { tabindex: 0 }, el("table", el("tr", ["Episode", "Score", "Length", "Ending", ...tags].map((text) => el("th", text))), list.map(row))),
        el("div.player", el("div.title", kept.map(tab)), h(Player, { key: chosen, episode, ending: own(episode.number).ending })),
      ),
    );
  }
}

export function episodesView(run) {
  const loaded = store.episodes;
  if (!run.episodes) {
    const advice = ["To watch its worst, a typical and its best episode, play it with ", el("code", `envbridge eval ${run.run_id}`), "."];
    return run.behaviors.some((each) => each.models.length) && el("p.episodes.faint", advice);
  }
  if (loaded?.run !== run.run_id) return el("p.episodes.faint", "Loading its episodes…");
  if (loaded.format !== FORMAT) return el("p.episodes.error", "Its episodes are damaged, or from a newer envbridge. Play it again with ", el("code", "envbridge eval"), ".");
  return el(
    "div.episodes",
    { key: loaded.key },
    el("h3", "Episodes ", el("span.faint", `of ${loaded.source}, played ${new Date(1000 * loaded.time).toLocaleString()}`)),
    loaded.behaviors.map((entry) => h(Evaluated, { entry, named: loaded.behaviors.length > 1 })),
  );
}
