"""Finds out what the review of a job needs to know from the API server: whose it is, and who asks."""

import base64

import msgspec

from roadstead.api.parsing.documents import Manifest
from roadstead.api.resources import BY_KIND
from roadstead.errors import InvalidError
from roadstead.jobs import serving_pods
from roadstead.jobs.cluster_native import OWN_WORKLOAD
from roadstead.jobs.labels import names_a_queue
from roadstead.jobs.paths import without
from roadstead.jobs.submission import DEFAULT_QUEUE
from roadstead.kube.api import KubeApi, path_of
from roadstead.kube.webhook.owners import Owners
from roadstead.kube.webhook.pod_counts import PodCounts
from roadstead.webhook import children
from roadstead.webhook.children import Child
from roadstead.webhook.external_owners import has_external_owner
from roadstead.webhook.other_kinds import escape_of
from roadstead.webhook.review import Review, WebhookContext
from roadstead.webhook.serving_review import ServingReview

_Rules = Review | ServingReview | Child


class JobReviewer:
    """Answers the mutating and validating reviews of jobs and their children, by `roadstead.webhook`."""

    def __init__(self, api: KubeApi, context: WebhookContext) -> None:
        self._api = api
        self._context = context
        self._owners = Owners(api)
        self._counts = PodCounts(api)

    async def mutate(self, request: Manifest) -> Manifest:
        item, old = _objects(request)
        warnings: list[str] = []
        rules = await (self._rules_for_stored(old) if old else self._rules_for_new(item, request))
        if isinstance(rules, Review) and old:
            changed, warnings = rules.edited(old, item)
        elif isinstance(rules, Review):
            changed = await self._with_parents_settings(item)
            changed = rules.suspended(changed, has_default_queue=await self._has_queue(changed))
        elif isinstance(rules, ServingReview):
            changed = (
                rules.edited(old, item)
                if old
                else rules.created(item, has_default_queue=await self._has_queue(item))
            )
        else:
            changed = (rules.edited if old else rules.created)(item) if rules else item
        return _patch(item, changed) | {"warnings": warnings}

    async def validate(self, request: Manifest) -> Manifest:
        item, old = _objects(request)
        rules = await (self._rules_for_stored(old) if old else self._rules_for_new(item, request))
        if isinstance(rules, ServingReview):
            return {"warnings": rules.check_change(old, item) if old else rules.check_new(item)}
        if isinstance(rules, Review):
            if request["operation"] != "DELETE":
                return {"warnings": rules.check_change(old, item) if old else rules.check_new(item)}
            rules.check_orphaning(item)
        elif rules and old:
            by_maker = await self._owners.is_maker(request["userInfo"], old, rules.owners, rules.registry)
            if request["operation"] != "DELETE":
                rules.check_change(old, item, by_maker=by_maker)
            elif not by_maker:
                raise InvalidError("propagationPolicy", children.ORPHANS)
        elif rules:
            rules.check_new(item)
            if rules.is_counted(item):
                await self._counts.add(rules, item, dry_run=bool(request.get("dryRun")))
        return {}

    async def _rules_for_new(self, item: Manifest, request: Manifest) -> _Rules | None:
        """None for the pod of a job that is not queued, which is left alone as its job is."""
        registry, review = self._context.registry, self._review(item)
        owners = await self._owners.of(without(item, ("metadata", "annotations", OWN_WORKLOAD)), registry)
        if self._has_external_owner(owners):
            return (
                None if await self._owners.is_maker(request["userInfo"], item, owners, registry) else review
            )
        job = children.queued_job(owners, registry)
        kinds = filter(None, (children.job_kind(each, registry) for each in owners))
        is_jobs_pod = children.is_pod(item) and any(not kind.queues_pods for kind in kinds)
        if not (job or (is_jobs_pod and not names_a_queue(item))):
            return review
        if not await self._owners.is_maker(request["userInfo"], item, owners, registry):
            return review
        return Child(registry, review.kind, owners, job) if job else None

    async def _rules_for_stored(self, old: Manifest) -> _Rules | None:
        """Owners are taken from the object as it was, so that no edit can make a job into a child."""
        registry, review = self._context.registry, self._review(old)
        owners = await self._owners.of(old, registry)
        if self._has_external_owner(owners):
            return None
        job = children.queued_job(owners, registry)
        return Child(registry, review.kind, owners, job) if job else review

    def _has_external_owner(self, owners: list[Manifest]) -> bool:
        context = self._context
        return context.has_workloads and has_external_owner(
            owners, context.catalog.settings, context.registry
        )

    def _review(self, item: Manifest) -> Review | ServingReview:
        if (kind := self._context.registry.kinds.get(item["kind"])) is None:
            raise InvalidError("kind", f"{item['kind']} is no longer a kind of job; try again")
        return (ServingReview if kind.queues_pods else Review)(self._context, kind)

    async def _with_parents_settings(self, item: Manifest) -> Manifest:
        """For a new pod of a Deployment, StatefulSet or LeaderWorkerSet."""
        found = await self._owners.service_of(item, self._context.registry)
        return (
            serving_pods.with_parents_settings(item, found, serving_pods.parent_of(item)) if found else item
        )

    async def check_other_kind(self, request: Manifest) -> Manifest:
        (item, old), registry = _objects(request), self._context.registry
        integrations = self._context.catalog.settings.integrations
        if not (problem := escape_of(item, integrations)):
            return {}
        owners = await self._owners.of(item, registry)
        if children.queued_job(owners, registry) or self._has_external_owner(owners):
            return {}
        if old and escape_of(old, integrations):  # It must still be possible to suspend it, or to clean up.
            return {"warnings": [str(problem)]}
        raise problem

    async def _has_queue(self, item: Manifest) -> bool:
        """The default queue may have been applied a moment ago, with the job."""
        namespace = item["metadata"]["namespace"]
        if names_a_queue(item) or self._context.catalog.local_queue(namespace, DEFAULT_QUEUE) is not None:
            return True
        return await self._api.exists(path_of(BY_KIND["LocalQueue"], namespace, DEFAULT_QUEUE))


def _objects(request: Manifest) -> tuple[Manifest, Manifest | None]:
    """The object, and what it was. For a deletion they are the same."""
    old = request.get("oldObject")
    item = request.get("object") or request["oldObject"]
    return item | {"metadata": item.get("metadata", {}) | {"namespace": request["namespace"]}}, old


def _patch(item: Manifest, changed: Manifest) -> Manifest:
    parts = [("/spec", item.get("spec"), changed.get("spec"))] + [
        (f"/metadata/{part}", item["metadata"].get(part), changed["metadata"].get(part))
        for part in ("labels", "annotations")
    ]
    patch = [{"op": "add", "path": path, "value": new} for path, old, new in parts if old != new]
    encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
    return {"patchType": "JSONPatch", "patch": encoded} if patch else {}
