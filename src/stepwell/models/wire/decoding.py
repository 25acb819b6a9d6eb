"""Decodes JSON for the formats in which a call's input may come as an object, and not as text."""

import json
from decimal import Decimal

import msgspec

from stepwell.kernel.format.values import Json
from stepwell.models.wire.transport import UnusableReply

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
encode_exactly = msgspec.json.Encoder(decimal_format="number").encode


def decode_exactly(data: str) -> Json:
    """A fraction becomes a `Decimal`, since a float would not keep the digits that the model wrote."""
    try:
        try:
            return _decode(data)
        except msgspec.DecodeError:
            # The standard library is slower, but it accepts half of a surrogate pair.
            return json.loads(data, parse_float=Decimal, parse_constant=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        raise UnusableReply("something that is not JSON") from None
