"""One answer for each subject, and no name in two places at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby

from nearkin.galleries.deciding.answers import Answer
from nearkin.galleries.subjects import Subject

Answered = tuple[Subject, Answer]


def settled(subjects: Sequence[Subject], answers: Sequence[Answer], repeats: bool) -> list[Answer]:
    """`answers` has one for each query of each subject."""
    firsts = accumulate((len(subject.queries) for subject in subjects), initial=0)
    pairs = [(subject, answers[first]) for subject, first in zip(subjects, firsts, strict=False)]
    results = []
    for of_one_file in by_file(pairs):
        own = [_placed(*pair, number) for number, pair in enumerate(of_one_file, start=1)]
        results += own if repeats else _each_name_once([pair[0] for pair in of_one_file], own)
    return results


def by_file(pairs: Iterable[Answered]) -> Iterator[list[Answered]]:
    return (list(own) for _, own in groupby(pairs, lambda pair: pair[0].photo))


def _placed(subject: Subject, answer: Answer, number: int) -> Answer:
    if subject.is_searched:
        answer = replace(answer, photo=subject.photo, detection_score=subject.detection_score)
    if (track := subject.track) is None:
        return answer
    return replace(
        answer,
        box=track.views[0].box if subject.is_searched else None,
        frame=track.views[0].frame,
        track=number,
        first_frame=int(track.frames[0]),
        last_frame=int(track.frames[-1]),
    )


def _each_name_once(subjects: Sequence[Subject], answers: list[Answer]) -> list[Answer]:
    """The less sure gets no name. Its runner-up would come by elimination, which strangers pass."""

    def sureness(place: int) -> tuple[float, float]:
        return answers[place].confidence or 0, answers[place].score or 0

    holders: dict[str, list[Subject]] = defaultdict(list)
    for place in sorted(range(len(answers)), key=sureness, reverse=True):
        if (label := answers[place].label) is None:
            continue
        if any(_share_a_frame(subjects[place], holder) for holder in holders[label]):
            answers[place] = replace(answers[place], label=None, record=None, reason="name taken")
        else:
            holders[label].append(subjects[place])
    return answers


def _share_a_frame(first: Subject, second: Subject) -> bool:
    return first.track is None or second.track is None or first.track.meets(second.track)
