"""An external dispatcher that sends each job to the connected cluster with the fewest jobs.

SERVER=http://127.0.0.1:7420 TOKEN=... python dispatcher.py
"""

import json
import os
import time
from collections import Counter

from roadstead.client import ApiError, Client

client = Client(os.environ["SERVER"], os.environ["TOKEN"])


def least_busy(sent):
    while True:
        clusters = client.list("clusters")
        usable = [
            each.name for each in clusters if each.holds("Active") and not each.manifest["spec"]["cordoned"]
        ]
        if usable:
            return min(usable, key=Counter(sent.values()).__getitem__)
        time.sleep(1)


def nominate(workload, cluster):
    patch = {
        "status": {"nominatedClusterNames": [cluster]},
        "attempt": int(workload.manifest["metadata"]["annotations"]["roadstead.dev/attempt"]),
    }
    try:
        client.call(
            "PATCH",
            f"/v1/workloads/{workload.name}",
            {"namespace": workload.namespace},
            json.dumps(patch).encode(),
        )
    except ApiError as error:
        if error.status not in (404, 409):  # The job has moved on, or its queue has another dispatcher.
            raise


def follow():
    sent = {}
    for event in client.watch("workloads", namespace="*"):
        workload = event.object
        nominated = workload.manifest["status"].get("nominatedClusterNames", [None])
        # An eviction clears the nomination, so the job comes by here again.
        if event.type == "DELETED" or workload.holds("Finished") or not workload.holds("QuotaReserved"):
            sent.pop(workload.uid, None)
        elif cluster := workload.cluster or nominated[0]:
            sent[workload.uid] = cluster
        elif workload.stage == "Dispatching":
            sent.pop(workload.uid, None)
            sent[workload.uid] = least_busy(sent)
            nominate(workload, sent[workload.uid])


if __name__ == "__main__":
    while True:
        try:
            follow()
        except ApiError as error:
            print(f"starting again: {error}", flush=True)
        time.sleep(1)
