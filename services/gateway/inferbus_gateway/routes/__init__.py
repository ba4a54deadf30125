"""Every route."""

from inferbus_gateway.routes import batches, files, jobs, kserve, openai, operations, pages, requests, tasks

_MODULES = requests, kserve, openai, files, batches, tasks, operations, jobs, pages

ROUTES = [route for each in _MODULES for route in each.routes.all]
