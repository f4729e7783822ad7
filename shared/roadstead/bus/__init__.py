"""NATS JetStream: the connection, reading and writing records, and the shell that runs a machine."""
