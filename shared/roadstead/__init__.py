"""The library that Roadstead's services share. Only `roadstead.client` is public."""

__version__ = "0.1.0"
