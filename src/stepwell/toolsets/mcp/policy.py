"""The options that a user gave for a server's tools."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from stepwell.kernel.format.config import Effect


@dataclass(frozen=True)
class Policy:
    trusted: bool
    prefix: str
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    timeout_seconds: float | None
    untrusted: bool = False

    def wants(self, name: str) -> bool:
        included = any(fnmatchcase(name, pattern) for pattern in self.include)
        return included and not any(fnmatchcase(name, pattern) for pattern in self.exclude)

    def effect(self, read_only_hint: bool | None, idempotent_hint: bool | None) -> Effect:
        if self.trusted and read_only_hint:
            return "read"
        return "idempotent" if self.trusted and idempotent_hint else "write"
