# Each is made in the cluster at the first install and kept, unless you name a Secret of your own.
secrets:
  bus: ""            # With the key `secret`: 32 or more random characters.
  admin: ""          # With the key `token`: the first admin's bearer token.
  metrics: ""        # With the key `token`: the bearer token for /metrics.

intake:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    # Enough for 250,000 jobs. Submissions are refused before the least of the three services' limits is reached.
    limits: {memory: 4Gi}
  serviceType: ClusterIP
  # Your own tls.crt and tls.key, and for a local agent ca.crt. Empty for a certificate that the chart renews.
  tlsSecret: ""
  tlsHosts: []       # More names or addresses for the chart's certificate.
  # Whether it takes plain HTTP too. With auto, only if the installation that is being upgraded does.
  allowPlain: auto
  keepFinished: ""   # Such as 720h. Finished jobs are kept until they are deleted, unless this is set.
  namespaceLimits:   # For each namespace. 0 turns either of the first two off.
    maxJobs: 150000  # That wait.
    maxBytes: 1Gi    # Of the jobs that wait.
    share: 50        # The percentage that it may take of the storage and memory that the others leave.
  rateLimit: 200
  traceUrl: ""       # Such as http://jaeger.example.com/trace/{trace}. The OTEL_* variables go in `env`.
  oidc:
    issuer: ""
    audience: ""
    userClaim: sub
    groupsClaim: groups
    caSecret: ""     # With the key ca.crt.
    # For a provider that shows its keys only to those it knows, as a Kubernetes API server does. Set one of them.
    tokenSecret: ""  # With the key `token`.
    useServiceAccount: false  # If the provider is this cluster. Its authority is then trusted, unless you set caSecret.
  notificationTokenSecret: ""  # Its keys are what a NotificationTarget's bearerTokenFile may name.

quota:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 4Gi}

dispatch:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 4Gi}

nats:
  # An outside NATS, whose servers were configured by `roadstead bus-config`. Empty to run one here.
  url: ""
  # How agents reach it. Empty for the agents' host below, or else the address inside the cluster.
  agentUrl: ""
  # The servers that run here: 1 or 3. To change it later, you must back up and restore.
  replicas: 3
  # Your own tls.crt, tls.key and ca.crt, or for an outside NATS only ca.crt. Empty for the chart's certificate.
  tlsSecret: ""
  tlsHosts: []
  # Whether it takes nats:// too. Its WebSocket port is then plain. auto is as for intake.
  allowPlain: auto
  # Three servers need 2.11 or later: see docs/design/faults.md.
  image: nats:2.15.1
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 4Gi}
  # The container beside each server that has it take up renewed certificates.
  reloaderResources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {cpu: 500m, memory: 128Mi}
  # The container beside each server that watches its volume, and keeps a reserve on it.
  diskResources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {cpu: 500m, memory: 256Mi}
  serviceType: ClusterIP
  storageClass: ""
  volumeSize: 10Gi
  maxStorage: 8Gi    # How much of each volume JetStream may use.
  sync: always       # With an interval such as 1s, a power cut can lose what was acknowledged.

# The ways in from outside. One is made for each host that is set.
expose:
  kind: Ingress      # Or Route.
  className: ""
  http: {host: "", tlsSecret: "", annotations: {}}
  agents: {host: "", tlsSecret: "", annotations: {}}

# Take jobs and queues from this cluster, through kubectl.
hub:
  enabled: false
  crds: true         # Install those that the cluster lacks. They are never deleted.
  managedNamespaces: [] # Selectors. Empty for intake's default.
  defaultClusterQueue: ""
  extraRules: []     # More rules for its ClusterRole, for a JobKind or an external framework.
  deleteDeactivatedJobs: false # Lets intake delete jobs, which afterDeactivatedByKueue needs.

# Make this cluster a worker too. The values mean what they do in the roadstead-agent chart.
localAgent:
  enabled: false
  cluster: local
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 8Gi}
  namespaces: []
  kinds: []
  labels: {}
  queues: ""
  quotaFromNodes: false
  createNamespaces: false
  extraRules: []

# Only for a tool that renders the chart without seeing the cluster, in the upgrade that turns one of those off.
cleanUp:
  hub: false
  localAgent: ""     # The cluster's name.

# Scheduled backups, to a volume unless s3.url is set.
backup:
  enabled: false
  schedule: "0 * * * *"
  keep: 0            # How many to keep. 0 for all.
  volume:
    size: 10Gi
    storageClass: ""
    existingClaim: ""
  s3:
    url: ""          # s3://BUCKET/PREFIX/
    endpoint: ""     # For storage other than Amazon's.
    region: ""
    secret: ""       # With AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    caSecret: ""     # With the key ca.crt.
  serviceAccount: "" # One of yours, if the bucket trusts that.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: "1", memory: 4Gi}

# For the Prometheus Operator, which ignores the pods' scrape annotations.
podMonitor:
  enabled: false
  labels: {}         # Those that your Prometheus selects PodMonitors by.
  interval: 30s

# The Jobs that install, renew certificates and clean up. Init containers have their pod's resources.
steps:
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "1", memory: 2Gi}

image:
  registry: ""       # Put in front of each image's name.
  repository: roadstead
  tag: ""            # Empty for the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []    # Names of Secrets.

# Any UID will do. It is left to the cluster on OpenShift, or if this is 0.
uid: 65532
nodeSelector: {}
tolerations: []
priorityClassName: ""
logLevel: info
# For every service, in the form of a container's env. Each flag has a ROADSTEAD_* variable.
env: []
