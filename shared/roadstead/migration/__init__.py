"""Takes over the jobs that Kueue has admitted, and gives jobs back to Kueue, while they go on running."""
