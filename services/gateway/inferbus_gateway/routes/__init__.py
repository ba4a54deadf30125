"""Every route."""

from inferbus_gateway.routes import kserve, openai, operations, pages, requests, tasks

ROUTES = [route for each in (requests, kserve, openai, tasks, operations, pages) for route in each.routes.all]
