"""`web`: serves the dashboard."""

from importlib.util import find_spec
from pathlib import Path

import click

from minipool.errors import MinipoolError
from minipool.system.home import Home

DEFAULT_PORT = 9680
_EXTRA = ("anyio", "jinja2", "prometheus_client", "starlette", "uvicorn")


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"The port. By default {DEFAULT_PORT}, or a free one if that is taken.",
)
@click.option(
    "--token-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the token in this file, made if need be, so that it outlasts a restart.",
)
def web(port: int | None, token_file: Path | None) -> None:
    """Serve a live dashboard and Prometheus metrics.

    It listens on loopback only, prints its address with a secret token, and stays until Ctrl-C.
    """
    if not all(map(find_spec, _EXTRA)):
        raise MinipoolError(
            "The dashboard needs the `web` extra. In minipool's source folder, run: "
            "pip install '.[web]'"
        )
    from minipool.web import access, app, server

    token = access.new_token() if token_file is None else access.stored_token(token_file)
    listener = server.listen(DEFAULT_PORT if port is None else port, or_any=port is None)
    host, port = listener.getsockname()
    dashboard = app.build(Home.locate(), token, cookie=f"minipool-{port}")
    server.serve(dashboard, listener, lambda: click.echo(f"http://{host}:{port}/?token={token}"))
