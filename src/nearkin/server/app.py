"""The routers, put together as one application."""

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from nearkin.server import schemas
from nearkin.server.guard import Guard
from nearkin.server.routers import (
    answering,
    browsing,
    changing,
    correcting,
    enrolling,
    operating,
    page,
    records,
    reviewing,
)
from nearkin.server.routing import SECURITY_SCHEMES, WARNINGS_HEADER
from nearkin.server.settings import ServerSettings
from nearkin.version import __version__

TOPICS = (answering, enrolling, changing, records, browsing, correcting, reviewing, operating, page)


def build_app(settings: ServerSettings) -> FastAPI:
    """It can describe itself. To answer, it needs a `Service` as its `state.service`."""
    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(title="nearkin", version=__version__, docs_url=None, redoc_url=None)
    for topic in TOPICS:
        app.include_router(topic.router)
    app.add_middleware(Guard, settings=settings)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["Authorization", "If-Match"],
            expose_headers=["ETag", "Retry-After", WARNINGS_HEADER],
        )
    components = app.openapi()["components"]
    components["securitySchemes"] = SECURITY_SCHEMES
    for shape in (schemas.Vectors, schemas.LabelledVectors):  # which no signature names
        components["schemas"][shape.__name__] = shape.model_json_schema()
    return app
