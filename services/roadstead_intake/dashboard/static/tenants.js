// The tree of tenants, and the one switch that converts a subtree to Kueue's objects or rolls it back.

import { call, get, path } from "./api.js";
import { attempt, confirm, toast } from "./dialog.js";
import { h } from "./dom.js";
import { count, number, quantities } from "./format.js";
import { badge, button, card, empty, heading, notice, table } from "./parts.js";
import { Folds, downward } from "./tree.js";

const COLUMNS = [
  "Tenant",
  "Namespaces",
  "Reserved",
  "Shared limit",
  ["Weight", "figure"],
  ["Converted", "conversion"],
];

function forest(items) {
  const nodes = new Map(
    items.map(({ metadata: { name }, spec = {}, status = {} }) => [
      name,
      { name, spec, status, children: [] },
    ]),
  );
  const roots = [];
  for (const node of nodes.values()) (nodes.get(node.spec.parent)?.children ?? roots).push(node);
  return roots;
}

export function tenantsPage(context) {
  const folds = new Folds((node) => node.name, context.redraw);
  let previewing = null;

  async function preview({ name, status }) {
    const converted = !status.converted;
    const put = (dryRun) => call("PUT", path`tenants/${name}/conversion`, { dryRun }, { converted });
    const mine = (previewing = { name, isDue: true });
    context.redraw();
    const plan = await put(true).finally(() => {
      mine.isDue = false;
      context.redraw();
    });
    if (mine !== previewing) return;
    const verb = converted ? "Convert" : "Roll back";
    confirm({
      title: `${verb} ${name}?`,
      body: planned(plan, converted),
      wide: true,
      extra: plan.objects.length > 0 && button("Export for Git", () => download(`${name}.yaml`, plan.yaml)),
      verb: `${verb} ${count(plan.tenants.length, "tenant")}`,
      kind: "primary",
      async act() {
        const { tenants } = await put(false);
        toast(`${converted ? "Converted" : "Rolled back"} ${count(tenants.length, "tenant")}.`);
        await context.refresh();
      },
    });
  }

  async function exportObjects({ name }) {
    const plan = await call("PUT", path`tenants/${name}/conversion`, { dryRun: true }, { converted: true });
    download(`${name}.yaml`, plan.yaml);
  }

  function controls(node) {
    const { name, status } = node;
    const onclick = () => attempt(() => preview(node));
    return [
      h("button.switch", {
        role: "switch",
        "aria-checked": Boolean(status.converted),
        "aria-label": `Convert ${name}`,
        onclick,
      }),
      previewing?.isDue && previewing.name === name
        ? h("span.muted.small", "Previewing…")
        : status.converted &&
          h(
            "button.link.small",
            {
              "aria-label": `Export ${name}`,
              title: "Download the objects of this subtree, all converted",
              onclick: () => attempt(() => exportObjects(node)),
            },
            "Export",
          ),
    ];
  }

  function row(node, lead) {
    const { name, spec, status } = node;
    const cell = (text) => h("td", { class: !text && "faint" }, text || "–");
    const namespaces = [
      ...(spec.namespaces ?? []),
      ...(spec.sharedNamespaces ?? []).map((each) => `${each} (shared)`),
    ];
    const problem = status.conditions?.find((each) => each.type === "Active" && each.status === "False");
    return h(
      "tr",
      { key: name },
      lead(name, problem && [badge("Inactive"), h("span.problem", problem.message)]),
      h("td.words", { class: !namespaces.length && "faint" }, namespaces.join(", ") || "–"),
      cell(quantities(spec.reserved)),
      cell(quantities(spec.sharedLimit)),
      h("td.figure", spec.weight ?? 1),
      h(
        "td",
        h(
          "div.actions",
          context.may("administer") ? controls(node) : badge(status.converted ? "Converted" : "Plain cap"),
        ),
      ),
    );
  }

  return {
    title: "Tenants",
    load: async () => forest((await get("tenants")).items),
    close: () => (previewing = null),
    view(roots) {
      const head = heading(
        "Tenants",
        "A converted tenant lends, borrows and reclaims. Any other runs under a plain cap.",
      );
      if (!roots) return [head];
      if (!roots.length) {
        const advice = [
          "Describe your organisation as a tree of ",
          h("code", "Tenant"),
          " objects, and apply them.",
        ];
        return [head, h("div.card", empty("tenants", "No tenants yet", advice))];
      }
      const all = downward(roots);
      const tally = `${number(all.filter((each) => each.status.converted).length)} of ${number(all.length)} converted`;
      return [
        head,
        card("Organisation", h("span.muted", tally), table("Tenants", COLUMNS, folds.rows(roots, row))),
      ];
    },
  };
}

function planned({ tenants, objects, yaml, preemptions }, converted) {
  const kinds = Map.groupBy(objects, (each) => each.kind);
  const victim = ({ namespace, name, tenant, reason }) =>
    h("tr", h("th", { scope: "row" }, `${namespace}/${name}`), h("td", tenant), h("td.words", reason));
  const effect = converted
    ? "will share idle capacity and reclaim their own"
    : "will run under a plain cap, with no lending and no preemption";
  return [
    h(
      "p",
      `${count(tenants.length, "tenant")} ${effect}. The switch itself restarts no job, and submitters change nothing.`,
    ),
    preemptions.length
      ? [
          notice("warn", `${count(preemptions.length, "running job")} would then be preempted.`),
          table("Jobs that would be preempted", ["Job", "Tenant", "Why"], preemptions.map(victim)),
        ]
      : notice("good", "No running job would be preempted."),
    objects.length > 0 && [
      h(
        "div.actions",
        h("h3", "Objects afterwards"),
        h(
          "ul.labels",
          [...kinds].map(([kind, each]) => h("li", count(each.length, kind))),
        ),
      ),
      h("pre.log", { tabindex: 0, role: "region", "aria-label": "Objects as YAML" }, yaml),
    ],
  ];
}

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
