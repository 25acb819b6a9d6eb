"""Keeps the secrets that a server was given out of whatever it says."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

from stepwell.kernel.format.values import Json, clean
from stepwell.toolsets.mcp.secrets import secret_values

_TOKENS_REMEMBERED = 16
_tokens_by_url: dict[str, tuple[str, ...]] = {}
"""The latest access tokens that each server was sent. They change, and every mask of a server needs them."""


class Mask:
    def __init__(
        self, settings: Iterable[tuple[str, str]], arguments: tuple[str, ...] = (), url: str = ""
    ) -> None:
        """`settings` are the names and values of variables or headers.

        Only the secrets among them are hidden.
        """
        secrets = [
            *(("url", secret) for secret in secret_values.in_text(url)),
            *(("args", secret) for secret in secret_values.in_arguments(arguments)),
            *((name, secret) for name, value in settings for secret in secret_values.in_setting(name, value)),
        ]
        self._names = {spelling: name for name, secret in secrets for spelling in _spellings(secret)}
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern_for, longest_first))) if self._names else None
        self._url = url

    def add_token(self, token: str) -> None:
        if token not in (known := _tokens_by_url.get(self._url, ())):
            _tokens_by_url[self._url] = (*known, token)[-_TOKENS_REMEMBERED:]

    def finds_a_secret(self, text: str) -> bool:
        return self._hide(text) != text

    def _hide(self, text: str) -> str:
        for token in reversed(_tokens_by_url.get(self._url, ())):
            for spelling in _spellings(token):
                text = text.replace(spelling, "[token hidden]")
        if self._pattern:
            text = self._pattern.sub(lambda found: f"[{self._names[found[0]]} hidden]", text)
        return text

    def text(self, text: str, limit_characters: int | None = None) -> str:
        """Hides the secrets, and then cuts the text. Cutting first could leave half of a secret showing."""
        text = self._hide(text)
        if limit_characters is not None and len(text) > limit_characters:
            text = f"{text[:limit_characters]} [cut from {len(text):,} characters]"
        return clean(text)

    def json(self, value: Json) -> Json:
        """Returns a copy with every string masked.

        Keys are left alone, since arguments and answers must use them.
        """
        if isinstance(value, dict):
            return {key: self.json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def _spellings(secret: str) -> set[str]:
    """Returns the secret as it is, as it is written inside JSON, and as it is written inside a URL."""
    in_json = (json.dumps(secret, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
    return {secret, *in_json, quote(secret, safe="", errors="surrogatepass")}


def _pattern_for(secret: str) -> str:
    """A short word or number is hidden only where it stands alone, since an innocent word may hold it."""
    is_short = len(secret) < secret_values.MIN_SECRET_CHARACTERS and (secret.isalpha() or secret.isdecimal())
    return rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])" if is_short else re.escape(secret)
