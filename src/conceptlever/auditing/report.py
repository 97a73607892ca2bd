"""The report: one dict of plain values, written as JSON and drawn as HTML."""

import html
import math
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from conceptlever.auditing.render.html import render
from conceptlever.auditing.render.opening.verdict import report_verdict, verdict
from conceptlever.auditing.render.summary import summary
from conceptlever.auditing.report_files import write_report_files
from conceptlever.runtime import invocation
from conceptlever.runtime.processes import on_rank_zero

FORMAT = "conceptlever report"
VERSION = 1


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `audit`. Print it for a summary, or show it in a notebook for the full page.

    Attributes:
        content: Exactly what report.json holds, as dicts and lists.
    """

    content: dict[str, Any]

    @classmethod
    def of(cls, content: dict[str, Any]) -> "Report":
        content = plain(content)
        for entry in content["models"]:
            entry["verdict"] = verdict(entry)
        content["verdict"] = report_verdict(content)
        return cls(
            {"format": FORMAT, "version": VERSION, "command": invocation.command.get(), **content}
        )

    @property
    def models(self) -> list[dict[str, Any]]:
        """A dict for each model, with its "name", its "findings", and each figure by its key."""
        return self.content["models"]

    @property
    def passed(self) -> bool:
        """Whether every model met every requirement."""
        return self.content["passed"]

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write report.html and report.json into `folder`."""
        on_rank_zero(lambda: write_report_files(self.content, Path(folder), overwrite))

    def to_frame(self) -> pd.DataFrame:
        """A row for each figure of each model: its value, 95% interval, n, unit and bound."""
        return pd.DataFrame(
            {"model": model["name"], "figure": key, **figure}
            for model in self.models
            for key, figure in model["figures"].items()
            if figure["value"] is not None
        )

    def _repr_html_(self) -> str:
        # In an iframe, so that the report's styles and the notebook's leave each other alone.
        # Its script, which sorts the tables, may run but cannot reach the notebook.
        page = html.escape(render(self.content))
        style = "width:100%;height:46rem;border:0"
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="{style}"></iframe>'

    def __repr__(self) -> str:
        return summary(self.content)


def plain(value: Any) -> Any:
    """Convert to strict JSON: tensors to lists, dataclasses to dicts, inf and NaN to None."""
    value = vars(value) if is_dataclass(value) else value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
