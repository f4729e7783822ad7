"""Random cohort trees and histories, and the limits worked out afresh from the manifests to judge them by."""

from collections import Counter

from hypothesis import strategies as st

from tests.support.manifests import fair_sharing, flavor, group, kueue, queues

FLAVORS, RESOURCES = ("f0", "f1"), ("cpu", "example.com/gpu")


@st.composite
def _quotas(draw, has_parent, is_queue):
    def quota():
        fields = {"nominalQuota": draw(st.integers(0, 6))}
        if has_parent and draw(st.integers(0, 3)) == 0:
            fields["borrowingLimit"] = draw(st.integers(0, 4))
        if has_parent and draw(st.integers(0, 3)) == 0:
            fields["lendingLimit"] = draw(st.integers(0, fields["nominalQuota"] if is_queue else 8))
        return fields

    flavors = draw(st.sampled_from([FLAVORS[:1], FLAVORS, FLAVORS[::-1]]))
    return {name: {resource: quota() for resource in RESOURCES} for name in flavors}


@st.composite
def _queue(draw, name, cohorts):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    parent, reclaim = pick(*cohorts, *cohorts, *cohorts, ""), pick("Any", "LowerPriority", "Never")
    borrow = {
        "policy": "Never" if reclaim == "Never" else pick("Never", "LowerPriority"),
        "maxPriorityThreshold": pick(None, 1),
    }
    fungibility = {
        "whenCanBorrow": pick("MayStopSearch", "TryNextFlavor"),
        "whenCanPreempt": pick("TryNextFlavor", "MayStopSearch"),
    }
    if "MayStopSearch" not in fungibility.values():
        fungibility["preference"] = pick(None, "PreemptionOverBorrowing")
    return queues(
        name,
        groups=[draw(_quotas(bool(parent), True))],
        cohortName=parent,
        queueingStrategy=pick("BestEffortFIFO", "BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"),
        fairSharing={"weight": pick(1, 1, 2, 0.5, 0)},
        flavorFungibility=fungibility,
        preemption={
            "withinClusterQueue": pick("LowerPriority", "LowerOrNewerEqualPriority", "Never"),
            "reclaimWithinCohort": reclaim,
            "borrowWithinCohort": borrow,
        },
    )


@st.composite
def configurations(draw):
    manifests = [flavor(name) for name in FLAVORS] + [fair_sharing()] * draw(st.booleans())
    cohorts = [f"c{number}" for number in range(draw(st.integers(1, 3)))]
    for number, name in enumerate(cohorts):
        parent = draw(st.sampled_from(cohorts[:number])) if number else ""
        groups = [group(draw(_quotas(bool(parent), False)))] if draw(st.booleans()) else []
        manifests.append(kueue("Cohort", name, {"parentName": parent, "resourceGroups": groups}))
    return manifests + [each for number in range(4) for each in draw(_queue(f"q{number}", cohorts))]


_submissions = st.fixed_dictionaries(
    {
        "queue": st.sampled_from(["q0", "q1", "q2", "q3"]),
        "priority": st.sampled_from(["low", "mid", "high"]),
        "requests": st.fixed_dictionaries(
            {"cpu": st.integers(1, 6)}, optional={RESOURCES[1]: st.integers(1, 4)}
        ),
    }
)
histories = st.lists(
    st.one_of(_submissions, _submissions.map(dict), st.integers(0, 99)), min_size=15, max_size=40
)
"""A dict submits a job. A number picks one that then ends."""


class Limits:
    """Use is a Counter by (queue, flavor, resource), in whole units."""

    def __init__(self, manifests):
        self.specs = {
            each["metadata"]["name"]: each["spec"]
            for each in manifests
            if each["kind"] in ("Cohort", "ClusterQueue")
        }
        self.parents = {
            name: spec.get("cohortName") or spec.get("parentName") for name, spec in self.specs.items()
        }

    def declared(self, node):
        groups = self.specs[node]["resourceGroups"]
        return {
            (f["name"], quota["name"]): quota
            for g in groups
            for f in g["flavors"]
            for quota in f["resources"]
        }

    def root(self, node):
        return self.root(self.parents[node]) if self.parents[node] else node

    def _weigh(self, node, slot, use):
        """Whether the limits hold in and below the node, and what it lends to and takes from its parent."""
        terms = self.declared(node).get(slot, {})
        below = [self._weigh(child, slot, use) for child, parent in self.parents.items() if parent == node]
        quota = terms.get("nominalQuota", 0) + sum(lent for _, lent, _ in below)
        used = use[(node, *slot)] + sum(taken for _, _, taken in below)
        lent = min(quota, terms.get("lendingLimit", quota))
        may_borrow = terms.get("borrowingLimit", used) if self.parents[node] else 0
        return (
            used <= quota + may_borrow and all(ok for ok, _, _ in below),
            lent,
            max(0, used - (quota - lent)),
        )

    def hold(self, use):
        return all(self._weigh(self.root(queue), tuple(slot), use)[0] for queue, *slot in use)

    def has_room(self, use, queue, requests):
        flavors = {name for name, _ in self.declared(queue)}
        asked = (
            Counter({(queue, name, resource): n for resource, n in requests.items()}) for name in flavors
        )
        return any(self.hold(use + more) for more in asked)


def use_of(jobs):
    use = Counter()
    for job in jobs:
        (pod_set,) = job.admission.pod_sets
        for resource, amount in pod_set.usage.items():
            use[job.admission.queue, pod_set.flavors[resource], resource] += amount // (
                1000 if resource == "cpu" else 1
            )
    return use
