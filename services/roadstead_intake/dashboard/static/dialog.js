// Asks before a change, and says what came of it.

import { ApiError } from "./api.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { button, notice } from "./parts.js";

const TOAST_MS = 6000;

export function toast(text, tone = "plain") {
  const element = Object.assign(document.createElement("p"), {
    className: `toast ${tone}`,
    textContent: text,
  });
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/** Runs a change that needs no confirmation. */
export async function attempt(act) {
  try {
    await act();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    toast(sentence(error.message), "bad");
  }
}

/** If `act` is refused, the dialog stays open and says why. */
export function confirm({ title, body, verb, kind = "danger", extra, wide, act }) {
  const dialog = Object.assign(document.createElement("dialog"), { className: wide ? "wide" : "" });
  dialog.setAttribute("aria-labelledby", "dialog-title");
  dialog.onclose = () => dialog.remove();

  async function go() {
    draw({ busy: true });
    try {
      await act();
      dialog.close();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      draw({ problem: error.message });
    }
  }

  function draw({ busy, problem }) {
    render(
      dialog,
      h("h2", { id: "dialog-title" }, title),
      h("div.body", body),
      problem && h("div", { role: "alert" }, notice("bad", sentence(problem))),
      h(
        "footer",
        h("div.extra", extra),
        button("Go back", () => dialog.close(), { autofocus: true }),
        button(verb, go, { kind, off: busy }),
      ),
    );
  }

  draw({});
  document.body.append(dialog);
  dialog.showModal();
}
