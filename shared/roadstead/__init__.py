"""The library that Roadstead's services share. It has no public Python interface yet."""

__version__ = "0.1.0"
