"""The lines that close a publish and a pull."""

from typing import Any

from reco.units import counted


def published(done: dict[str, Any]) -> str:
    lists = counted(done["lists"], "list")
    return f"Published {lists} as {done['prefix']}ID, and removed {done['removed']:,}."


def pulled(done: dict[str, Any]) -> str:
    memberships = counted(done["memberships"], "membership")
    return f"Pulled {memberships} of {counted(done['users'], 'user')}."
