"""The Matplotlib figure that every picture is drawn on."""

import io
from pathlib import Path
from typing import Any

from matplotlib import figure, rc_context

from tfq_vqdqn.common.files import replacing


class Figure(figure.Figure):
    """Shows itself in a notebook without pyplot, and embeds TrueType fonts, since journals refuse Type 3."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **options)

    def write(self, *paths: Path) -> None:
        """Each file appears whole or not at all."""
        for path in paths:
            with replacing(path) as draft:
                self.savefig(draft)
            self.set_layout_engine("none")  # further files reuse the layout, which is half of the work

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()
