"""What those who run a server ask of it."""

from typing import Any

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from nearkin.server import schemas
from nearkin.server.routing import ThisCall, needs, new_router

router = new_router()


@router.get("/health", response_model=schemas.Status)
@needs("nothing")
async def health() -> Any:
    """A sign of life, whatever the gallery's state."""
    return {"status": "ok"}


@router.get("/ready", response_model=schemas.Status)
@needs("nothing")
async def ready(call: ThisCall) -> Any:
    """Status 200 if the model is open and the gallery can be searched, and otherwise 503."""
    await call.service.check_ready()
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses=schemas.file("text/plain"))
@needs("ask")
async def metrics(call: ThisCall) -> Response:
    """Latency, queue and answers, in Prometheus's format."""
    return Response(generate_latest(call.service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/info")
@needs("ask")
async def info(call: ThisCall) -> dict[str, Any]:
    """What `nearkin gallery info` says, this server's limits, and the token's `role`."""
    limits = ("match_details", "max_upload_mb", "max_megapixels")
    of_server = {name: getattr(call.settings, name) for name in limits} | {"role": call.role}
    return await call.read(lambda gallery: gallery.info()) | of_server
