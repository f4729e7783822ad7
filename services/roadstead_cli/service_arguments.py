"""The flags of what an installation runs: the services, the commands of the bus, and the install steps."""

from argparse import SUPPRESS, ArgumentParser
from pathlib import Path

from roadstead_cli.flags import AddCommand, number, percentage, port, setting


def kube_settings(service: ArgumentParser) -> None:
    setting(service, "--kubeconfig", "the cluster's kubeconfig, if not run inside it", metavar="FILE")
    setting(service, "--kube-context", "the context to use in it", metavar="NAME")
    setting(
        service, "--system-namespace", "Roadstead's own namespace there", "roadstead-system", metavar="NAME"
    )


def managed_setting(service: ArgumentParser) -> None:
    setting(
        service,
        "--managed-namespaces",
        "selectors, with ; between them",
        "roadstead.dev/managed=true;kueue.openshift.io/managed=true",
        metavar="SELECTORS",
    )


def _cluster_settings(service: ArgumentParser) -> None:
    kube_settings(service)
    managed_setting(service)
    service.add_argument("--manage-bare-pods", action="store_true", help=SUPPRESS)  # They always are.
    setting(service, "--webhook-host", "the address that the webhook listens on", "127.0.0.1")
    setting(service, "--webhook-port", "the port that it listens on", "9443", type=port)
    setting(service, "--webhook-service", "the Service by which the API server reaches it", metavar="NAME")
    setting(service, "--webhook-url", "or else its address (default: on loopback)", metavar="URL")
    setting(
        service,
        "--webhook-cert-dir",
        "a folder with tls.crt, tls.key and ca.crt (default: it makes its own)",
        type=Path,
        metavar="DIR",
    )


def service_commands(add: AddCommand) -> None:
    intake = add("intake", "launcher.intake", "Run the intake service")
    setting(intake, "--host", "the address to listen on", "127.0.0.1")
    setting(intake, "--port", "the port to listen on", "7420", type=port)
    _access_settings(intake)
    _namespace_settings(intake)
    setting(
        intake, "--keep-finished", "delete finished jobs after this long (default: never)", metavar="DURATION"
    )
    setting(
        intake, "--memory-limit", "of the manager's services; the least counts", "4Gi", metavar="SIZE,..."
    )
    setting(
        intake,
        "--default-flavor",
        "supply an empty ResourceFlavor called default-flavor",
        action="store_true",
    )
    setting(intake, "--hub", "take jobs and queues from a Kubernetes cluster", action="store_true")
    setting(
        intake,
        "--default-cluster-queue",
        "give each managed namespace a LocalQueue `default` that leads to it",
        metavar="NAME",
    )
    quota = add("quota", "launcher.quota", "Run the quota service")
    dispatch = add("dispatch", "launcher.dispatch", "Run the dispatch service")
    agent = add("agent", "launcher.agent", "Run the agent of one cluster")
    setting(agent, "--cluster", "the cluster's name", required=True, metavar="NAME")
    setting(agent, "--executor", "how jobs run", "kubernetes", choices=("kubernetes", "process", "simulated"))
    setting(agent, "--labels", "the cluster's labels", metavar="KEY=VALUE,...")
    setting(agent, "--queues", "a file of the cluster's own queues", metavar="FILE")
    setting(
        agent, "--default-flavor", "supply an empty ResourceFlavor called default-flavor", action="store_true"
    )
    setting(agent, "--quota-from-nodes", "make the cluster's quota that of its nodes", action="store_true")
    setting(agent, "--admission", "who admits on this cluster", "own", choices=("own", "kueue"))
    setting(agent, "--on-hub", "this cluster is the hub: run its jobs in place", action="store_true")
    setting(
        agent, "--local-jobs", "queue jobs that are submitted straight to this cluster", action="store_true"
    )
    for service in (intake, agent):
        _cluster_settings(service)
        setting(
            service,
            "--drain-seconds",
            "how long it goes on serving after SIGTERM",
            "0",
            type=number,
            metavar="N",
        )
    setting(agent, "--create-namespaces", "create a job's namespace if it is missing", action="store_true")
    setting(agent, "--state-dir", "where the process executor keeps jobs and logs", type=Path, metavar="DIR")
    setting(
        agent,
        "--let-submitters-read-everything",
        "have the process executor run jobs that no admin submitted, "
        "which gives their owners the admin's token and every file of this user",
        action="store_true",
    )
    setting(
        agent,
        "--namespaces",
        "accept jobs only in these; * is a wildcard, but never for kube-system or the agent's own",
        metavar="A,B",
    )
    setting(agent, "--kinds", "accept only these kinds of job", metavar="A,B")
    setting(dispatch, "--sweep-delay", "how long a deleted job's records stay", "2m", metavar="DURATION")
    setting(intake, "--trace-url", "a trace's page, such as http://jaeger:16686/trace/{trace}", metavar="URL")
    for service in (intake, quota, dispatch, agent):
        setting(service, "--status-host", "the address for /healthz and /metrics", "127.0.0.1")
        setting(service, "--status-port", "the port for them (default: none)", type=port, metavar="N")
        setting(
            service,
            "--metrics-token-file",
            "a file with the bearer token that /metrics asks for; needed off loopback",
            type=Path,
            metavar="FILE",
        )
        setting(
            service,
            "--log-format",
            "auto is JSON but on a terminal",
            "auto",
            choices=("auto", "json", "text"),
        )
        _bus_settings(service, creates_streams=service is not agent)
        setting(
            service, "--log-level", "how much to log", "info", choices=("debug", "info", "warning", "error")
        )


