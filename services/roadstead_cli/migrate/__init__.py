"""`migrate`: moves a cluster from Kueue. Start at `check.py`."""
