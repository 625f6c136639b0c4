"""The dashboard's routes. All of them only read."""

from collections.abc import Callable
from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.system.home import Home
from minipool.web import metrics, pages
from minipool.web.access import TokenCheck
from minipool.web.link import OUTAGES, PoolConnection
from minipool.web.render import render

View = Callable[[Pool, pages.Parameters], pages.Page]


def build(home: Home, token: str, cookie: str) -> ASGIApp:
    link = PoolConnection(home)

    async def show(view: View, request: Request) -> Response:
        """Renders a view, with the template of its name."""
        asked = {**request.query_params, **request.path_params}

        def draw(pool: Pool) -> str:
            return render(view.__name__, view(pool, asked) | {"asked": asked})

        try:
            return HTMLResponse(await link.ask(draw))
        except OUTAGES as error:
            return HTMLResponse(render("problem", {"down": True, "message": error}), 503)
        except MinipoolError as error:
            return HTMLResponse(render("problem", {"message": error}), 404)

    async def job_or_cluster(request: Request) -> Response:
        wanted = request.path_params.setdefault("id", request.query_params.get("id", ""))
        return await show(pages.job if "." in wanted else pages.cluster, request)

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
        Route("/machines", partial(show, pages.machines)),
        Route("/users", partial(show, pages.users)),
        Route("/jobs", job_or_cluster),
        Route("/jobs/{id}", job_or_cluster),
        Route("/metrics", scrape),
        Mount("/static", StaticFiles(packages=[("minipool.web", "static")])),
    ]
    return TokenCheck(Starlette(routes=routes), token, cookie)