def _namespace_settings(intake: ArgumentParser) -> None:
    waiting = "that may wait in one namespace; 0 for no limit"
    setting(intake, "--namespace-max-jobs", f"the jobs {waiting}", "150000", type=number, metavar="N")
    setting(intake, "--namespace-max-bytes", f"the size of the jobs {waiting}", "1Gi", metavar="SIZE")
    setting(
        intake,
        "--namespace-share",
        "how much a namespace may take of the storage and memory that the others leave",
        "50",
        type=percentage,
        metavar="PERCENT",
    )


def _access_settings(intake: ArgumentParser) -> None:
    setting(intake, "--token", "the first admin's bearer token")
    setting(intake, "--token-file", "a file that holds the token", type=Path, metavar="FILE")
    setting(
        intake,
        "--tls-dir",
        "serve HTTPS, with tls.crt and tls.key from this folder",
        type=Path,
        metavar="DIR",
    )
    setting(
        intake, "--allow-plain", "with --tls-dir, take plain HTTP on the same port too", action="store_true"
    )
    setting(
        intake,
        "--rate-limit",
        "requests a second from one caller; 0 for no limit",
        "200",
        type=number,
        metavar="N",
    )
    setting(intake, "--oidc-issuer", "take bearer tokens of this provider", metavar="URL")
    setting(intake, "--oidc-audience", "the audience that they must have")
    setting(intake, "--oidc-user-claim", "the claim that names the user", "sub")
    setting(intake, "--oidc-groups-claim", "the claim that lists the groups", "groups")
    setting(intake, "--oidc-ca", "the provider's certificate authority", type=Path, metavar="FILE")
    setting(
        intake, "--oidc-token-file", "a token to read the provider's keys with", type=Path, metavar="FILE"
    )
    setting(
        intake,
        "--notification-token-dir",
        "the tokens that NotificationTargets may name",
        type=Path,
        metavar="DIR",
    )
    setting(intake, "--bus-secret", "the secret of `bus-config`, to issue clusters' credentials")
    setting(intake, "--agent-nats-url", "how agents reach NATS, for `cluster add`", metavar="URL")


def _bus_settings(command: ArgumentParser, *, creates_streams: bool) -> None:
    setting(
        command, "--nats-url", "NATS servers, separated by commas", "nats://127.0.0.1:4222", metavar="URL"
    )
    setting(
        command, "--nats-creds", "its credential; read again at each connection", type=Path, metavar="FILE"
    )
    setting(command, "--nats-ca", "the servers' certificate authority", type=Path, metavar="FILE")
    if creates_streams:
        setting(
            command,
            "--stream-replicas",
            "how many copies each stream has (default: 3 on a cluster of servers, else 1)",
            choices=("1", "3", "5"),
        )


def bus_commands(add: AddCommand) -> None:
    backup = add("backup", "admin.backup.backup", "Copy every record into a file")
    backup.add_argument(
        "file", metavar="DEST", help="a file, a folder, s3://BUCKET/KEY, s3://BUCKET/PREFIX/, or - for stdout"
    )
    backup.add_argument("--force", action="store_true", help="replace a file that exists")
    backup.add_argument(
        "--keep",
        type=number,
        metavar="N",
        help="in a folder or prefix, delete all but this store's newest N backups (default: delete none)",
    )
    _bus_settings(backup, creates_streams=False)
    restore = add("restore", "admin.restore.restore", "Load a backup into an empty NATS")
    restore.add_argument(
        "file",
        metavar="SOURCE",
        help="a file, s3://BUCKET/KEY, - for stdin, or a folder or prefix: its newest",
    )
    _bus_settings(restore, creates_streams=True)
    _disk_command(add)
    config = add("bus-config", "admin.bus_setup.config", "Print the configuration of one nats-server")
    setting(config, "--listen", "its address", "127.0.0.1:4222", metavar="HOST:PORT")
    setting(config, "--store-dir", "where it keeps its data", ".", metavar="DIR")
    setting(config, "--max-storage", "how much of that disk it may use", "8Gi", metavar="SIZE")
    setting(config, "--sync", "how often it syncs its disk: always, or such as 1s", "always")
    setting(config, "--websocket", "an address for WebSocket clients", metavar="HOST:PORT")
    setting(
        config,
        "--tls-dir",
        "a folder with tls.crt, tls.key and, for a cluster, ca.crt",
        type=Path,
        metavar="DIR",
    )
    setting(
        config, "--allow-plain", "with --tls-dir, take nats:// too, and ws:// for wss://", action="store_true"
    )
    setting(config, "--routes", "the cluster's three servers", metavar="HOST:PORT,...")
    setting(config, "--cluster-listen", "its address for them", "127.0.0.1:6222", metavar="HOST:PORT")
    setting(config, "--server-name", "its name among them", metavar="NAME")
    credential = add(
        "bus-credential", "admin.bus_setup.credential", "Print the NATS credential of a manager's service"
    )
    credential.add_argument("service", choices=("intake", "quota", "dispatch", "admin", "disk", "health"))
    for command in (config, credential):
        setting(
            command, "--bus-secret", "32 or more random characters, from which all keys derive", required=True
        )
        command.add_argument("-o", "--output", type=Path, metavar="FILE")


