"""What the routes work with: one `Service` for the server, and a `Call` for each request."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from threadpoolctl import ThreadpoolController

from nearkin.data.images.sources import StoredImage
from nearkin.distributed.cores import own_threads
from nearkin.errors import NearkinError
from nearkin.galleries.backend import Unavailable, View
from nearkin.galleries.following import ServedGallery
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

_READY_SECONDS = 5
_LANES = 2  # one batch decodes or searches while the other is in the model


class Asked(NamedTuple):
    """What `Gallery.identify` is told. Photos for which it is equal can share a batch."""

    k: int
    where: tuple[str, ...]
    whole: bool = False
    together: bool = False
    surest: bool = True
    repeats: bool = False


class _Batched(NamedTuple):
    answers: Answers
    state: str


class Service:
    """Photos are asked of `served`, which does not pause for a new model."""

    def __init__(self, gallery: Gallery, settings: ServerSettings) -> None:
        self.gallery = gallery
        self.served = ServedGallery(gallery)
        self.settings = settings
        self.limits = limits = Limits(settings)
        self._batcher = batcher = Batcher(self._work_off, _LANES)
        self._openmp = ThreadpoolController().select(user_api="openmp")
        # Changes that wait for their turn must not take the readers' threads.
        self.writer = ThreadPoolExecutor(1, "writer", hide_progress)
        self._checker = ThreadPoolExecutor(1, "readiness", hide_progress)
        self._checking: Future[None] | None = None
        self.metrics = metrics = Metrics()
        metrics.watch("requests_in_hand", "Against --max-waiting.", lambda: limits.in_hand)
        metrics.watch("queue_photos", "Photos that wait for the model.", batcher.__len__)
        metrics.watch("decoding_pixels", "Of the large photos in work.", lambda: limits.decoding)

    def sharing_cores(self, beside: int | None = None) -> AbstractContextManager[object]:
        """Leaves this thread its share, beside so many others, or else beside the busy lanes.

        OpenMP's limit is each thread's own. If all took every core, they would spin on them.
        """
        others = self._batcher.busy_lanes if beside is None else beside
        share = max(1, own_threads() // (others + 1)) if others > 0 else None
        return cast(AbstractContextManager[object], self._openmp.limit(limits=share))

    async def check_ready(self) -> None:
        """Callers need no token, so they share one check, and it has a thread of its own."""
        if self._checking is None or self._checking.done():
            self._checking = self._checker.submit(self.served.check_ready)
        try:
            async with asyncio.timeout(_READY_SECONDS):
                await asyncio.shield(asyncio.wrap_future(self._checking))
        except Exception as error:
            raise Unavailable(str(error) or f"No search within {_READY_SECONDS} s.") from error

    def identify(self, asked: Asked, images: Sequence[StoredImage]) -> Answers:
        answers = self.served.identify(
            images,
            k=asked.k,
            where=parse_conditions(asked.where),
            whole=asked.whole,
            together=asked.together,
            surest=asked.surest,
            repeats=asked.repeats,
            match_details=self.settings.match_details,
            skip_unreadable=True,
        )
        self.metrics.note_answers(answers)
        return answers

    async def submit(self, asked: Asked, photo: Photo) -> _Batched:
        """Large photos go in batches of their own, so that small ones need not wait for them."""
        async with self.limits.room_to_decode(photo.pixels):
            return await self._batcher.submit((asked, photo.pixels > SMALL_PIXELS), photo.image)

    def _work_off(
        self, key: tuple[Asked, bool], images: list[StoredImage]
    ) -> list[_Batched | Exception]:
        try:
            state = self.served.state_token()
            batched = [_Batched([], state) for _ in images]
            with self.sharing_cores(beside=self._batcher.busy_lanes - 1):
                answers = self.identify(key[0], images)
            for place, answer in enumerate(answers):
                batched[answer.get("photo", place)].answers.append(answer)
            return [*batched]
        except Exception as error:
            if len(images) == 1 or isinstance(error, NearkinError):
                return [error] * len(images)
        # One photo may be to blame, and the others are not its sender's.
        return [self._work_off(key, [image])[0] for image in images]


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
    _has_matched: bool = False

    @property
    def settings(self) -> ServerSettings:
        return self.service.settings

    async def read(self, work: Callable[[Gallery], Result], photos: Sequence[Photo] = ()) -> Result:
        """In a thread. `photos` are those that the work decodes."""

        def run() -> Result:
            hide_progress()
            self._tag(self.service.served.state_token())  # first, so that it is never the newer
            return work(self.service.gallery)

        async with self.service.limits.room_to_decode(_pixels_of(photos)):
            return await run_in_threadpool(run)

    async def look(self, use: Callable[[View], Result]) -> Result:
        """`read`, for what takes a view of one moment."""
        return await self.read(lambda _: self.service.served.look(use))

    async def change(self, work: Callable[[Gallery], Result]) -> Result:
        """In its turn, in the caller's name, and only from the state that `If-Match` names.

        It takes none of the room to decode, which it would keep while it waits for other writers.
        """

        def run() -> Result:
            with self.service.sharing_cores():
                result = work(self.service.gallery.acting(self.caller, self._check_state))
            with suppress(NearkinError):  # the change is made, so the reply must say so
                self._tag(self.service.served.state_token())
            return result

        return await asyncio.wrap_future(self.service.writer.submit(run))

    async def identify(self, asked: Asked, photos: Sequence[Photo]) -> Answers:
        """Unless they are together, the photos join other requests' in a batch."""
        self.warn_of_frames(photos)
        if asked.together:
            images = [photo.image for photo in photos]

            def identify(_: Gallery) -> Answers:
                with self.service.sharing_cores():
                    return self.service.identify(asked, images)

            return await self.read(identify, photos)
        batched = await asyncio.gather(*(self.service.submit(asked, photo) for photo in photos))
        self._tag(batched[0].state)
        return [answer for answers, _ in batched for answer in answers]

    def warn_of_frames(self, photos: Sequence[Photo]) -> None:
        animated = (photo.image.name for photo in photos if photo.is_animated)
        self.warnings += [f"Only the first frame of {name} was looked at." for name in animated]

    def _tag(self, state: str) -> None:
        self.reply_headers["ETag"] = f'"{state}"'

    def _check_state(self, view: View) -> None:
        """Once, as the work may go on to make a second change."""
        if self._has_matched or "if-match" not in self.headers:
            return
        tags = ",".join(self.headers.getlist("if-match")).split(",")
        states = {tag.strip().removeprefix("W/").strip('"') for tag in tags}  # proxies add the W/
        if states.isdisjoint(("*", view.state.token)):
            raise HTTPException(412, "The gallery has changed meanwhile. Look again, and retry.")
        self._has_matched = True


def _pixels_of(photos: Sequence[Photo]) -> int:
    return sum(photo.pixels for photo in photos)
