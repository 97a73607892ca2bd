"""The whole job, on the embedded digits."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.options import Overwrite, Seed

METHODS = {"bottleneck": "cbm", "black-box": "blackbox"}


def demo(*, out: Path = Path("out"), seed: Seed = 0, overwrite: Overwrite = False) -> None:
    """Train models on handwritten digits, and audit them side by side. Downloads nothing.

    Args:
        out: The folder for the report and the models.
    """
    from conceptlever.auditing.report import check_report_writable
    from conceptlever.models.folder import check_writable

    check_report_writable(out, overwrite)
    for name in METHODS:
        check_writable(out / name, overwrite)
    data = cl.load_data("digits")
    models = {name: cl.train(data, method, seed=seed) for name, method in METHODS.items()}
    report = cl.audit(models, data, seed=seed)
    for name, model in models.items():
        model.save(out / name, overwrite=overwrite)
    report.save(out, overwrite=overwrite)
    print(f"{report}\n\nReport: {out / 'report.html'}")
