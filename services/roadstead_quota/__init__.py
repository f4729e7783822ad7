"""The quota service: orders the queues, reserves fleet quota and picks preemption victims."""
