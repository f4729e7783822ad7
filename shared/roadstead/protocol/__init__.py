"""What the services store and say to each other. Nothing here does I/O."""
