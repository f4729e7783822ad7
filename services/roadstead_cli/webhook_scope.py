"""Reads the flags that say which namespaces come under the queue."""

from argparse import Namespace

from roadstead.api.meta import check_dns_label
from roadstead.api.selectors import parse_selector
from roadstead.webhook.registration import WebhookScope


def webhook_scope(args: Namespace) -> WebhookScope:
    check_dns_label(args.system_namespace, "--system-namespace")
    texts = [text.strip() for text in args.managed_namespaces.split(";") if text.strip()]
    managed = tuple(parse_selector(text, "--managed-namespaces") for text in texts)
    for selector in managed:
        selector.check("--managed-namespaces")
    return WebhookScope(args.system_namespace, managed)
