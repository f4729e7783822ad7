"""The parser, and the flags of the commands that people type."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from roadstead import __version__
from roadstead_cli.flags import AddCommand, names, number, port, setting, validation
from roadstead_cli.service_arguments import (
    bus_commands,
    install_commands,
    kube_settings,
    managed_setting,
    service_commands,
)

_FILE_HELP = "a file, a folder, or - for standard input"
_RECURSIVE_HELP = "read folders within folders too"


def make_parser(command: str = "") -> ArgumentParser:
    parser = ArgumentParser(prog="roadstead", description="One batch queue over many Kubernetes clusters.")
    parser.add_argument("--version", action="version", version=f"roadstead {__version__}")
    parser.add_argument("-n", "--namespace", default="", help=SUPPRESS)
    add = _commands_of(parser)
    if command in ("get", "describe", "logs", "wait"):  # Declaring the others would take a sixth of its time.
        _reading_commands(add)
        return parser
    for declare in (
        _local_commands,
        _reading_commands,
        _writing_commands,
        _load_command,
        _cluster_commands,
        _store_commands,
        _access_commands,
        service_commands,
        bus_commands,
        install_commands,
        _tenant_commands,
        _migrate_commands,
    ):
        declare(add)
    return parser


def parse_arguments(words: list[str]) -> Namespace:
    parser = make_parser(words[0] if words else "")
    # As with kubectl, names may come after flags.
    args, rest = parser.parse_known_args(["--prefix=true" if word == "--prefix" else word for word in words])
    if rest and (not hasattr(args, "targets") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        args.targets += rest
    return args


def _commands_of(parser: ArgumentParser) -> AddCommand:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, run: str, summary: str) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(run=run)
        return command

    return add


def _local_commands(add: AddCommand) -> None:
    add("demo", "local.demo.run", "Watch jobs queue, race and finish on a throwaway fleet")
    up = add("up", "local.up.run", "Run a whole fleet on this machine until stopped")
    up.add_argument(
        "--data", type=Path, metavar="DIR", help="where the fleet is kept; an existing one is resumed"
    )
    up.add_argument(
        "--port", type=port, metavar="N", help="intake's port (default: the last one used, or a free one)"
    )
    up.add_argument(
        "--worker", action="append", metavar="NAME[=QUEUES.yaml]", help="a worker and its own queues"
    )
    up.add_argument(
        "--executor",
        choices=("process", "simulated"),
        default="process",
        help="how workers run jobs (default: process, whatever the last `up` had)",
    )
    up.add_argument(
        "--let-submitters-read-everything",
        action="store_true",
        help="lets jobs that no admin submitted run on the process executor, "
        "where they can read the admin's token and every file of this user",
    )
    simulate = add("simulate", "commands.simulate.run", "Try queues on a list of jobs, offline")
    simulate.add_argument("file", metavar="FILE", help="scenarios or manifests; - for standard input")
    simulate.add_argument(
        "--worker",
        action="append",
        metavar="NAME[=QUEUES.yaml]",
        help="run the manifests in virtual time, on this worker with its own queues",
    )
    simulate.add_argument("-o", "--output", choices=("text", "json"), default="text")
    footprint = add("footprint", "commands.footprint.run", "Show what jobs would be charged, offline")
    footprint.add_argument(
        "-f", "--filename", action="append", required=True, metavar="FILE", help=_FILE_HELP
    )
    footprint.add_argument("-R", "--recursive", action="store_true", help=_RECURSIVE_HELP)
    footprint.add_argument("-n", "--namespace", default=SUPPRESS, help="the namespace (default: default)")
    footprint.add_argument("-o", "--output", choices=("text", "json"), default="text")
    _validate_flag(footprint)
    crds = add("crds", "admin.crds.run", "Print the CRDs for a cluster that has no Kueue")
    crds.add_argument("--without-kueue", action="store_true", help="only Roadstead's own kinds")
    completion = add("completion", "completion.print_script", "Print the script that completes commands")
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))


def _validate_flag(command: ArgumentParser) -> None:
    command.add_argument(
        "--validate",
        type=validation,
        nargs="?",
        const=True,
        default=True,
        metavar="true|false",
        help="false or ignore lets through fields that are newer than the schema (default: true, or strict)",
    )


def _context_setting(command: ArgumentParser) -> None:
    setting(command, "--context", "a file with the server and a token", type=Path, metavar="FILE")


def _client_command(
    add: AddCommand, name: str, run: str, summary: str, *, targets: bool = True
) -> ArgumentParser:
    command = add(name, run, summary)
    _context_setting(command)
    command.add_argument("-n", "--namespace", default=SUPPRESS, help="the namespace (default: default)")
    if targets:
        command.add_argument("targets", nargs="*", metavar="TYPE[/NAME] [NAME]")
        command.set_defaults(all_namespaces=False, selector="", all=False)
    return command


def _selecting(command: ArgumentParser, *, needs_all: bool = False) -> ArgumentParser:
    command.add_argument("-A", "--all-namespaces", action="store_true", help="in every namespace")
    command.add_argument("-l", "--selector", default="", help="by label, as in team=a,tier!=b")
    if needs_all:
        command.add_argument("--all", action="store_true", help="every object of the type")
    return command


def _reading_commands(add: AddCommand) -> None:
    get = _selecting(_client_command(add, "get", "commands.get.run", "List objects"))
    get.add_argument("-o", "--output", choices=("json", "yaml", "wide", "name"))
    get.add_argument("-w", "--watch", action="store_true", help="then print each change")
    get.add_argument("--no-headers", action="store_true")
    _selecting(
        _client_command(
            add, "describe", "commands.describe.run", "Show an object in full, and why a job waits"
        )
    )
    doctor = _client_command(
        add, "doctor", "commands.doctor.run", "Check the fleet, and say how to fix it", targets=False
    )
    doctor.add_argument("-o", "--output", choices=("text", "json"), default="text")
    logs = _client_command(add, "logs", "commands.logs.run", "Print the logs of a job's pods")
    logs.add_argument("--prefix", choices=("true", "false"), help="name the pod on each line")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the attempt ends")
    logs.add_argument("--tail", type=int, default=-1, metavar="N", help="only each container's last N lines")
    logs.add_argument("--pod", default="", metavar="NAME")
    logs.add_argument("-c", "--container", default="", metavar="NAME")
    logs.add_argument(
        "--attempt", type=number, metavar="N", help="an earlier attempt, of which a tail is kept"
    )
    wait = _selecting(
        _client_command(add, "wait", "commands.jobs.wait", "Wait for a condition"), needs_all=True
    )
    wait.add_argument("--for", dest="goal", required=True, metavar="condition=NAME|delete")
    wait.add_argument("--timeout", default="30s", help="such as 90s or 5m (default: 30s)")


def _writing_commands(add: AddCommand) -> None:
    apply = _client_command(
        add, "apply", "commands.apply.run", "Submit jobs and configuration", targets=False
    )
    apply.add_argument("-f", "--filename", action="append", required=True, metavar="FILE", help=_FILE_HELP)
    apply.add_argument(
        "--dry-run", choices=("none", "server"), default="none", help="validate, and store nothing"
    )
    _validate_flag(apply)
    delete = _selecting(
        _client_command(add, "delete", "commands.delete.run", "Delete objects; stop jobs"), needs_all=True
    )
    delete.add_argument("-f", "--filename", action="append", default=[], metavar="FILE", help=_FILE_HELP)
    delete.add_argument("--ignore-not-found", action="store_true")
    for command in (apply, delete):
        command.add_argument("-R", "--recursive", action="store_true", help=_RECURSIVE_HELP)
    _client_command(add, "deactivate", "commands.jobs.deactivate", "Stop a job and keep it out of its queue")
    _client_command(add, "activate", "commands.jobs.activate", "Queue a deactivated job again")
    prioritize = _client_command(
        add, "prioritize", "commands.jobs.prioritize", "Give a job another WorkloadPriorityClass"
    )
    prioritize.add_argument("--class", dest="priority_class", required=True, metavar="NAME")


def _load_command(add: AddCommand) -> None:
    load = _client_command(
        add, "load", "commands.load.run", "Submit many jobs, and report how fast they went", targets=False
    )
    load.add_argument(
        "--queue", default="", metavar="NAME", help="their LocalQueue (default: the template's)"
    )
    load.add_argument(
        "-f", "--filename", metavar="FILE", help="a job to copy (default: one that runs `true`)"
    )
    for flag, default, summary in (
        ("--count", 1000, "how many jobs (default: 1000)"),
        ("--rate", 0, "jobs a second (default: as fast as they are taken)"),
        ("--batch", None, "jobs in a request (default: a tenth of the rate, and at most 100)"),
        ("--connections", 4, "requests at once (default: 4)"),
    ):
        load.add_argument(flag, type=number, default=default, metavar="N", help=summary)
    load.add_argument("--timeout", default="5m", help="stop after this long (default: 5m)")
    load.add_argument("--keep", action="store_true", help="do not delete the jobs afterwards")
    load.add_argument("-o", "--output", choices=("text", "json"), default="text")


def _cluster_commands(add: AddCommand) -> None:
    for name, summary in (
        ("cordon", "Send no new jobs to a cluster"),
        ("uncordon", "Send jobs to a cluster again"),
        ("drain", "Cordon a cluster, and move its jobs elsewhere"),
    ):
        command = _client_command(add, name, f"commands.clusters.{name}", summary, targets=False)
        command.add_argument("cluster", metavar="CLUSTER")
    command.add_argument(
        "--timeout", default="10m", help="how long to wait for its jobs to stop (default: 10m)"
    )
    add = _commands_of(
        add("cluster", "", "Manage a cluster's credential, clear it, declare it gone, or replace it")
    )
    for name, run, summary in (
        (
            "add",
            "admin.credentials.add_cluster",
            "Issue a cluster's credential, and print how to install its agent",
        ),
        (
            "rotate",
            "admin.credentials.rotate_cluster",
            "Issue a new credential, and revoke the old one later",
        ),
        ("clear", "commands.clusters.clear", "Send work again to a cluster or nodes that are set aside"),
        ("replace", "admin.store.replace_cluster", "Let another cluster take over a name"),
        ("revoke", "admin.credentials.revoke_cluster", "Shut a cluster out of the bus, at once"),
        (
            "gone",
            "commands.clusters.declare_gone",
            "Give up the jobs of a silent cluster, whatever their policies",
        ),
    ):
        command = _client_command(add, name, run, summary, targets=False)
        command.add_argument("cluster", metavar="NAME")
        if name in ("add", "rotate"):
            command.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: NAME.creds")
        if name == "rotate":
            command.add_argument("--grace", default="1h", help="how long the old one works (default: 1h)")


def _store_commands(add: AddCommand) -> None:
    add = _commands_of(add("store", "", "Recover from a loss of the bus's data"))
    for name, summary in (
        ("status", "Show the store's identity, and how far a recovery has got"),
        ("confirm", "End a recovery: let jobs start, and restored credentials work"),
        ("repair", "Repair what can be repaired of a damaged store"),
        ("start-empty", "Give up a lost store, and stop the jobs that came from it"),
        ("remove-unknown", "Stop and remove the jobs that only a worker knows"),
    ):
        command = add(name, f"admin.store.{name.replace('-', '_')}", summary)
        _context_setting(command)
        if name == "status":
            command.add_argument("-o", "--output", choices=("text", "json"), default="text")
        elif name in ("confirm", "repair"):
            command.add_argument(
                "--timeout", default="2m", help="how long to wait for the workers (default: 2m)"
            )
        else:
            command.add_argument(
                "--yes", action="store_true", help="do not ask, after showing what will stop"
            )


def _access_commands(add: AddCommand) -> None:
    audit = _client_command(add, "audit", "admin.audit.run", "Show who changed what", targets=False)
    audit.add_argument("--after", default="", metavar="SEQUENCE", help="default: the latest entries")
    audit.add_argument("--limit", default="100", metavar="N", help="at most 1000")
    audit.add_argument("-o", "--output", choices=("text", "json"), default="text")
    secret = _client_command(
        add,
        "notification-secret",
        "admin.credentials.target_secret",
        "Print a target's newest secret",
        targets=False,
    )
    secret.add_argument("name", metavar="NAME", help="a NotificationTarget")
    add = _commands_of(add("token", "", "Create, list or revoke tokens and signing keys"))
    _client_command(add, "list", "admin.credentials.list_credentials", "List every credential", targets=False)
    create = _client_command(
        add, "create", "admin.credentials.create_token", "Print a new token", targets=False
    )
    create.add_argument("--role", required=True, choices=("admin", "submitter", "viewer", "dispatcher"))
    where = create.add_mutually_exclusive_group()
    where.add_argument("--namespaces", type=names, metavar="A,B", help="where it applies")
    where.add_argument("--all-namespaces", action="store_true", help="in every tenant's namespaces")
    for flag, what in (
        ("--priority-classes", "priority classes"),
        ("--service-accounts", "ServiceAccounts"),
        ("--local-queues", "LocalQueues"),
    ):
        summary = f"the only {what} that a submitter's jobs may name (default: any)"
        create.add_argument(flag, type=names, metavar="A,B", help=summary)
    create.add_argument("--expires", default="", metavar="DURATION", help="such as 720h (default: never)")
    revoke = _client_command(add, "revoke", "admin.credentials.revoke_token", "Revoke a token", targets=False)
    for command in (create, revoke):
        command.add_argument("name", metavar="NAME")
        command.add_argument("--signing-key", action="store_true", help="a key for signed submissions")


def _tenant_commands(add: AddCommand) -> None:
    add = _commands_of(add("tenants", "", "Convert tenants to shared quota, or roll them back"))
    for name, summary in (
        ("convert", "Let a tenant and those under it lend, borrow and preempt"),
        ("rollback", "Put a tenant and those under it back under plain caps"),
    ):
        command = add(name, f"commands.tenants.{name}", summary)
        command.add_argument("tenant", metavar="NAME")
        _context_setting(command)
        command.add_argument("--dry-run", action="store_true", help="show what would happen; change nothing")
        command.add_argument(
            "-o", "--output", choices=("text", "json", "yaml"), default="text", help="yaml prints the objects"
        )


def _migrate_commands(add: AddCommand) -> None:
    add = _commands_of(add("migrate", "", "Move a cluster from Kueue"))
    check = add("check", "migrate.check.run", "List what would change without Kueue; change nothing")
    check.add_argument(
        "-f", "--filename", action="append", metavar="FILE", help=f"{_FILE_HELP} (default: the cluster)"
    )
    check.add_argument("-R", "--recursive", action="store_true", help=SUPPRESS)  # They always are.
    check.add_argument(
        "--configuration", metavar="FILE", help="Kueue's Configuration (default: the one that is found)"
    )
    check.add_argument("-o", "--output", choices=("text", "json"), default="text")
    kube_settings(check)
    managed_setting(check)
    back = add("back", "migrate.back.run", "Prepare a hub for Kueue's return, so that its jobs go on running")
    choice = back.add_mutually_exclusive_group()
    choice.add_argument("--force", action="store_true", help="even if some jobs will start again")
    choice.add_argument("--cancel", action="store_true", help="have Roadstead queue the hub's jobs again")
    back.add_argument("--timeout", default="10m", help="how long to wait for intake (default: 10m)")
    kube_settings(back)
