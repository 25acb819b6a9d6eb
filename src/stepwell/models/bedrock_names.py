"""Reads what Bedrock calls a model: a model's id, an inference profile's id, or an ARN."""

import re

# A profile's id is a model's id, `maker.model`, after a word for the area that serves it, such as `us.`.
_AREA = re.compile(r"^[a-z-]+\.(?=[a-z][a-z0-9]*\.[a-z])")
_VERSION = re.compile(r"(-v\d+)?(:\w+)*$")


def without_arn(name: str) -> str:
    """Returns the id at the end of an ARN. For an application's profile, that names no model."""
    return name.rpartition("/")[2].lower()


def model_id(name: str) -> str:
    return _AREA.sub("", without_arn(name))


def spellings(name: str) -> list[str]:
    """Returns the forms in which a table may list a model: with or without its area, maker and version."""
    whole = [without_arn(name), model_id(name), model_id(name).partition(".")[2]]
    return [*whole, *(_VERSION.sub("", each, count=1) for each in whole)]


def region_in(name: str) -> str:
    found = re.match(r"arn:[^:]+:[^:]+:([^:]+):", name)
    return found[1] if found else ""
