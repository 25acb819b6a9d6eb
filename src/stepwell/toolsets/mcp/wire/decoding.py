"""Decodes the bytes of JSON messages to text that the SDK can parse.

JavaScript can cut a string in the middle of an emoji, and writes the half as an escape such as `\\ud83d`. The
SDK refuses the whole message for that. Here the half becomes U+FFFD, as does a byte that is not UTF-8.
"""

import codecs
import re
from typing import Any

CODEC = "stepwell_mcp_json"
"""The decoder is registered as a codec, because the SDK lets us choose only the name of a child's encoding.
"""

_HIGH, _LOW = r"\\u[dD][89abAB][0-9a-fA-F]{2}", r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_PARTIAL_ESCAPE = r"\\(?:u[0-9a-fA-F]{0,3})?"
# Escaped backslashes and whole pairs are matched only so that the search passes over them.
_ESCAPE = re.compile(
    rf"(?:\\\\|{_HIGH}{_LOW})++"
    rf"|(?P<cut>(?:{_HIGH}(?:{_PARTIAL_ESCAPE})?|{_PARTIAL_ESCAPE})\Z)"
    rf"|(?P<half>{_HIGH}|{_LOW})"
)
_SURROGATE_START = re.compile(r"\\u[dD]")
_MAX_PARTIAL_ESCAPE_CHARACTERS = 5


class Decoder(codecs.IncrementalDecoder):
    def __init__(self, errors: str = "replace") -> None:
        super().__init__(errors)
        self._utf8 = codecs.getincrementaldecoder("utf-8-sig")(errors)
        self._held = ""
        """The start of an escape that was cut off at the end of the last piece."""

    def decode(self, input: Any, final: bool = False) -> str:
        text, self._held = self._held + self._utf8.decode(input, final), ""

        def repair(found: re.Match[str]) -> str:
            if found["cut"] and not final:
                self._held = found[0]
                return ""
            return "\ufffd" if found["half"] else found[0]

        if "\\" in text[-_MAX_PARTIAL_ESCAPE_CHARACTERS:] or _SURROGATE_START.search(text):
            return _ESCAPE.sub(repair, text)
        return text


def _find_codec(name: str) -> codecs.CodecInfo | None:
    if name != CODEC:
        return None
    utf8 = codecs.lookup("utf-8")
    return codecs.CodecInfo(utf8.encode, utf8.decode, incrementaldecoder=Decoder, name=CODEC)


codecs.register(_find_codec)
