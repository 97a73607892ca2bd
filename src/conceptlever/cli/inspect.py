"""`conceptlever inspect`."""

import json as json_module

from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions


def inspect(data: Data, *, json: bool = False, options: DataOptions = DEFAULT_DATA_OPTIONS) -> None:
    """Show how the data is understood.

    Args:
        json: Print JSON instead.
    """
    from conceptlever.data.summary import describe, summarise

    loaded = options.load(data)
    print(json_module.dumps(summarise(loaded), indent=1) if json else describe(loaded))
