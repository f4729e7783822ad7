// Follows the logs of one attempt, and keeps their last lines.

import { ApiError, follow } from "./api.js";
import { h } from "./dom.js";
import { number, sentence } from "./format.js";
import { button, card, notice, select } from "./parts.js";

const MOST_LINES = 2000;
const RETRY_MS = 3000;
const REDRAW_MS = 100;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export class Logs {
  #chosen = "";
  #sticks = true;
  #reading = null;
  #isRedrawDue = false;

  constructor(route, namespace, redraw) {
    Object.assign(this, { route, namespace, redraw });
  }

  stop() {
    this.#reading?.control.abort();
  }

  /** Also starts to read, or starts again after a failure. */
  view({ attempts, pods }) {
    const ran = attempts.filter((each) => each.cluster);
    if (!ran.length) return card("Logs", null, h("p.muted.padded", "Logs appear here once the job runs."));
    const attempt = ran.find((each) => String(each.number) === this.#chosen) ?? ran.at(-1);
    const hasBegun = attempt.outcome || pods.some((pod) => pod.containers?.length);
    const old = this.#reading?.number === attempt.number ? this.#reading : null;
    const isDue = !old || old.control.signal.aborted || old.retryAt < Date.now();
    if (hasBegun && isDue && !document.hidden) this.#read(attempt.number, old);
    const {
      lines = [],
      sources,
      note,
      problem,
      isOpen,
    } = this.#reading?.number === attempt.number ? this.#reading : {};

    const choose = (value) => {
      this.#chosen = value;
      this.redraw();
    };
    const options = [
      ["", "Latest attempt"],
      ...ran.map((each) => [String(each.number), `Attempt ${each.number}`]),
    ];
    const line = ({ key, source, text }) =>
      h("div", { key }, sources.size > 1 && h("span.source", `${source} `), text || " ");
    const onscroll = ({ target }) =>
      this.#stick(target.scrollHeight - target.scrollTop - target.clientHeight < 8);
    const after = (element) => this.#sticks && element.scrollTo(0, element.scrollHeight);
    const silence = !hasBegun
      ? "No container has started yet."
      : isOpen
        ? "Nothing has been written yet."
        : "Nothing was written.";
    return card(
      "Logs",
      [
        lines.length >= MOST_LINES && h("span.muted.small", `The last ${number(MOST_LINES)} lines`),
        ran.length > 1 && select("Attempt", options, this.#chosen, choose),
        button("Follow", () => this.#stick(!this.#sticks), { "aria-pressed": this.#sticks }),
      ],
      note && notice("plain", sentence(note)),
      problem && notice("warn", problem),
      h(
        "div.log",
        { role: "log", "aria-label": "Log lines", "aria-live": "off", tabindex: 0, onscroll, after },
        lines.length ? lines.map(line) : !problem && h("span.source", silence),
      ),
    );
  }

  #stick(sticks) {
    if (sticks === this.#sticks) return;
    this.#sticks = sticks;
    this.redraw();
  }

  /** What `old` showed stays in view until the new answer begins. */
  async #read(attempt, old) {
    this.stop();
    const control = new AbortController();
    const reading = { sources: new Set(), ...old, number: attempt, control, isOpen: true, retryAt: Infinity };
    this.#reading = reading;
    const query = { namespace: this.namespace, attempt, tail: MOST_LINES, follow: true };
    let lines = [];
    let serial = 0;
    try {
      for await (const pieces of follow(`${this.route}/logs`, query, control.signal)) {
        for (const { pod, container, text, note, error } of pieces) {
          if (error) throw new ApiError(0, error);
          if (note) reading.note = note;
          if (!text) continue;
          const source = `${pod}/${container}`;
          reading.sources.add(source);
          const texts = text
            .replace(TERMINAL_CODES, "")
            .replace(/\r?\n$/, "")
            .split(/\r?\n/)
            .slice(-MOST_LINES);
          lines = [...lines, ...texts.map((each) => ({ key: serial++, source, text: each }))].slice(
            -MOST_LINES,
          );
        }
        Object.assign(reading, { lines, problem: "" });
        if (pieces.length) this.#redrawSoon();
      }
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (control.signal.aborted) return;
      Object.assign(reading, {
        problem: `The logs cannot be read: ${error.message}.`,
        retryAt: Date.now() + RETRY_MS,
      });
    }
    reading.isOpen = false;
    this.#redrawSoon();
  }

  #redrawSoon() {
    if (this.#isRedrawDue) return;
    this.#isRedrawDue = true;
    setTimeout(() => {
      this.#isRedrawDue = false;
      this.redraw();
    }, REDRAW_MS);
  }
}
