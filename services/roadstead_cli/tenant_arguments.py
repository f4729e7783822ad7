"""The flags of `tenants`."""

from pathlib import Path

from roadstead_cli.flags import AddCommand, setting


def tenant_commands(add: AddCommand) -> None:
    for name, summary in (
        ("convert", "Let a tenant and those under it lend, borrow and preempt"),
        ("rollback", "Put a tenant and those under it back under plain caps"),
    ):
        command = add(name, f"tenants.{name}", summary)
        command.add_argument("tenant", metavar="NAME")
        setting(command, "--context", "a file with the server and a token", type=Path, metavar="FILE")
        command.add_argument("--dry-run", action="store_true", help="show what would happen; change nothing")
        command.add_argument(
            "-o", "--output", choices=("text", "json", "yaml"), default="text", help="yaml prints the objects"
        )
