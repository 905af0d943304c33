// The chart of the runs that are ticked, and its controls.

import { Component, h } from "./vendor/preact.js";
import { clock, el, figure, lineColor, tick, whole } from "./elements.js";
import { columns, lines, verticalRange } from "./series.js";
import { SCORE, shownRuns, store, tag } from "./store.js";

const HEIGHT = 340;
const MOST_TOLD_BY_COLOR = 6; // with more lines, the one under the pointer stands out
const CLOCK_TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400, 604800];

export const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

/** An axis whose ticks are written by `write`. */
export const axis = (write, more) => ({
  stroke: () => color("--faint"),
  grid: { stroke: () => color("--rule"), width: 1 },
  ticks: { show: false },
  font: "13px system-ui, sans-serif",
  values: (_, ticks) => ticks.map(write),
  ...more,
});

/** Makes a new plot only when the set of lines changes, so the cursor stays. */
class Plot extends Component {
  componentDidMount() {
    new ResizeObserver(() => this.plot?.setSize(this.size())).observe(this.base);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.plot?.redraw());
    this.componentDidUpdate();
  }

  componentDidUpdate() {
    const { all, version } = this.props;
    const shape = JSON.stringify([store.axis, tag(), all.map((line) => [line.label, line.color, line.focused])]);
    if (shape !== this.shape) {
      this.plot?.destroy();
      this.plot = this.base.plot = new uPlot(this.options(all), columns(all), this.base); // for tests too
    } else if (version !== this.version) {
      this.plot.setData(columns(all));
    }
    [this.shape, this.version] = [shape, version];
  }

  size() {
    return { width: this.base.clientWidth, height: HEIGHT };
  }

  options(all) {
    const bySteps = store.axis === "steps";
    const last = (plot, index) => plot.data[index].findLast((value) => value !== null);
    return {
      ...this.size(),
      padding: [12, 20, 0, 0],
      legend: { show: all.length > 0 },
      cursor: { y: false, drag: { setScale: false }, focus: { prox: all.length > MOST_TOLD_BY_COLOR ? 12 : -1 } },
      scales: {
        x: { time: false, range: (_, low, high) => store.zoom ?? [0, high || 1] },
        y: { range: (_, low, high) => verticalRange(this.props.all, low, high) },
      },
      axes: [
        axis(bySteps ? tick : clock, { space: 70, size: 32, ...(bySteps ? {} : { incrs: CLOCK_TICKS }) }),
        axis((value) => (Math.abs(value) >= 1e4 ? tick(value) : figure(value)), { size: 62 }),
      ],
      hooks: { setSelect: [(plot) => this.zoom(plot)] },
      series: [
        { label: bySteps ? "Step" : "Time", value: (_, x) => (x === null ? "last" : (bySteps ? whole : clock)(x)) },
        ...all.map((line) => ({
          label: line.label,
          stroke: () => lineColor(line.color),
          width: line.focused ? 2.75 : 1.5,
          points: { show: (_, index) => this.props.all[index - 1]?.xs.length === 1, size: 7 },
          value: (plot, y, index, cursor) => (cursor === null ? (this.props.all[index - 1]?.score ?? figure(last(plot, index))) : figure(y)),
        })),
      ],
    };
  }

  zoom(plot) {
    const { left, width } = plot.select;
    if (!width) return;
    const ends = [left, left + width].map((position) => +plot.posToVal(position, "x").toPrecision(7));
    plot.setSelect({ width: 0, height: 0 }, false);
    this.props.change(() => (store.zoom = ends));
  }

  render() {
    const onDblClick = () => this.props.change(() => (store.zoom = null));
    return el("div.plot", { onDblClick, role: "img", "aria-label": `${tag()} of the ticked runs` });
  }
}

function choice(label, value, options, choose) {
  const entries = options.map(([key, text]) => el("option", { key, value: key }, text));
  return el("label", label, el("select", { value, "aria-label": label, onChange: (event) => choose(event.target.value) }, entries));
}

export function chartView(change) {
  const loaded = shownRuns().map((run) => store.curves.get(run.run_id));
  const tags = [...new Set([SCORE, tag(), ...loaded.flatMap((each) => each?.tags ?? [])])];
  const names = [...new Set(shownRuns().flatMap((run) => run.behaviors.map((each) => each.name)))];
  if (!names.includes(store.behavior)) store.behavior = "";
  const all = lines();
  const version = JSON.stringify([store.smoothing, store.behavior, store.zoom, loaded.map((each) => each?.key), all.map((line) => [line.xs.at(-1), line.score])]);
  const set = (name) => (value) => change(() => (store[name] = value));
  const smoothing = { type: "range", min: 0, max: 0.95, step: 0.05, value: store.smoothing };
  return el(
    "section.chart",
    el(
      "div.controls",
      choice("Statistic", tag(), [SCORE, ...tags.slice(1).sort()].map((each) => [each, each]), set("tag")),
      choice("By", store.axis, [["steps", "steps"], ["seconds", "time"]], (axis) => change(() => Object.assign(store, { axis, zoom: null }))),
      el("label", "Smoothing", el("input", { ...smoothing, onInput: (event) => change(() => (store.smoothing = +event.target.value), false) })),
      names.length > 1 && choice("Behavior", store.behavior, [["", "all"], ...names.map((n) => [n, n])], set("behavior")),
    ),
    h(Plot, { all, version, change }),
    el("p.faint", all.length ? "Drag to zoom, and double-click to go back." : "No ticked run has recorded this yet."),
  );
}
