// The cohort tree with its bars, and the plots of the part that is chosen.

import { get } from "./api.js";
import { h } from "./dom.js";
import { amount, duration, isBytes, number } from "./format.js";
import { badge, bar, button, card, empty, heading, legend, select, table } from "./parts.js";
import { plot } from "./plot.js";
import { Folds, downward } from "./tree.js";

const SPANS = ["15m", "3h", "24h"];
const NOTHING = { nominal: 0, reserved: 0, borrowed: 0, lent: 0 };
const LEGEND = [
  ["own", "Own, reserved"],
  ["borrowed", "Borrowed"],
  ["lent", "Lent"],
  ["idle", "Idle"],
];

const keyOf = (node) => `${node.kind}/${node.name}`;
const resourceOf = (slot) => slot.slice(slot.indexOf("/") + 1);
const slotName = (slot) => `${resourceOf(slot)} on ${slot.split("/")[0]}`;

export function quotaPage(context) {
  const folds = new Folds(keyOf, context.redraw);
  let cursor = null;

  function point(at) {
    cursor = at;
    context.redraw();
  }

  async function load() {
    const { roots } = await get("dashboard/quota");
    const { node, span } = context.query();
    const chosen = downward(roots).find((each) => keyOf(each) === node) ?? roots[0];
    const subject = chosen && { [chosen.kind === "Cohort" ? "cohort" : "clusterQueue"]: chosen.name };
    return { roots, chosen, history: chosen && (await get("dashboard/history", { ...subject, span })) };
  }

  function plots({ chosen, history }, slot) {
    const resource = resourceOf(slot);
    const figure = (name) => (each) => (each.figures[slot] ?? NOTHING)[name];
    const waited =
      (value) =>
      ({ waits }) =>
        waits.count ? value(waits) : null;
    const span = (each) =>
      button(each, () => context.setQuery({ span: each }), {
        "aria-pressed": each === (context.query().span ?? SPANS[0]),
      });
    const shared = { history, cursor, point };
    const reserved = plot({
      ...shared,
      title: `Reserved ${resource}`,
      format: (value) => amount(resource, value),
      unit: (most) =>
        resource === "cpu" ? 1000 : isBytes(resource) ? 1024 ** Math.floor(Math.log2(most || 1) / 10) : 1,
      series: [
        { name: "Reserved", kind: "own", shape: "area", value: figure("reserved") },
        { name: "Borrowed", kind: "borrowed", shape: "line", value: figure("borrowed") },
        { name: "Quota", kind: "limit", shape: "line", value: figure("nominal") },
      ],
    });
    const waits = plot({
      ...shared,
      title: "Wait for quota",
      format: duration,
      unit: (most) => [3600, 60].find((size) => most > 2 * size) ?? 1,
      series: [
        { name: "Longest", kind: "borrowed", shape: "dots", value: waited((each) => each.longest) },
        { name: "Mean", kind: "own", shape: "dots", value: waited((each) => each.total / each.count) },
      ],
    });
    const pending = plot({
      ...shared,
      title: "Pending jobs",
      format: number,
      unit: () => 1,
      series: [{ name: "Pending", kind: "lent", shape: "area", value: (each) => each.pending }],
    });
    const spans = h("div.segments", { role: "group", "aria-label": "Span of time" }, SPANS.map(span));
    return card(`${chosen.kind} ${chosen.name}`, spans, h("div.plots", reserved, waits, pending));
  }

  function tree({ roots, chosen }, slot) {
    const show = (value) => amount(resourceOf(slot), value);
    const cell = (value, text = show(value)) => h("td.figure", { class: !value && "faint" }, text);
    const row = (node, lead) => {
      const figures = node.figures[slot] ?? NOTHING;
      const isChosen = keyOf(node) === keyOf(chosen);
      const choose = () => {
        context.setQuery({ node: keyOf(node) });
        document.querySelector(".plots").scrollIntoView({ block: "nearest" });
      };
      return h(
        "tr",
        { key: keyOf(node), class: isChosen && "chosen" },
        lead(
          h("button.link", { "aria-pressed": isChosen, title: "Show its plots", onclick: choose }, node.name),
          node.kind === "Cohort" && h("span.kind", "cohort"),
          node.problem && [badge("Inactive"), h("span.problem", node.problem)],
        ),
        h("td.capacity", capacityBar(figures, show)),
        [figures.reserved, figures.nominal, figures.borrowed, figures.lent].map((value) => cell(value)),
        [node.holding, node.pending].map((value) => cell(value, number(value))),
      );
    };
    const columns = ["Reserved", "Quota", "Borrowed", "Lent", "Jobs", "Pending"].map((title) => [
      title,
      "figure",
    ]);
    return card(
      "Cohort tree",
      legend(LEGEND),
      table("Cohort tree", ["Name", "Capacity", ...columns], folds.rows(roots, row)),
    );
  }

  return {
    title: "Quota",
    load,
    view(data) {
      const slots = [...new Set(data?.roots.flatMap((root) => Object.keys(root.figures)))].sort();
      const ofChosen = slots.find((each) => each in data.chosen.figures);
      const slot = slots.find((each) => each === context.query().slot) ?? ofChosen ?? slots[0];
      const options = slots.map((each) => [each, slotName(each)]);
      return [
        heading(
          "Quota",
          "Reserved is what admitted jobs requested, not what they consume.",
          slot && select("Resource", options, slot, (value) => context.setQuery({ slot: value })),
        ),
        slot && [plots(data, slot), tree(data, slot)],
        data &&
          !slot &&
          h(
            "div.card",
            empty(
              "quota",
              "No quota yet",
              "Apply a ClusterQueue with ",
              h("code", "roadstead apply -f FILE"),
              ", and it appears here.",
            ),
          ),
      ];
    },
  };
}

function capacityBar({ nominal, reserved, borrowed, lent }, show) {
  const own = reserved - borrowed;
  const parts = Object.entries({ own, lent, idle: Math.max(0, nominal - own - lent), borrowed });
  const label = parts.map(([kind, value]) => `${show(value)} ${kind}`).join(", ");
  return bar(
    label,
    parts.map(([kind, value]) => [kind, value / (nominal + borrowed)]),
  );
}
