"""The local dashboard, loaded on the first visit: bokeh takes longer to import than Dask does.

The scheduler reads `routes` from this module.
"""

from distributed import Scheduler
from tornado.web import RequestHandler


class _FirstVisit(RequestHandler):
    def initialize(self, dask_server: Scheduler) -> None:
        self._scheduler = dask_server

    def get(self) -> None:
        from distributed.dashboard.scheduler import connect

        scheduler = self._scheduler
        if not scheduler.http_application.applications:
            connect(scheduler.http_application, scheduler.http_server, scheduler)
        self.redirect("/status")


routes: list[tuple[str, type[RequestHandler], dict[str, object]]] = [("/", _FirstVisit, {})]
