"""The routes that preview, convert and roll back tenants."""

from roadstead_intake.route import Route

ROUTES: tuple[Route, ...] = ()
