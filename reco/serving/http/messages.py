"""What requests and replies hold, and their limits. The OpenAPI page is made from these."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
)

MOST_BODY_BYTES = 1 << 20
MOST_TOP = 1000
_MOST_IDS = 1000
_MOST_CANDIDATES = 10_000


def _id(value: object) -> object:
    if type(value) not in (str, int):
        raise ValueError("an id is a string or a whole number")
    return value


def _form(ids: object) -> str:
    return "weights" if isinstance(ids, dict) else "list"


Id = Annotated[str | int, PlainValidator(_id, json_schema_input_type=str | int)]
Ids = Annotated[list[Id], Field(max_length=_MOST_CANDIDATES, fail_fast=True)]
History = Annotated[
    Annotated[list[Id], Field(max_length=_MOST_IDS, fail_fast=True), Tag("list")]
    | Annotated[dict[str, float], Field(max_length=_MOST_IDS), Tag("weights")],
    Discriminator(_form),
]


class Visitor(BaseModel):
    """The keywords of `Recommender.recommend`."""

    model_config = ConfigDict(
        strict=True, extra="forbid", json_schema_extra={"examples": [{"ids": ["a"], "top": 10}]}
    )

    ids: History = Field(description="The visitor's items, oldest first, or each one's weight.")
    top: int = Field(10, ge=1, le=MOST_TOP)
    exclude: Ids = Field([], description="Items not to list.")
    among: Ids | None = Field(None, description="Rank just these items.")
    user: Id | None = Field(None, description="Whose pairs of --skip are left out.")


class Item(BaseModel):
    id: str
    score: float
    because: str | None
    reason: str | None


class Reply(BaseModel):
    items: list[Item]


class Health(BaseModel):
    status: Literal["ok", "stale"] = Field(description="Stale if a newer version failed to load.")
    problem: str | None = Field(None, description="Why it failed.")
    result: dict[str, Any] | None = Field(None, description="What is being served.")


class Refusal(BaseModel):
    detail: str
