"""The shapes of requests and answers, as OpenAPI publishes them."""

from pydantic import BaseModel, Field


class Candidate(BaseModel):
    """An identity, with its nearest image."""

    label: str
    score: float
    path: str
    id: int
    evidence: float | None = Field(None, description="Of matched details, if those were matched.")
    points: list[list[float]] | None = Field(
        None,
        description="x and y in the photo and in that image, over the root of each one's area.",
    )


class Identification(BaseModel):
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


class Item(BaseModel):
    """An enrolled image."""

    id: int
    label: str
    path: str
    group: str
    columns: dict[str, str]


class Enrolled(BaseModel):
    id: int
    label: str = Field(description="An image that was enrolled already keeps its label.")
    added: bool


class Identity(BaseModel):
    label: str
    images: int


class Identities(BaseModel):
    total: int = Field(description="How many match, on all pages.")
    labels: list[Identity]


class Renaming(BaseModel):
    old: str
    new: str


class Changed(BaseModel):
    images: int
