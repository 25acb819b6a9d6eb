"""Rows under a heading, in aligned columns."""

from rich.cells import cell_len

from stepwell.cli.display import escaping
from stepwell.cli.display.terminal import Stream


def show(stream: Stream, rows: list[list[str]]) -> None:
    """No cell is cut or folded, so that an id can be copied and a row can be found with grep."""
    cells = [list(map(escaping.exact, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )
        stream.line((line.rstrip(), "" if number else "dim"))
