"""What Roadstead knows about each kind of job: one module a kind."""
