"""Calibrating a stored gallery, and keeping the details that its decision needs."""

from dataclasses import replace

from nearkin.galleries.backend import Change, View
from nearkin.galleries.deciding import weighing
from nearkin.galleries.deciding.calibrating import Calibrator, DetailsTrial
from nearkin.galleries.deciding.calibration import SCORE_ALONE, Calibration, Precedent
from nearkin.galleries.deciding.details import ImageDetails, drop_details, typical_side
from nearkin.galleries.deciding.details_cache import DetailsCache
from nearkin.galleries.deciding.matchers import IndexMatcher, Matcher, ShortlistMatcher
from nearkin.galleries.deciding.stages import StoredStage
from nearkin.galleries.deciding.trials import shuffled
from nearkin.galleries.deciding.weighing import MOST_INDEXED, MOST_MEASURED, Finding
from nearkin.models.metadata import ModelMetadata

_SIZED = 32  # images, to learn how large they are


def matcher_of(view: View, cache: DetailsCache, source: ImageDetails | None = None) -> Matcher:
    if view.state.images > MOST_INDEXED:
        return ShortlistMatcher(view)
    details = cache.of(view, source)
    return IndexMatcher(details.index, details.ids, view.identities(details.ids))


class Recalibration:
    """`settings` is the earlier calibration, with the rate and the choice of details to keep to."""

    def __init__(
        self, change: Change, metadata: ModelMetadata, cache: DetailsCache, settings: Calibration
    ) -> None:
        self._change = change
        self._cache = cache
        self._settings = settings
        self._precedent = Precedent.of(metadata)
        self._source = ImageDetails(change)
        self._stage = StoredStage(change, metadata.trained_classes, details=self._source)
        self._calibrator = Calibrator(self._stage, settings.false_accept_rate, self._precedent)
        self._trial: DetailsTrial | None = None

    def run(self) -> Calibration:
        settings, calibration = self._settings, self._calibrator.calibration
        if settings.version == SCORE_ALONE:
            return self._calibrator.by_score_alone()
        finding = (
            self._weigh() if self._change.state.images else Finding(False, "nothing is enrolled")
        )
        if finding.counts:
            self._source.keep(self._change, self._change.ids())
            self._source.keep(self._change, self._calibrator.rehearsal.matched_strangers)
            calibration = self._try_whole().calibration
            if calibration.detailed is None:
                finding = Finding(False, "no photo with details can play a stranger yet")
        elif settings.detailed:
            drop_details(self._change)
        if not finding.counts and (settings.detailed or self._trial):
            self._cache.forget()
        images, known = (self._change.state.images, self._known) if finding.is_measured else (0, 0)
        if self._stands_by_measure():
            images, known = settings.details_measured_on, settings.details_measured_with
        return replace(
            calibration,
            details=settings.details,
            details_reason=finding.reason,
            details_measured_on=images,
            details_measured_with=known,
        )

    @property
    def _known(self) -> int:
        """The tried photos whose identity has an image from another occasion."""
        return len(self._calibrator.rehearsal.plain.known)

    def _weigh(self) -> Finding:
        settings, change = self._settings, self._change
        if settings.details != "auto":
            return Finding(settings.details == "on", f"they were turned {settings.details}")
        if change.state.images > MOST_INDEXED:
            return Finding(
                False, f"above {MOST_INDEXED:,} images, they take `gallery calibrate --details on`"
            )
        if self._stands_by_measure():
            return Finding(False, settings.details_reason)
        if settings.detailed and self._calibrator.can_measure:
            return weighing.finding_of(self._try_whole(), has_counted=True)
        ids = shuffled(change.ids())
        side = typical_side(change, ids[change.has("thumbnail", ids)][:_SIZED])
        return weighing.weigh_details(self._calibrator, side, self._precedent, self._measure)

    def _stands_by_measure(self) -> bool:
        """Details that did not help are tried again on twice as much, or once a label has gone."""
        settings, state = self._settings, self._change.state
        is_alike = state.images < 2 * settings.details_measured_on
        is_alike &= self._known <= 2 * settings.details_measured_with
        return is_alike and state.labels >= settings.enrolled_labels and not settings.detailed

    def _measure(self) -> DetailsTrial:
        if self._change.state.images <= MOST_MEASURED:
            self._source.remember(self._change.ids())
            return self._try_whole()
        part = weighing.part_of(self._stage, MOST_MEASURED)
        self._source.remember(part.enrolled())
        calibrator = Calibrator(part, self._settings.false_accept_rate, self._precedent)
        return weighing.try_in_memory(part, calibrator)

    def _try_whole(self) -> DetailsTrial:
        if self._trial is None:
            if self._settings.detailed:
                self._source.keep(self._change, self._change.ids())
            matcher = matcher_of(self._change, self._cache, self._source)
            self._trial = self._calibrator.with_details(matcher)
        return self._trial
