# Made by `roadstead crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloads.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: Workload
    plural: workloads
    shortNames:
    - wl
    - kwl
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.queueName
      name: Queue
      type: string
    - jsonPath: .status.admission.clusterQueue
      name: Reserved in
      type: string
    - jsonPath: .status.conditions[?(@.type=='Admitted')].status
      name: Admitted
      type: string
    - jsonPath: .status.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=='Finished')].reason
      name: Finished
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              active:
                default: true
                type: boolean
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            properties:
              admissionChecks:
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              clusterName:
                type: string
              conditions:
                items:
                  properties:
                    type:
                      type: string
                  required:
                  - type
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nominatedClusterNames:
                items:
                  maxLength: 256
                  type: string
                maxItems: 20
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: clusters cannot be nominated while clusterName is set
              rule: '!has(self.clusterName) || !has(self.nominatedClusterNames) || size(self.nominatedClusterNames) == 0'
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.queueName
      name: Queue
      type: string
    - jsonPath: .status.admission.clusterQueue
      name: Reserved in
      type: string
    - jsonPath: .status.conditions[?(@.type=='Admitted')].status
      name: Admitted
      type: string
    - jsonPath: .status.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=='Finished')].reason
      name: Finished
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              active:
                default: true
                type: boolean
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            properties:
              admissionChecks:
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              clusterName:
                type: string
              conditions:
                items:
                  properties:
                    type:
                      type: string
                  required:
                  - type
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nominatedClusterNames:
                items:
                  maxLength: 256
                  type: string
                maxItems: 20
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: clusters cannot be nominated while clusterName is set
              rule: '!has(self.clusterName) || !has(self.nominatedClusterNames) || size(self.nominatedClusterNames) == 0'
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: admissionchecks.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: AdmissionCheck
    plural: admissionchecks
    shortNames:
    - ac
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.controllerName
      name: Controller
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              controllerName:
                maxLength: 253
                minLength: 1
                type: string
              parameters:
                properties:
                  apiGroup:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
            required:
            - controllerName
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.controllerName
      name: Controller
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              controllerName:
                maxLength: 253
                minLength: 1
                type: string
              parameters:
                properties:
                  apiGroup:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              retryDelayMinutes:
                type: integer
            required:
            - controllerName
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterqueues.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: ClusterQueue
    plural: clusterqueues
    shortNames:
    - cq
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cohortName
      name: Cohort
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: string
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              admissionChecksStrategy:
                properties:
                  admissionChecks:
                    items:
                      properties:
                        name:
                          type: string
                        onFlavors:
                          items:
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - name
                      type: object
                    maxItems: 64
                    type: array
                type: object
              admissionScope:
                properties:
                  admissionMode:
                    enum:
                    - NoAdmissionFairSharing
                    - UsageBasedAdmissionFairSharing
                    type: string
                required:
                - admissionMode
                type: object
              cohortName:
                type: string
              concurrentAdmissionPolicy:
                x-kubernetes-preserve-unknown-fields: true
              fairSharing:
                properties:
                  weight:
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              flavorFungibility:
                properties:
                  preference:
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                    type: string
                  whenCanBorrow:
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    type: string
                  whenCanPreempt:
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    type: string
                type: object
              namespaceSelector:
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - DoesNotExist
                          - Exists
                          - Gt
                          - In
                          - Lt
                          - NotIn
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              preemption:
                properties:
                  borrowWithinCohort:
                    properties:
                      maxPriorityThreshold:
                        maximum: 2147483647
                        minimum: -2147483648
                        type: integer
                      policy:
                        enum:
                        - LowerPriority
                        - Never
                        type: string
                    type: object
                  reclaimWithinCohort:
                    enum:
                    - Any
                    - LowerPriority
                    - Never
                    type: string
                  withinClusterQueue:
                    enum:
                    - LowerOrNewerEqualPriority
                    - LowerPriority
                    - Never
                    type: string
                type: object
              queueingStrategy:
                enum:
                - BestEffortFIFO
                - StrictFIFO
                type: string
              resourceGroups:
                items:
                  properties:
                    coveredResources:
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      items:
                        properties:
                          name:
                            type: string
                          resources:
                            items:
                              properties:
                                borrowingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                lendingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                name:
                                  type: string
                                nominalQuota:
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                  required:
                  - coveredResources
                  - flavors
                  type: object
                maxItems: 16
                type: array
              stopPolicy:
                enum:
                - Hold
                - HoldAndDrain
                - None
                type: string
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.cohort
      name: Cohort
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: string
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              admissionChecks:
                items:
                  type: string
                type: array
              admissionChecksStrategy:
                properties:
                  admissionChecks:
                    items:
                      properties:
                        name:
                          type: string
                        onFlavors:
                          items:
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - name
                      type: object
                    maxItems: 64
                    type: array
                type: object
              admissionScope:
                properties:
                  admissionMode:
                    enum:
                    - NoAdmissionFairSharing
                    - UsageBasedAdmissionFairSharing
                    type: string
                required:
                - admissionMode
                type: object
              cohort:
                type: string
              fairSharing:
                properties:
                  weight:
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              flavorFungibility:
                properties:
                  preference:
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                    type: string
                  whenCanBorrow:
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Borrow
                    type: string
                  whenCanPreempt:
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Preempt
                    type: string
                type: object
              namespaceSelector:
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - DoesNotExist
                          - Exists
                          - Gt
                          - In
                          - Lt
                          - NotIn
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              preemption:
                properties:
                  borrowWithinCohort:
                    properties:
                      maxPriorityThreshold:
                        maximum: 2147483647
                        minimum: -2147483648
                        type: integer
                      policy:
                        enum:
                        - LowerPriority
                        - Never
                        type: string
                    type: object
                  reclaimWithinCohort:
                    enum:
                    - Any
                    - LowerPriority
                    - Never
                    type: string
                  withinClusterQueue:
                    enum:
                    - LowerOrNewerEqualPriority
                    - LowerPriority
                    - Never
                    type: string
                type: object
              queueingStrategy:
                enum:
                - BestEffortFIFO
                - StrictFIFO
                type: string
              resourceGroups:
                items:
                  properties:
                    coveredResources:
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      items:
                        properties:
                          name:
                            type: string
                          resources:
                            items:
                              properties:
                                borrowingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                lendingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                name:
                                  type: string
                                nominalQuota:
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                  required:
                  - coveredResources
                  - flavors
                  type: object
                maxItems: 16
                type: array
              stopPolicy:
                enum:
                - Hold
                - HoldAndDrain
                - None
                type: string
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cohorts.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: Cohort
    plural: cohorts
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parentName
      name: Parent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              fairSharing:
                properties:
                  weight:
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              parentName:
                type: string
              resourceGroups:
                items:
                  properties:
                    coveredResources:
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      items:
                        properties:
                          name:
                            type: string
                          resources:
                            items:
                              properties:
                                borrowingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                lendingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                name:
                                  type: string
                                nominalQuota:
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                  required:
                  - coveredResources
                  - flavors
                  type: object
                maxItems: 16
                type: array
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.parentName
      name: Parent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              fairSharing:
                properties:
                  weight:
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              parentName:
                type: string
              resourceGroups:
                items:
                  properties:
                    coveredResources:
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      items:
                        properties:
                          name:
                            type: string
                          resources:
                            items:
                              properties:
                                borrowingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                lendingLimit:
                                  x-kubernetes-preserve-unknown-fields: true
                                name:
                                  type: string
                                nominalQuota:
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                  required:
                  - coveredResources
                  - flavors
                  type: object
                maxItems: 16
                type: array
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: localqueues.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: LocalQueue
    plural: localqueues
    shortNames:
    - lq
    - queue
    - queues
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: string
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              clusterQueue:
                type: string
              fairSharing:
                properties:
                  weight:
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              stopPolicy:
                enum:
                - Hold
                - HoldAndDrain
                - None
                type: string
            required:
            - clusterQueue
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: string
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              clusterQueue:
                type: string
              fairSharing:
                properties:
                  weight:
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              stopPolicy:
                enum:
                - Hold
                - HoldAndDrain
                - None
                type: string
            required:
            - clusterQueue
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multikueueclusters.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: MultiKueueCluster
    plural: multikueueclusters
    shortNames:
    - mkc
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Connected
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              clusterProfileRef:
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
              clusterSource:
                properties:
                  clusterProfileRef:
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  kubeConfig:
                    properties:
                      location:
                        type: string
                      locationType:
                        enum:
                        - Path
                        - Secret
                        type: string
                    type: object
                type: object
              kubeConfig:
                properties:
                  location:
                    type: string
                  locationType:
                    enum:
                    - Path
                    - Secret
                    type: string
                type: object
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Connected
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              clusterProfileRef:
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
              kubeConfig:
                properties:
                  location:
                    type: string
                  locationType:
                    enum:
                    - Path
                    - Secret
                    type: string
                type: object
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multikueueconfigs.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: MultiKueueConfig
    plural: multikueueconfigs
    shortNames:
    - mkconf
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              clusters:
                items:
                  x-kubernetes-preserve-unknown-fields: true
                minItems: 1
                type: array
              quotaManagement:
                enum:
                - Automated
                - Manual
                type: string
            required:
            - clusters
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              clusters:
                items:
                  x-kubernetes-preserve-unknown-fields: true
                minItems: 1
                type: array
            required:
            - clusters
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequestconfigs.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: ProvisioningRequestConfig
    plural: provisioningrequestconfigs
    shortNames:
    - prc
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              managedResources:
                items:
                  type: string
                maxItems: 100
                type: array
              parameters:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              podSetMergePolicy:
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                properties:
                  nodeSelector:
                    items:
                      properties:
                        key:
                          type: string
                        valueFromProvisioningClassDetail:
                          maxLength: 32768
                          minLength: 1
                          type: string
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                      type: object
                    maxItems: 8
                    type: array
                type: object
              provisioningClassName:
                type: string
              retryStrategy:
                properties:
                  backoffBaseSeconds:
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  backoffLimitCount:
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  backoffMaxSeconds:
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                type: object
            required:
            - provisioningClassName
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              managedResources:
                items:
                  type: string
                maxItems: 100
                type: array
              parameters:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              podSetMergePolicy:
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                properties:
                  nodeSelector:
                    items:
                      properties:
                        key:
                          type: string
                        valueFromProvisioningClassDetail:
                          maxLength: 32768
                          minLength: 1
                          type: string
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                      type: object
                    maxItems: 8
                    type: array
                type: object
              provisioningClassName:
                type: string
              retryStrategy:
                properties:
                  backoffBaseSeconds:
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  backoffLimitCount:
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  backoffMaxSeconds:
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                type: object
            required:
            - provisioningClassName
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceflavors.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: ResourceFlavor
    plural: resourceflavors
    shortNames:
    - rf
    - flavor
    - flavors
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              nodeLabels:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              nodeTaints:
                items:
                  properties:
                    effect:
                      enum:
                      - NoExecute
                      - NoSchedule
                      - PreferNoSchedule
                      type: string
                    key:
                      type: string
                    timeAdded:
                      type: string
                    value:
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                maxItems: 8
                type: array
              tolerations:
                items:
                  properties:
                    effect:
                      enum:
                      - ''
                      - NoExecute
                      - NoSchedule
                      - PreferNoSchedule
                      type: string
                    key:
                      type: string
                    operator:
                      enum:
                      - ''
                      - Equal
                      - Exists
                      type: string
                    tolerationSeconds:
                      type: integer
                    value:
                      type: string
                  type: object
                maxItems: 8
                type: array
              topologyName:
                type: string
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              nodeLabels:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              nodeTaints:
                items:
                  properties:
                    effect:
                      enum:
                      - NoExecute
                      - NoSchedule
                      - PreferNoSchedule
                      type: string
                    key:
                      type: string
                    timeAdded:
                      type: string
                    value:
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                maxItems: 8
                type: array
              tolerations:
                items:
                  properties:
                    effect:
                      enum:
                      - ''
                      - NoExecute
                      - NoSchedule
                      - PreferNoSchedule
                      type: string
                    key:
                      type: string
                    operator:
                      enum:
                      - ''
                      - Equal
                      - Exists
                      type: string
                    tolerationSeconds:
                      type: integer
                    value:
                      type: string
                  type: object
                maxItems: 8
                type: array
              topologyName:
                type: string
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topologies.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: Topology
    plural: topologies
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              levels:
                items:
                  properties:
                    nodeLabel:
                      type: string
                  required:
                  - nodeLabel
                  type: object
                maxItems: 16
                minItems: 1
                type: array
            required:
            - levels
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              levels:
                items:
                  properties:
                    nodeLabel:
                      type: string
                  required:
                  - nodeLabel
                  type: object
                maxItems: 16
                minItems: 1
                type: array
            required:
            - levels
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloadpriorityclasses.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: WorkloadPriorityClass
    plural: workloadpriorityclasses
    shortNames:
    - wpc
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .value
      name: Value
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        properties:
          description:
            maxLength: 2048
            type: string
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          value:
            maximum: 2147483647
            minimum: -2147483648
            type: integer
        required:
        - value
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .value
      name: Value
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          description:
            maxLength: 2048
            type: string
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          value:
            maximum: 2147483647
            minimum: -2147483648
            type: integer
        required:
        - value
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobkinds.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: JobKind
    plural: jobkinds
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              apiVersion:
                type: string
              failed:
                properties:
                  condition:
                    type: string
                  field:
                    type: string
                  values:
                    items:
                      type: string
                    type: array
                type: object
              kind:
                type: string
              managedBy:
                type: string
              plural:
                type: string
              podSets:
                items:
                  properties:
                    count:
                      type: string
                    name:
                      type: string
                    template:
                      type: string
                  required:
                  - name
                  - template
                  type: object
                maxItems: 18
                minItems: 1
                type: array
              ready:
                properties:
                  condition:
                    type: string
                  field:
                    type: string
                  values:
                    items:
                      type: string
                    type: array
                type: object
              succeeded:
                properties:
                  condition:
                    type: string
                  field:
                    type: string
                  values:
                    items:
                      type: string
                    type: array
                type: object
              suspend:
                type: string
              ttl:
                type: string
            required:
            - apiVersion
            - kind
            - plural
            - podSets
            - succeeded
            - failed
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: accesses.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: Access
    plural: accesses
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              allNamespaces:
                type: boolean
              groups:
                items:
                  type: string
                type: array
              localQueues:
                items:
                  type: string
                maxItems: 1000
                type: array
              namespaces:
                items:
                  type: string
                type: array
              priorityClasses:
                items:
                  type: string
                maxItems: 1000
                type: array
              role:
                enum:
                - admin
                - dispatcher
                - submitter
                - viewer
                type: string
              serviceAccounts:
                items:
                  type: string
                maxItems: 1000
                type: array
              users:
                items:
                  type: string
                type: array
            required:
            - role
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: notificationtargets.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: NotificationTarget
    plural: notificationtargets
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              bearerTokenFile:
                maxLength: 253
                type: string
              certificateAuthority:
                maxLength: 65536
                type: string
              events:
                items:
                  enum:
                  - evicted
                  - finished
                  - started
                  type: string
                minItems: 1
                type: array
              giveUpAfterSeconds:
                maximum: 604800
                minimum: 1
                type: integer
              namespaces:
                items:
                  type: string
                maxItems: 1000
                type: array
              secretVersions:
                items:
                  maximum: 1000000000
                  minimum: 1
                  type: integer
                maxItems: 3
                minItems: 1
                type: array
              url:
                maxLength: 2048
                type: string
            required:
            - url
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: Tenant
    plural: tenants
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .status.converted
      name: Converted
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              flavor:
                type: string
              namespaces:
                items:
                  type: string
                type: array
              parent:
                type: string
              reserved:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sharedLimit:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sharedNamespaces:
                items:
                  type: string
                type: array
              weight:
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenantconversions.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: TenantConversion
    plural: tenantconversions
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              tenants:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cordons.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: Cordon
    plural: cordons
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.drain
      name: Drain
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              drain:
                type: boolean
              gone:
                type: boolean
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
    subresources:
      status: {}
