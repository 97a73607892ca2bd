"""`conceptlever inspect`."""

from json import dumps

from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions


def inspect(data: Data, *, json: bool = False, options: DataOptions = DEFAULT_DATA_OPTIONS) -> None:
    """Show how the data is read: its inputs, classes, concepts and splits.

    Args:
        json: Print JSON instead of text.
    """
    from conceptlever.data.summary import describe, summarise

    loaded = options.load(data)
    print(dumps(summarise(loaded), indent=1) if json else describe(loaded))
