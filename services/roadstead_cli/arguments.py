"""Every command and flag."""

import os
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from roadstead import __version__

AddCommand = Callable[[str, str, str], ArgumentParser]

_FILE_HELP = "a file, a folder, or - for standard input"
_RECURSIVE_HELP = "read folders within folders too"


def parse_arguments(words: list[str]) -> Namespace:
    parser = ArgumentParser(prog="roadstead", description="One batch queue over many Kubernetes clusters.")
    parser.add_argument("--version", action="version", version=f"roadstead {__version__}")
    parser.add_argument("-n", "--namespace", default="", help=SUPPRESS)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, run: str, summary: str) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(run=run)
        return command

    for declare in (
        _local_commands,
        _reading_commands,
        _writing_commands,
        _cluster_commands,
        _service_commands,
    ):
        declare(add)
    # As with kubectl, names may come after flags.
    args, rest = parser.parse_known_args(["--prefix=true" if word == "--prefix" else word for word in words])
    if rest and (not hasattr(args, "targets") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        args.targets += rest
    return args


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 2**16):
        raise ArgumentTypeError(f"{text!r} is not a port number")
    return int(text)


def _local_commands(add: AddCommand) -> None:
    add("demo", "demo.run", "Watch jobs queue, race and finish on a throwaway fleet")
    up = add("up", "up.run", "Run a whole fleet on this machine until stopped")
    up.add_argument(
        "--data", type=Path, metavar="DIR", help="where the fleet is kept; an existing one is resumed"
    )
    up.add_argument(
        "--port", type=_port, metavar="N", help="intake's port (default: the last one used, or a free one)"
    )
    up.add_argument(
        "--worker", action="append", metavar="NAME[=QUEUES.yaml]", help="a worker and its own queues"
    )
    up.add_argument(
        "--executor", choices=("process", "simulated"), help="how workers run jobs (default: process)"
    )
    simulate = add("simulate", "simulate.run", "Try queues on a list of jobs, offline")
    simulate.add_argument("file", metavar="FILE", help="scenarios or manifests; - for standard input")
    simulate.add_argument("-o", "--output", choices=("text", "json"), default="text")
    footprint = add("footprint", "footprint.run", "Show what jobs would be charged, offline")
    footprint.add_argument(
        "-f", "--filename", action="append", required=True, metavar="FILE", help=_FILE_HELP
    )
    footprint.add_argument("-R", "--recursive", action="store_true", help=_RECURSIVE_HELP)
    footprint.add_argument("-n", "--namespace", default=SUPPRESS, help="the namespace (default: default)")
    footprint.add_argument("-o", "--output", choices=("text", "json"), default="text")
    crds = add("crds", "crds.run", "Print the CRDs for a cluster that has no Kueue")
    crds.add_argument("--without-kueue", action="store_true", help="only Roadstead's own kinds")


def _client_command(
    add: AddCommand, name: str, run: str, summary: str, *, targets: bool = True
) -> ArgumentParser:
    command = add(name, run, summary)
    _setting(command, "--context", "a file with the server and a token", type=Path, metavar="FILE")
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
    get = _selecting(_client_command(add, "get", "get.run", "List objects"))
    get.add_argument("-o", "--output", choices=("json", "yaml", "wide", "name"))
    get.add_argument("-w", "--watch", action="store_true", help="then print each change")
    get.add_argument("--no-headers", action="store_true")
    _selecting(
        _client_command(add, "describe", "describe.run", "Show an object in full, and why a job waits")
    )
    doctor = _client_command(
        add, "doctor", "doctor.run", "Check the fleet, and say how to fix it", targets=False
    )
    doctor.add_argument("-o", "--output", choices=("text", "json"), default="text")
    logs = _client_command(add, "logs", "logs.run", "Print the logs of a job's pods")
    logs.add_argument("--prefix", choices=("true", "false"), help="name the pod on each line")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the attempt ends")
    logs.add_argument("--tail", type=int, default=-1, metavar="N", help="only each container's last N lines")
    logs.add_argument("--pod", default="", metavar="NAME")
    logs.add_argument("-c", "--container", default="", metavar="NAME")
    logs.add_argument(
        "--attempt", default="", metavar="N", help="an earlier attempt, of which a tail is kept"
    )
    wait = _selecting(_client_command(add, "wait", "jobs.wait", "Wait for a condition"), needs_all=True)
    wait.add_argument("--for", dest="goal", required=True, metavar="condition=NAME|delete")
    wait.add_argument("--timeout", default="30s", help="such as 90s or 5m (default: 30s)")


def _writing_commands(add: AddCommand) -> None:
    apply = _client_command(add, "apply", "apply.apply", "Submit jobs and configuration", targets=False)
    apply.add_argument("-f", "--filename", action="append", required=True, metavar="FILE", help=_FILE_HELP)
    apply.add_argument(
        "--dry-run", choices=("none", "server"), default="none", help="validate, and store nothing"
    )
    delete = _selecting(
        _client_command(add, "delete", "apply.delete", "Delete objects; stop jobs"), needs_all=True
    )
    delete.add_argument("-f", "--filename", action="append", default=[], metavar="FILE", help=_FILE_HELP)
    delete.add_argument("--ignore-not-found", action="store_true")
    for command in (apply, delete):
        command.add_argument("-R", "--recursive", action="store_true", help=_RECURSIVE_HELP)
    _client_command(add, "deactivate", "jobs.deactivate", "Stop a job and keep it out of its queue")
    _client_command(add, "activate", "jobs.activate", "Queue a deactivated job again")
    prioritize = _client_command(
        add, "prioritize", "jobs.prioritize", "Give a job another WorkloadPriorityClass"
    )
    prioritize.add_argument("--class", dest="priority_class", required=True, metavar="NAME")


