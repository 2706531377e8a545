"""Starting and stopping the server."""

import gc
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import uvicorn
from PIL import Image
from threadpoolctl import ThreadpoolController

from nearkin.errors import InputError
from nearkin.galleries.gallery import Gallery
from nearkin.galleries.reviewing.keeping import MOST_WAITING, Limits
from nearkin.progress import log
from nearkin.server.app import build_app
from nearkin.server.connections import IDLE_SECONDS, Connection
from nearkin.server.service import Service
from nearkin.server.settings import ServerSettings

_SECONDS_TO_FINISH = 30  # for the requests in hand, after a signal
_SWITCH_SECONDS = 0.0005  # a model needs the GIL back after each layer, and waits so long for it


class _Server(uvicorn.Server):
    """After SIGTERM uvicorn ends the process by that signal, so no `with` block would end."""

    def __init__(self, config: uvicorn.Config, held: ExitStack) -> None:
        super().__init__(config)
        self._held = held

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        self._held.close()


def run_server(gallery: Gallery, settings: ServerSettings) -> None:
    with _listen(settings.host, settings.port) as listener:
        # The first answer is slow, and no request should wait for it.
        gallery.identify(Image.linear_gradient("L"), match_details=settings.match_details)
        if warning := gallery.info()["warning"]:
            log.warning(warning)
        app = build_app(settings)
        service = app.state.service = Service(gallery, settings)
        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            timeout_keep_alive=IDLE_SECONDS,
            lifespan="off",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        limits = Limits(settings.review_mb, settings.review_days)
        with ExitStack() as held:
            held.callback(service.served.follower.backend.close)
            held.enter_context(_tuned_for_threads())
            held.enter_context(service.served.follower.following())
            held.enter_context(service.served.keeping(limits if settings.keep_for_review else None))
            if settings.keep_for_review:
                log.info(
                    f"Keeping unknown and doubtful photos for review: up to {limits.megabytes:,g} "
                    f"MB and {MOST_WAITING:,} photos, for {limits.days:g} days."
                )
            log.info(f"Serving {gallery.place} at http://{host}:{listener.getsockname()[1]}/")
            _Server(config, held).run([listener])


@contextmanager
def _tuned_for_threads() -> Iterator[None]:
    """Sets the process up so that the model waits as little as it can for the other threads."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # or each full collection would walk through all of PyTorch, and stop every thread
    try:
        # NumPy's threads spin after each search, on the cores that the model needs next.
        with ThreadpoolController().select(threading_layer="pthreads").limit(limits=1):
            yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(interval)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(
            f"Cannot listen on {host}, port {port}: {reason}. Give another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
