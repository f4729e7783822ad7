"""The routes that feed the dashboard."""

from roadstead_intake.route import Route

ROUTES: tuple[Route, ...] = ()
