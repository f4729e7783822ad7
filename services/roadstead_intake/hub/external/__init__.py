"""The decisions about Workloads that others create on the hub. `hub/external_controller.py` acts on them.

`reading.py` parses such a Workload, `records.py` decides what is stored for it, and `status.py` what it
shows. `prebuilt.py` gives one to the job that names it.
"""
