"""The dashboard's routes. All of them only read."""

from collections.abc import Callable
from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.protocol.plain import requests
from minipool.system.home import Home
from minipool.web import job_page, metrics, pages
from minipool.web.access import TokenCheck
from minipool.web.link import OUTAGES, PoolConnection, SilenceError
from minipool.web.parameters import Page, Parameters, words
from minipool.web.render import render

View = Callable[[Pool, Parameters], Page]


def build(home: Home, token: str, cookie: str) -> ASGIApp:
    link = PoolConnection(home)

    async def show(view: View, request: Request) -> Response:
        """Renders a view, with the template of its name."""
        asked = {**request.query_params, **request.path_params}

        def draw(pool: Pool) -> Response:
            has_negotiator = pool.session.call(requests.Ping())["ready"]
            if "location" in (page := view(pool, asked)):
                return RedirectResponse(page["location"], 303)
            page |= {"asked": asked, "q": words(asked), "lacks_negotiator": not has_negotiator}
            return HTMLResponse(render(view.__name__, page))

        try:
            return await link.ask(draw)
        except SilenceError as error:
            return _problem(503, error.heading, "See: minipool status --daemons")
        except OUTAGES as error:
            return _problem(503, "The pool is down", error)
        except MinipoolError as error:
            return _problem(404, "Nothing to show", error)

    async def not_found(request: Request, _: Exception) -> Response:
        return _problem(404, "No such page", f"The dashboard has no page at {request.url.path}")

    async def job_or_cluster(request: Request) -> Response:
        wanted = request.path_params.setdefault("id", request.query_params.get("id", ""))
        return await show(job_page.job if "." in wanted else pages.cluster, request)

    async def scrape(_: Request) -> Response:
        try:
            text = await link.ask(metrics.exposition)
        except OUTAGES:
            text = metrics.exposition(None)
        return Response(text, media_type=metrics.CONTENT_TYPE)

    routes = [
        Route("/", partial(show, pages.overview)),
        Route("/queue", partial(show, pages.queue)),
        Route("/history", partial(show, pages.history)),
        Route("/search", partial(show, pages.search)),
        Route("/machines", partial(show, pages.machines)),
        Route("/users", partial(show, pages.users)),
        Route("/jobs", job_or_cluster),
        Route("/jobs/{id}", job_or_cluster),
        Route("/metrics", scrape),
        Mount("/static", StaticFiles(packages=[("minipool.web", "static")])),
    ]
    return TokenCheck(Starlette(routes=routes, exception_handlers={404: not_found}), token, cookie)


def _problem(status: int, heading: str, message: object) -> Response:
    values = {"heading": heading, "message": message, "down": status == 503}
    return HTMLResponse(render("problem", values), status)
