"""The report: one dict of plain values, written as JSON and drawn as HTML."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from conceptlever.auditing import charts
from conceptlever.auditing.contents import GLOSSARY
from conceptlever.auditing.glossary import shown
from conceptlever.files import refuse_existing, write_text

FORMAT = "conceptlever report"
VERSION = 1
FILES = ("report.json", "report.html")


@dataclass(frozen=True, repr=False)
class Report:
    """An audit's results. `content` is what report.json holds."""

    content: dict[str, Any]

    @classmethod
    def of(cls, content: dict[str, Any]) -> "Report":
        return cls({"format": FORMAT, "version": VERSION, **plain(content)})

    @property
    def models(self) -> list[dict[str, Any]]:
        """One entry for each model, with its `name`, its figures and its `findings`."""
        return self.content["models"]

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write report.html and report.json into `folder`."""
        check_report_writable(Path(folder), overwrite)
        texts = (json.dumps(self.content, indent=1, allow_nan=False), self._html())
        for name, text in zip(FILES, texts, strict=True):
            write_text(Path(folder) / name, text)

    def _html(self) -> str:
        pages = Environment(
            loader=PackageLoader("conceptlever.auditing"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        pages.filters["shown"] = shown
        return pages.get_template("report.html").render(
            **self.content, glossary=GLOSSARY, charts=charts
        )

    def __repr__(self) -> str:
        lines = []
        for model in self.models:
            lines.append(model["name"])
            for key, figure in model["figures"].items():
                if figure["value"] is not None:
                    lines.append(
                        f"  {GLOSSARY[key].label:<34}{shown(figure['value'], figure['unit']):>8}"
                    )
            lines += [f"  {f['severity']}: {f['text']}" for f in model["findings"]]
        return "\n".join(lines)


def check_report_writable(folder: Path, overwrite: bool) -> None:
    for name in FILES:
        refuse_existing(folder / name, overwrite)


def plain(value: Any) -> Any:
    """Tensors and arrays as lists, and infinity and NaN as None, which strict JSON allows."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
