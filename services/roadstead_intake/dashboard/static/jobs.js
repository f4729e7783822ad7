// The list of jobs. Intake searches and pages, so the browser holds one page however many there are.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { age, amounts, moment, number } from "./format.js";
import { icon } from "./icons.js";
import { badge, button, empty, heading, select, table } from "./parts.js";

const PAGE = 50;
const TYPING_MS = 150;
const CHOICES_MS = 30_000;
const USUAL_STATES = ["Pending", "Running", "Succeeded", "Failed"];
const STATES = [
  "Pending",
  "Dispatching",
  "Starting",
  "Running",
  "Evicting",
  "Deactivated",
  "Succeeded",
  "Failed",
];
const FILTERS = { namespace: "Namespace", queue: "Queue", cluster: "Cluster" };
const COLUMNS = [
  "Name",
  "State",
  ["Namespace", "roomy"],
  ["Queue", "roomy"],
  ["Cluster", "roomy"],
  ["Requests", "roomy"],
  ["Age", "figure"],
];

export function jobsPage(context) {
  let choices = { at: 0, namespace: [], queue: [], cluster: [] };
  let typed = context.query().search ?? "";
  let typing;

  const filter = (changes) => context.setQuery({ ...changes, offset: "" });

  async function load() {
    if (Date.now() - choices.at > CHOICES_MS) choices = await loadChoices();
    const { search, namespace, queue, cluster, state, offset } = context.query();
    const page = await get("dashboard/jobs", {
      search,
      namespace,
      queue,
      cluster,
      state,
      offset,
      limit: PAGE,
    });
    return { ...page, offset: Number(offset ?? 0) };
  }

  function oninput(event) {
    typed = event.target.value;
    clearTimeout(typing);
    typing = setTimeout(() => filter({ search: typed }), TYPING_MS);
  }

  function clear() {
    typed = document.querySelector("input[type=search]").value = "";
    filter({ search: "", namespace: "", queue: "", cluster: "", state: "" });
  }

  function filters(query) {
    const choice = ([name, label]) => {
      const values = [...new Set([...choices[name], query[name]])].filter(Boolean).sort();
      const options = [["", `All ${name}s`], ...values.map((value) => [value, value])];
      return select(label, options, query[name] ?? "", (value) => filter({ [name]: value }));
    };
    const placeholder = "Search by name, kind or label=value";
    return h(
      "div.filters",
      { role: "search" },
      h(
        "label.search",
        icon("search"),
        h("input", { type: "search", "aria-label": "Search jobs", placeholder, value: typed, oninput }),
      ),
      Object.entries(FILTERS).map(choice),
    );
  }

  function tabs(states, chosen = "") {
    const tab = (state, title, total) =>
      h(
        "button.tab",
        { key: title, "aria-pressed": state === chosen, onclick: () => filter({ state }) },
        title,
        " ",
        h("span", number(total)),
      );
    const shown = STATES.filter((state) => states[state] || state === chosen || USUAL_STATES.includes(state));
    return h(
      "div.tabs",
      { role: "group", "aria-label": "State" },
      tab(
        "",
        "All",
        Object.values(states).reduce((sum, each) => sum + each, 0),
      ),
      shown.map((state) => tab(state, state, states[state] ?? 0)),
    );
  }

  function pager({ items, total, offset }) {
    const turn = (to) => () => context.setQuery({ offset: to > 0 ? to : "" });
    const lastPage = Math.floor((total - 1) / PAGE) * PAGE;
    const range = items.length ? `${number(offset + 1)}–${number(offset + items.length)}` : "None";
    return h(
      "footer",
      h("span.muted", `${range} of ${number(total)}`),
      h(
        "div.actions",
        button("Newer", turn(Math.min(offset - PAGE, lastPage)), { off: offset === 0 }),
        button("Older", turn(offset + PAGE), { off: offset + PAGE >= total }),
      ),
    );
  }

  function nothing(query) {
    return Object.keys(query).length
      ? empty("search", "No job matches", h("button.link", { onclick: clear }, "Clear the filters"))
      : empty(
          "jobs",
          "No jobs yet",
          "Submit one with ",
          h("code", "roadstead apply -f job.yaml"),
          ", and it appears here.",
        );
  }

  return {
    title: "Jobs",
    load,
    close: () => clearTimeout(typing),
    view(data) {
      const query = context.query();
      return [
        heading("Jobs", "Everything that waits, runs or has lately finished, newest first."),
        filters(query),
        data &&
          h(
            "section.card",
            tabs(data.states, query.state),
            data.total ? [table("Jobs", COLUMNS, data.items.map(row)), pager(data)] : nothing(query),
          ),
      ];
    },
  };
}

async function loadChoices() {
  const lists = await Promise.all(["localqueues", "namespaces", "clusters"].map((resource) => get(resource)));
  const [queues, namespaces, clusters] = lists.map(({ items }) => items.map((item) => item.metadata));
  const names = (items) => items.map((each) => each.name);
  const namespace = [...names(namespaces), ...queues.map((each) => each.namespace)];
  return { at: Date.now(), namespace, queue: names(queues), cluster: names(clusters) };
}

function row(job) {
  const href = path`#/jobs/${job.namespace}/${job.workload}`;
  return h(
    "tr",
    { key: href },
    h(
      "th.job",
      { scope: "row" },
      h("a", { href }, job.name),
      job.kind !== "Job" && h("span.kind", job.kind),
      job.remark && h("p.remark", { title: job.remark }, job.remark),
    ),
    h("td", badge(job.state)),
    [job.namespace, job.queue, job.cluster, amounts(job.requests)].map((text) =>
      h("td.roomy", { class: !text && "faint" }, text || "–"),
    ),
    h("td.figure", { title: moment(job.created) }, age(job.created)),
  );
}
