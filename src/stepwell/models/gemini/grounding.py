"""Turns what Google's own tools did into `ProviderBlock`s, and their sources into citations.

Gemini 3 reports a call and its result as parts, which must go back to it. Earlier models and Vertex report a
search only in the reply's metadata. The sources are in the metadata either way.
"""

from msgspec.structs import replace

from stepwell.kernel.format.messages import Citation, Part, ProviderBlock, Reasoning, Text
from stepwell.kernel.format.values import Json, as_text, is_too_deep
from stepwell.models.gemini.chunks import Candidate, Source, Support
from stepwell.models.wire.transport import UnusableReply

MAX_BLOCK_DEPTH = 64
_TOOLS = {"GOOGLE_SEARCH_WEB": "web_search", "GOOGLE_SEARCH_IMAGE": "web_search", "URL_CONTEXT": "web_fetch"}


def block_of(part: dict[str, Json], origin: str) -> ProviderBlock | None:
    """Returns None for a part that is not about one of Google's tools."""
    if is_too_deep(part, MAX_BLOCK_DEPTH):
        raise UnusableReply(f"a part nested more than {MAX_BLOCK_DEPTH} deep")
    match part:
        case {"executableCode": dict(code)}:
            tool, text = "code_execution", f"Ran this code:\n{code.get('code', '')}"
        case {"codeExecutionResult": dict(result)}:
            outcome = "Output" if result.get("outcome") == "OUTCOME_OK" else "It failed"
            tool, text = "code_execution", f"{outcome}:\n{result.get('output') or ''}"
        case {"toolCall": dict(call)}:
            tool, text = _tool(call), f"Called with {as_text(call.get('args') or {})}"
        case {"toolResponse": dict(response)}:
            tool, text = _tool(response), "It answered."
        case _:
            return None
    return ProviderBlock(tool, text.strip(), origin, {"part": part})


def _tool(fields: dict[str, Json]) -> str:
    kind = str(fields.get("toolType") or "unknown")
    return _TOOLS.get(kind, kind.lower())


def _with_lone_code_as_text(parts: list[Part]) -> list[Part]:
    """Code with no output was cut off, or is how Gemini 2.5 searches files. It does not go back as code."""
    blocks = {
        n: x for n, x in enumerate(parts) if isinstance(x, ProviderBlock) and x.tool == "code_execution"
    }
    if any("codeExecutionResult" in x.opaque["part"] for x in blocks.values() if x.opaque):
        return parts
    return [replace(blocks[n], opaque=None) if n in blocks else part for n, part in enumerate(parts)]


def _citation(source: Source) -> Citation:
    return Citation(url=source.uri or None, title=source.title or None, quote=source.text or None)


class Grounding:
    """Collects a reply's metadata. Each chunk of a stream holds only the sources that are new."""

    def __init__(self) -> None:
        self._queries: list[str] = []
        self._statuses_by_url: dict[str, str] = {}
        self._sources: list[tuple[str, Citation]] = []
        """Each is given with the tool that finds its kind. A support refers to it by its position."""
        self._supports: list[Support] = []
        self._recited: list[Citation] = []
        self._suggestions = ""

    def add(self, candidate: Candidate) -> None:
        if metadata := candidate.grounding_metadata:
            self._queries += filter(None, metadata.web_search_queries or ())
            self._supports += metadata.grounding_supports or ()
            self._suggestions = (metadata.search_entry_point or {}).get(
                "renderedContent"
            ) or self._suggestions
            for chunk in metadata.grounding_chunks or ():
                tool = "file_search" if chunk.retrieved_context else "web_search"
                source = chunk.retrieved_context or chunk.web or chunk.maps or Source()
                self._sources.append((tool, _citation(source)))
        if fetched := candidate.url_context_metadata:
            for each in fetched.url_metadata or ():
                status = (each.url_retrieval_status or "unknown").removeprefix("URL_RETRIEVAL_STATUS_")
                self._statuses_by_url[each.retrieved_url or ""] = status.lower()
        if recited := candidate.citation_metadata:
            self._recited += map(_citation, recited.citation_sources or recited.citations or ())

    def applied_to(self, parts: list[Part], origin: str) -> list[Part]:
        parts = self._with_citations(_with_lone_code_as_text(parts))
        unreported: list[Part] = []
        for tool, findings in self._findings(parts).items():
            blocks = [(n, x) for n, x in enumerate(parts) if isinstance(x, ProviderBlock) and x.tool == tool]
            if blocks:
                position, block = blocks[-1]
                parts[position] = replace(block, text=findings)
            else:
                # It has no `part`, so it is not sent back to Gemini, which never saw it as one.
                suggestions = self._suggestions if tool == "web_search" else ""
                unreported.append(ProviderBlock(tool, findings, origin, {"search_suggestions": suggestions}))
        # These come before the answer, as they happened, and before the signature that belongs to it.
        start = next(
            (n for n, x in enumerate(parts) if not (isinstance(x, Reasoning) and x.text)), len(parts)
        )
        return [*parts[:start], *unreported, *parts[start:]]

    def _findings(self, parts: list[Part]) -> dict[str, str]:
        """Describes what each tool did."""
        lines: dict[str, list[str]] = {}
        if self._queries:
            lines["web_search"] = [f"Searched for: {'; '.join(dict.fromkeys(self._queries))}"]
        if self._statuses_by_url:
            lines["web_fetch"] = [f"Fetched {url}: {status}" for url, status in self._statuses_by_url.items()]
        used = {*lines, *(part.tool for part in parts if isinstance(part, ProviderBlock))}
        only_fetched = "web_fetch" in used and "web_search" not in used
        for tool, source in dict.fromkeys(self._sources):
            if facts := " | ".join(filter(None, (source.title, source.url, source.quote))):
                finder = "web_fetch" if only_fetched and tool == "web_search" else tool
                lines.setdefault(finder, []).append(f"Found: {facts}")
        return {tool: "\n".join(each) for tool, each in lines.items()}

    def _with_citations(self, parts: list[Part]) -> list[Part]:
        """Gives each source to the text that it supports. One that supports none is only in its block."""
        texts = {n: part.text for n, part in enumerate(parts) if isinstance(part, Text)}
        if not texts:
            return list(parts)
        last = max(texts)
        cited: dict[int, list[Citation]] = {n: [] for n in texts}
        for support in self._supports:
            words = support.segment.text if support.segment else None
            position = next((n for n, text in texts.items() if words and words in text), last)
            indices = support.grounding_chunk_indices or ()
            cited[position] += [
                self._sources[index][1] for index in indices if 0 <= index < len(self._sources)
            ]
        cited[last] += self._recited
        return [
            Text(texts[n], citations=tuple(x for x in dict.fromkeys(cited[n]) if x != Citation()))
            if n in texts
            else part
            for n, part in enumerate(parts)
        ]
