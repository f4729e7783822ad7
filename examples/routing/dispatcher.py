"""An external dispatcher that sends each job to the connected cluster with the fewest jobs.

SERVER=http://127.0.0.1:7420 TOKEN=... python dispatcher.py
"""

import http.client
import json
import os
import time
import urllib.error
import urllib.request
from collections import Counter


def call(path, body=None):
    request = urllib.request.Request(
        os.environ["SERVER"] + path,
        data=body and json.dumps(body).encode(),
        method="PATCH" if body else "GET",
        headers={"Authorization": f"Bearer {os.environ['TOKEN']}"},
    )
    return urllib.request.urlopen(request, timeout=60)


def holds(item, condition):
    return any(
        each["type"] == condition and each["status"] == "True" for each in item["status"]["conditions"]
    )


def least_busy(sent):
    with call("/v1/clusters") as response:
        clusters = json.load(response)["items"]
    usable = [
        each["metadata"]["name"]
        for each in clusters
        if holds(each, "Active") and not each["spec"]["cordoned"]
    ]
    if not usable:
        raise OSError("no cluster is connected")
    return min(usable, key=Counter(sent.values()).__getitem__)


def nominate(workload, cluster):
    metadata = workload["metadata"]
    patch = {
        "status": {"nominatedClusterNames": [cluster]},
        "attempt": int(metadata["annotations"]["roadstead.dev/attempt"]),
    }
    try:
        call(f"/v1/workloads/{metadata['name']}?namespace={metadata['namespace']}", patch).close()
    except urllib.error.HTTPError as error:
        if error.code not in (404, 409):  # The job has moved on, or its queue has another dispatcher.
            raise


def follow():
    sent = {}
    with call("/v1/workloads?watch=true") as lines:
        for event in (json.loads(line) for line in lines if line.strip()):
            workload = event["object"]
            uid, status = workload["metadata"]["uid"], workload["status"]
            # An eviction clears the nomination, so the job comes by here again.
            if (
                event["type"] == "DELETED"
                or holds(workload, "Finished")
                or not holds(workload, "QuotaReserved")
            ):
                sent.pop(uid, None)
            elif cluster := status.get("clusterName") or next(
                iter(status.get("nominatedClusterNames", ())), None
            ):
                sent[uid] = cluster
            elif not holds(workload, "Evicted"):
                sent.pop(uid, None)
                sent[uid] = least_busy(sent)
                nominate(workload, sent[uid])


if __name__ == "__main__":
    while True:
        try:
            follow()
        except (OSError, http.client.HTTPException) as error:
            print(f"starting again: {error}", flush=True)
        time.sleep(1)