def _cluster_commands(add: AddCommand) -> None:
    for name, summary in (
        ("cordon", "Send no new jobs to a cluster"),
        ("uncordon", "Send jobs to a cluster again"),
        ("drain", "Cordon a cluster, and move its jobs elsewhere"),
    ):
        command = _client_command(add, name, f"clusters.{name}", summary, targets=False)
        command.add_argument("cluster", metavar="CLUSTER")
    command.add_argument(
        "--timeout", default="10m", help="how long to wait for its jobs to stop (default: 10m)"
    )


def _setting(command: ArgumentParser, flag: str, summary: str, default: Any = None, **options: Any) -> None:
    """A flag that a ROADSTEAD_* variable can stand in for."""
    variable = f"ROADSTEAD_{flag[2:].upper().replace('-', '_')}"
    shown = f", default {default}" if default else ""
    value: Any = os.environ.get(variable) or default
    if options.get("action") == "store_true":
        value = str(value).lower() in ("1", "true", "yes")
    if choices := options.get("choices"):  # argparse checks a default's type, but not its choices.
        options["type"] = lambda text: _choice(text, choices)
    required = options.pop("required", False) and not value
    command.add_argument(
        flag, default=value, required=required, help=f"{summary} ({variable}{shown})", **options
    )


def _choice(text: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
    return text


def _cluster_settings(service: ArgumentParser) -> None:
    _setting(service, "--kubeconfig", "the cluster's kubeconfig, if not run inside it", metavar="FILE")
    _setting(service, "--kube-context", "the context to use in it", metavar="NAME")
    _setting(
        service, "--system-namespace", "Roadstead's own namespace there", "roadstead-system", metavar="NAME"
    )
    _setting(
        service,
        "--managed-namespaces",
        "selectors, with ; between them",
        "roadstead.dev/managed=true;kueue.openshift.io/managed=true",
        metavar="SELECTORS",
    )
    _setting(
        service, "--manage-bare-pods", "in those, Pods with no owner must be queued too", action="store_true"
    )
    _setting(service, "--webhook-host", "the address that the webhook listens on", "127.0.0.1")
    _setting(service, "--webhook-port", "the port that it listens on", "9443", type=_port)
    _setting(service, "--webhook-service", "the Service by which the API server reaches it", metavar="NAME")
    _setting(service, "--webhook-url", "or else its address (default: on loopback)", metavar="URL")
    _setting(
        service,
        "--webhook-cert-dir",
        "a folder with tls.crt, tls.key and ca.crt (default: it makes its own)",
        type=Path,
        metavar="DIR",
    )


def _service_commands(add: AddCommand) -> None:
    intake = add("intake", "launcher.intake", "Run the intake service")
    _setting(intake, "--host", "the address to listen on", "127.0.0.1")
    _setting(intake, "--port", "the port to listen on", "7420", type=_port)
    _setting(intake, "--token", "the bearer token that requests must carry")
    _setting(intake, "--token-file", "a file that holds the token", type=Path, metavar="FILE")
    _setting(intake, "--hub", "take jobs and queues from a Kubernetes cluster", action="store_true")
    _setting(
        intake,
        "--default-cluster-queue",
        "give each managed namespace a LocalQueue `default` that leads to it",
        metavar="NAME",
    )
    quota = add("quota", "launcher.quota", "Run the quota service")
    dispatch = add("dispatch", "launcher.dispatch", "Run the dispatch service")
    agent = add("agent", "launcher.agent", "Run the agent of one cluster")
    _setting(agent, "--cluster", "the cluster's name", required=True, metavar="NAME")
    _setting(
        agent, "--executor", "how jobs run", "kubernetes", choices=("kubernetes", "process", "simulated")
    )
    _setting(agent, "--labels", "the cluster's labels", metavar="KEY=VALUE,...")
    _setting(agent, "--queues", "a file of the cluster's own queues", metavar="FILE")
    _setting(
        agent, "--default-flavor", "supply an empty ResourceFlavor called default-flavor", action="store_true"
    )
    _setting(agent, "--admission", "who admits on this cluster", "own", choices=("own", "kueue"))
    _setting(agent, "--on-hub", "this cluster is the hub: run its jobs in place", action="store_true")
    _setting(
        agent, "--local-jobs", "queue jobs that are submitted straight to this cluster", action="store_true"
    )
    for service in (intake, agent):
        _cluster_settings(service)
    _setting(agent, "--create-namespaces", "create a job's namespace if it is missing", action="store_true")
    _setting(agent, "--state-dir", "where the process executor keeps jobs and logs", type=Path, metavar="DIR")
    for service in (intake, quota, dispatch, agent):
        _setting(
            service, "--nats-url", "NATS servers, separated by commas", "nats://127.0.0.1:4222", metavar="URL"
        )
        _setting(
            service, "--log-level", "how much to log", "info", choices=("debug", "info", "warning", "error")
        )
