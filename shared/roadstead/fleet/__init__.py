"""What the manager knows of its workers, and so which of them a job may go to."""
