"""What the review of one open gallery works with. All who act on that gallery share it."""

from nearkin.galleries.backend import Backend
from nearkin.galleries.deciding.decider import Decider
from nearkin.galleries.detectors import OpenDetector
from nearkin.galleries.models import OpenModel
from nearkin.galleries.reviewing.agenda import Agenda
from nearkin.galleries.reviewing.keeper import Keeper
from nearkin.galleries.reviewing.keeping import Digests


class Desk:
    def __init__(
        self, backend: Backend, model: OpenModel, detector: OpenDetector, decider: Decider
    ) -> None:
        self.backend = backend
        self.model = model
        self.detector = detector
        self.decider = decider
        self.agenda = Agenda()
        self.digests = Digests()
        self.keeper = Keeper(backend, self.digests)
