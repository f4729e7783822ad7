"""The intake service: authenticates, validates and stores what users send, and serves reads."""
