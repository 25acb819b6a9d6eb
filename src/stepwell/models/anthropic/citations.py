"""Reads citations, and knows what they may point to."""

from typing import NamedTuple

from stepwell.kernel.format.messages import Citation
from stepwell.kernel.format.values import Json


class Document(NamedTuple):
    title: str | None
    url: str | None


class Sources:
    """The documents and search results of a conversation so far.

    A citation names a document by its number, counted over the whole request.
    """

    def __init__(self) -> None:
        self.documents: list[Document] = []
        self._found_urls: set[str] = set()

    def note_result(self, block: dict[str, Json]) -> None:
        match block.get("content"):
            case {"type": "web_fetch_result", "url": str(url), "content": dict(document)}:
                self.documents.append(Document(_text(document.get("title")), url))
            case list(found):
                self._found_urls.update(str(each.get("url")) for each in found if isinstance(each, dict))

    def has_search_result(self, cited: dict[str, Json]) -> bool:
        return cited.get("type") == "web_search_result_location" and str(cited.get("url")) in self._found_urls

    def document(self, cited: dict[str, Json]) -> Document | None:
        """The title must agree too, since the numbers shift when a document leaves the window."""
        index = cited.get("document_index")
        if type(index) is not int or not 0 <= index < len(self.documents):
            return None
        document = self.documents[index]
        return document if document.title == _text(cited.get("document_title")) else None

    def read(self, cited: dict[str, Json], origin: str) -> Citation:
        """The API gives no address for a page that it fetched, so that is looked up."""
        document = self.document(cited)
        source = _text(cited.get("source")) or ""
        url = _text(cited.get("url")) or (source if source.startswith(("https://", "http://")) else None)
        return Citation(
            url=document.url if document else url,
            title=_text(cited.get("title")) or _text(cited.get("document_title")),
            quote=_text(cited.get("cited_text")),
            origin=origin,
            opaque=cited,
        )


def _text(value: Json) -> str | None:
    return value if value and isinstance(value, str) else None
