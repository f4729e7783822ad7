"""The dashboard: its files, and the routes that feed it."""
