"""The shapes of requests and answers, as OpenAPI publishes them."""

from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, field_validator

from nearkin.errors import require

MOST_VECTORS = 1000  # of one request


def left_out(description: str) -> Any:
    """The default of a field whose key is only there when it has a value."""
    return Field(None, description=description, exclude_if=lambda value: value is None)


def file(media_type: str) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route that gives no JSON."""
    if media_type.startswith("text/"):
        return {200: {"content": {media_type: {"schema": {"type": "string"}}}}}
    binary = {"schema": {"type": "string", "format": "binary"}}
    # Generators of clients know the second kind, and would leave out a reply of the first.
    return {200: {"content": {media_type: binary, "application/octet-stream": binary}}}


class Reply(BaseModel):
    warnings: list[str] | None = left_out("What was ignored, if anything was.")


class Problem(Reply):
    """Why a request has failed."""

    detail: str
    boxes: list[list[float]] | None = left_out("Of the things in a photo that holds several.")


class Candidate(BaseModel):
    """An identity, with its nearest image."""

    label: str
    score: float
    path: str
    id: int
    evidence: float | None = left_out("Of matched details, if those were matched.")
    points: list[list[float]] | None = left_out(
        "x and y in the photo and in that image, over the root of each one's area."
    )


class Identification(Reply):
    path: str = Field(description="The name of the uploaded file.")
    label: str | None = Field(description="Null when the photo is unknown.")
    score: float | None = Field(description="The first candidate's cosine.")
    confidence: float | None = Field(
        description="The share of strangers' photos with weaker evidence, if that can be told."
    )
    box: list[float] | None = Field(description="The x, y, width and height that were looked at.")
    record: dict[str, object] | None = Field(description="The identity's record, if it has one.")
    reason: str | None = Field(description="Why it is unknown.")
    candidates: list[Candidate]
    detection_score: float | None = left_out("The detector's, if that found the box.")
    error: str | None = left_out("Why a photo of a batch cannot be read.")


class Identifications(Reply):
    results: list[Identification]


class Item(BaseModel):
    """An enrolled image."""

    id: int
    label: str
    path: str
    group: str
    columns: dict[str, str]


class Enrolled(Reply):
    id: int
    label: str = Field(description="An image that was enrolled already keeps its label.")
    added: bool = Field(description="False if it was enrolled already, and nothing has changed.")
    box: list[float] | None = left_out("The part of the photo that is enrolled.")


class Enrolment(BaseModel):
    """What became of one photo or vector of a batch."""

    path: str = Field(description="The file's name, with a number if an earlier one has that too.")
    id: int | None
    label: str | None
    added: bool
    box: list[float] | None = left_out("The part of the photo that is enrolled.")
    error: str | None = left_out("Why it was left out.")
    boxes: list[list[float]] | None = left_out("Of the things in a photo that holds several.")


class Enrolments(Reply):
    results: list[Enrolment]


class Vectors(BaseModel):
    """Embeddings that the gallery's model made elsewhere."""

    vectors: list[list[FiniteFloat]] = Field(min_length=1, max_length=MOST_VECTORS)
    space_id: str | None = Field(
        None, description="That of their model. If the gallery's differs, they get status 409."
    )

    @field_validator("vectors")
    @classmethod
    def _check_lengths(cls, vectors: list[list[float]]) -> list[list[float]]:
        require(len(set(map(len, vectors))) == 1, "the vectors must all have one length")
        return vectors


class LabelledVectors(Vectors):
    """Embeddings to enrol."""

    labels: list[str] = Field(description="One for all the vectors, or one for each.")


class Identity(BaseModel):
    label: str
    images: int


class Identities(Reply):
    total: int = Field(description="How many match, on all pages.")
    labels: list[Identity]


class Renaming(BaseModel):
    old: str
    new: str


class Changed(Reply):
    images: int


class Status(Reply):
    status: str


class Description(Reply):
    label: str
    record: dict[str, object] | None = Field(description="Null if the identity has none.")
