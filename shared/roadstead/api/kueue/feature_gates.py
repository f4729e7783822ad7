"""Kueue's feature gates. Each is accepted at its default, and wherever it asks for what Roadstead does."""

from collections.abc import Mapping

from roadstead.errors import InvalidError

DISABLE_PODS_READY = "DisableWaitForPodsReady"
LOCAL_QUEUE_METRICS = "LocalQueueMetrics"
FOLLOWED = frozenset({DISABLE_PODS_READY, LOCAL_QUEUE_METRICS})

ALWAYS_ON = frozenset(
    {
        "AdmissionFairSharing",
        "FairSharingPreemptWithinNominal",
        "FairSharingPrioritizeNonBorrowing",
        "FlavorFungibility",
        "HierarchicalCohorts",
        "KueueDRAIntegration",
        "LendingLimit",
        "LocalQueueDefaulting",
        "ManagedJobsNamespaceSelectorAlwaysRespected",
        "MultiKueue",
        "MultiKueueBatchJobWithManagedBy",
        "MultiKueueIncrementalDispatcherConfig",
        "MultiKueueIncrementalDispatcherRespectConfigOrder",
        "PartialAdmission",
        "PrioritySortingWithinCohort",
        "QuotaCheckStrategy",
        "ReclaimablePods",
        "TASProfileMixed",
        "TopologyAwareScheduling",
    }
)
# Kueue has these off by default, or had until lately, so `false` must be accepted.
ON_REGARDLESS = frozenset(
    {
        "AdmissionGatedBy",
        "KueueDRAIntegrationPartitionableDevices",
        "MultiKueueManagerQuotaAutomation",
        "MultiKueueOrchestratedPreemption",
        "SparkApplicationIntegration",
        "WorkloadPriorityClassDefaulting",
    }
)
ALWAYS_OFF = frozenset(
    {
        "ConcurrentAdmission",
        "ElasticJobsViaWorkloadSlicesWithTAS",
        "FailureRecoveryPolicy",
        "FastQuotaReleaseInPodIntegration",
        "KueueDRAIntegrationConsumableCapacity",
        "PrioritizePreemptorWorkloads",
        "PriorityBoost",
        "SchedulerLibraryIntegration",
        "TASBalancedPlacement",
        "TASRespectNodeAffinityPreferred",
    }
)
# Kueue has these on by default, or had until lately, so `true` must be accepted.
OFF_REGARDLESS = frozenset(
    {
        "ElasticJobsViaWorkloadSlices",
        "KueueDRAIntegrationExtendedResource",
        "MultiKueueAdaptersForCustomJobs",
        "TASFailedNodeReplacement",
        "TASFailedNodeReplacementFailFast",
        "TASMultiLayerTopology",
        "TASReplaceNodeDueToNotReadyOverFixedTime",
        "TASReplaceNodeOnNodeTaints",
        "TASReplaceNodeOnPodTermination",
    }
)
# These switch how Kueue's own process works, what it reports, or one of its safeguards.
WITHOUT_EFFECT = frozenset(
    {
        "AssignQueueLabelsForPods",
        "CleanupProvisioningRequestsOnEviction",
        "CustomMetricLabels",
        "DeferRayServiceFinalizationForRedisCleanup",
        "FinishOrphanedWorkloads",
        "FlavorFungibilityPreserveScanProgress",
        "KueueDRARejectWorkloadsWhenDRADisabled",
        "LWSImmutableGroupSize",
        "MetricForWorkloadCreationLatency",
        "MetricsForCohorts",
        "MultiKueueClusterProfile",
        "MultiKueueKubeConfigPathValidation",
        "MultiKueueRemoteSpecSync",
        "PodIntegrationValidateGroupOwner",
        "RecomputeAssignmentUponPreemptionTargetsOverlap",
        "RejectUpdatesToCQWithInvalidOnFlavors",
        "RemoveFinalizersWithStrictPatch",
        "SchedulingEquivalenceHashing",
        "ShortWorkloadNames",
        "SkipAncestorCheckForDeletedWorkloads",
        "SkipReassignmentForPodOwnedWorkloads",
        "TASAssignmentsEncodingByHostnamePrefix",
        "TASCacheNodeMatchResults",
        "TASCacheTopologyTree",
        "TASCachingRemainingResources",
        "TASHandleOverlappingFlavors",
        "TASRecomputeAssignmentWithinSchedulingCycle",
        "TASValidateWorkloadSliceSize",
        "TLSOptions",
        "UnadmittedWorkloadsExplicitStatus",
        "UnadmittedWorkloadsObservability",
        "ValidateRayAndSparkJobUpdates",
        "VectorizedResourceRequests",
        "VisibilityOnDemand",
        "WorkloadIdentifierAnnotations",
        "WorkloadRequestUseMergePatch",
        "WorkloadValidateResourcesAreNonNegative",
        "WorkloadValidationForPodSetMetadata",
    }
)
KNOWN = ALWAYS_ON | ON_REGARDLESS | ALWAYS_OFF | OFF_REGARDLESS | WITHOUT_EFFECT | FOLLOWED


def check_gates(gates: Mapping[str, bool]) -> list[str]:
    """Returns a note for each gate that is accepted and not followed."""
    notes = []
    for gate, is_on in gates.items():
        field, always = f"featureGates.{gate}", f"it is always {'off' if is_on else 'on'} in Roadstead"
        if gate not in KNOWN:
            raise InvalidError(field, "this gate is not supported, and Kueue 0.19 has none of that name")
        if gate in (ALWAYS_OFF if is_on else ALWAYS_ON):
            raise InvalidError(field, f"this setting is not supported, since {always}; remove it")
        if gate in (OFF_REGARDLESS if is_on else ON_REGARDLESS):
            notes.append(f"{field} has no effect: {always}")
    return notes
