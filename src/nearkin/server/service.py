"""What the routes work with: one `Service` for the server, and a `Call` for each request."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers

from nearkin.data.images.sources import StoredImage
from nearkin.errors import NearkinError
from nearkin.galleries.gallery import Gallery
from nearkin.progress import hide_progress
from nearkin.server.batching import Batcher
from nearkin.server.limits import SMALL_PIXELS, Limits
from nearkin.server.metrics import Metrics
from nearkin.server.settings import ServerSettings
from nearkin.server.tokens import Role
from nearkin.server.uploads import Photo
from nearkin.settings.values import parse_conditions

Result = TypeVar("Result")
Answers = list[dict[str, Any]]


class Asked(NamedTuple):
    """What `Gallery.identify` is told. Photos for which it is equal can share a batch."""

    k: int
    where: tuple[str, ...]
    together: bool = False


class Service:
    def __init__(self, gallery: Gallery, settings: ServerSettings) -> None:
        self.gallery = gallery
        self.settings = settings
        self.limits = limits = Limits(settings)
        self.batcher = batcher = Batcher(self._identify_each, int(__import__("os").environ.get("LANES", 1)))
        # Changes that wait for their turn must not take the readers' threads.
        self.writer = ThreadPoolExecutor(1, "writer", hide_progress)
        self.metrics = metrics = Metrics()
        metrics.watch("requests_in_hand", "Against --max-waiting.", lambda: limits.in_hand)
        metrics.watch("queue_photos", "Photos that wait for the model.", batcher.__len__)
        metrics.watch("decoding_pixels", "Of the large photos in work.", lambda: limits.decoding)

    def identify(self, asked: Asked, images: Sequence[StoredImage]) -> Answers:
        answers = self.gallery.identify(
            images,
            k=asked.k,
            where=parse_conditions(asked.where),
            together=asked.together,
            match_details=self.settings.match_details,
            skip_unreadable=True,
        )
        self.metrics.note_answers(answers)
        return answers

    def _identify_each(self, asked: Asked, images: list[StoredImage]) -> list[Answers | Exception]:
        try:
            return [[answer] for answer in self.identify(asked, images)]
        except Exception as error:
            if len(images) == 1 or isinstance(error, NearkinError):
                return [error] * len(images)
        # One photo may be to blame, and the others are not its sender's.
        return [self._identify_each(asked, [image])[0] for image in images]


@dataclass
class Call:
    """Attributes:
    caller, role: those of the token.
    warnings: what the reply will say was ignored.
    """

    service: Service
    headers: Headers
    caller: str = ""
    role: Role = "ask"
    warnings: list[str] = field(default_factory=list)
    reply_headers: dict[str, str] = field(default_factory=dict)

    @property
    def settings(self) -> ServerSettings:
        return self.service.settings

    async def read(self, work: Callable[[Gallery], Result], photos: Sequence[Photo] = ()) -> Result:
        """In a thread. `photos` are those that the work decodes."""

        def run() -> Result:
            hide_progress()
            return work(self.service.gallery)

        async with self.service.limits.room_to_decode(_pixels_of(photos)):
            return await run_in_threadpool(run)

    async def change(
        self, work: Callable[[Gallery], Result], photos: Sequence[Photo] = ()
    ) -> Result:
        """In its turn, and in the caller's name."""
        async with self.service.limits.room_to_decode(_pixels_of(photos)):
            return await asyncio.wrap_future(self.service.writer.submit(work, self.service.gallery))

    async def identify(self, asked: Asked, photos: Sequence[Photo]) -> Answers:
        """Small photos join other requests' in a batch. A large one would hold those up."""
        if asked.together or any(photo.pixels > SMALL_PIXELS for photo in photos):
            images = [photo.image for photo in photos]
            return await self.read(lambda _: self.service.identify(asked, images), photos)
        each = (self.service.batcher.submit(asked, photo.image) for photo in photos)
        return [answer for answers in await asyncio.gather(*each) for answer in answers]


def _pixels_of(photos: Sequence[Photo]) -> int:
    return sum(photo.pixels for photo in photos)
