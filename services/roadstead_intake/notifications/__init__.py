"""Posts the events of jobs to the NotificationTargets that they and their queues name."""
