"""The agent: admits offers against its own cluster's queues, claims, runs and reports."""