def _disk_command(add: AddCommand) -> None:
    disk = add(
        "bus-disk", "admin.bus_disk.run", "Watch the disk of one nats-server, and keep a reserve on it"
    )
    setting(disk, "--store-dir", "where the server keeps its data", required=True, type=Path, metavar="DIR")
    setting(
        disk, "--reserve", "the most to keep back; never over a tenth of the disk", "256Mi", metavar="SIZE"
    )
    setting(
        disk, "--pid-file", "the file with the server's process id, to restart it", type=Path, metavar="FILE"
    )
    setting(disk, "--server-name", "the server's name in its cluster", metavar="NAME")
    for flag, user in (("--nats-creds", "disk"), ("--health-creds", "health")):
        setting(disk, flag, f"from `bus-credential {user}`", required=True, type=Path, metavar="FILE")
    setting(disk, "--nats-url", "NATS servers, separated by commas", "nats://127.0.0.1:4222", metavar="URL")
    setting(disk, "--nats-ca", "the servers' certificate authority", type=Path, metavar="FILE")


def _secret_commands(add: AddCommand) -> None:
    make = add(
        "make-secrets",
        "admin.chart_secrets.run",
        "Make the Secrets that a chart lacks, and renew its certificates",
    )
    for flag, metavar, summary in (
        ("--random", "SECRET/KEY", "a Secret that holds random characters"),
        ("--certificate", "SECRET=HOST,...", "a server's certificate"),
        ("--peer-certificate", "SECRET=HOST,...", "the certificate of servers that also call each other"),
        ("--route", "NAME", "an OpenShift Route that must trust those certificates"),
    ):
        make.add_argument(
            flag, action="append", default=[], metavar=metavar, help=f"{summary}; may be repeated"
        )
    make.add_argument("--installing", metavar="JSON", help="the chart's settings, to check first")
    kube_settings(make)
    reloader = add(
        "bus-reloader", "admin.bus_reloader.run", "Have a nats-server take up renewed certificates"
    )
    setting(
        reloader, "--config", "the file that `bus-config` wrote", required=True, type=Path, metavar="FILE"
    )
    setting(
        reloader,
        "--pid-file",
        "the file with the server's process id",
        required=True,
        type=Path,
        metavar="FILE",
    )
    setting(reloader, "--tls-dir", "the folder of its certificate", required=True, type=Path, metavar="DIR")
    setting(reloader, "--peers", "keep routes plain while one of these has no TLS", metavar="HOST:PORT,...")


def install_commands(add: AddCommand) -> None:
    _secret_commands(add)
    enrol = add(
        "enrol", "admin.install_steps.enrol", "Store a credential for a cluster, unless one is stored"
    )
    enrol.add_argument("cluster", metavar="NAME")
    place = enrol.add_mutually_exclusive_group(required=True)
    place.add_argument("-o", "--output", type=Path, metavar="FILE")
    place.add_argument("--secret", metavar="NAME", help="a Secret in the system namespace")
    setting(enrol, "--server", "intake's address", required=True, metavar="URL")
    setting(enrol, "--server-ca", "its certificate authority", type=Path, metavar="FILE")
    setting(enrol, "--token", "an admin's bearer token")
    setting(enrol, "--token-file", "a file that holds the token", type=Path, metavar="FILE")
    enrol.add_argument("--restart", metavar="SELECTOR", help="then replace the pods that wait for the Secret")
    kube_settings(enrol)
    remove = add(
        "remove-finalizers",
        "admin.install_steps.remove_finalizers",
        "Release the jobs of an agent that is gone",
    )
    setting(remove, "--cluster", "the cluster's name", required=True, metavar="NAME")
    kube_settings(remove)
    unhook = add(
        "unhook", "admin.install_steps.unhook", "Stop a hub's CRDs from calling an intake that is gone"
    )
    _cluster_settings(unhook)
    for command in (remove, unhook):
        command.add_argument(
            "--unless-deployment", metavar="NAME", help="do nothing if this Deployment exists"
        )
