"""The dispatch service: offers reserved jobs to clusters, grants, revokes and closes attempts."""
