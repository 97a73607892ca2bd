"""Rewrites columns as the options `unknown`, `multi_value` and `bins` ask."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.core.schema import Schema
from conceptlever.data.tables.columns import BLANKS, MOST_VALUES, UNKNOWN, Column, folded
from conceptlever.data.tables.table_set import TableSet

RECODING_OPTIONS = ("unknown", "multi_value", "bins")
USUAL_SEPARATORS = "|&;,+/"
# A list as JSON or Python writes it. Label Studio puts it under the key "choices".
WRITTEN_LIST = re.compile(r'(?:\{"\w+": *)?\[ *((?:["\'].*["\'])?) *\]\}?')
QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"|\'[^\']*\'')
LIKELY_UNKNOWN = re.compile(
    r"not (available|applicable|known|assessed|recorded|reported|specified|evaluated|labell?ed)"
    r"|unknown|missing|unspecified|unlabell?ed|no data"
)


def checked_bins(bins: Any) -> dict[str, list[float]]:
    """The edges by column, from a mapping or from strings such as "diameter=6,12"."""
    form = f"{argument('bins')} takes a column and rising edges, as in 'diameter=6,12'"
    if not hasattr(bins, "items"):
        parts = [str(item).rpartition("=") for item in as_list(bins)]
        bins = {name.strip(): edges.split(",") for name, _, edges in parts}
    checked = {}
    for name, given in bins.items():
        try:
            edges = [float(edge) for edge in as_list(given)]
        except (TypeError, ValueError):
            edges = []
        # `pd.cut` wants the outer ends too, which here go without saying.
        edges = [edge for edge in edges if not np.isinf(edge)]
        if name == "" or not edges or not (np.diff([-np.inf, *edges]) > 0).all():
            raise LeverError(f"{form}, but got {listed(as_list(given))} for {str(name)!r}.")
        checked[str(name)] = edges
    return checked


def without_words(table: TableSet, options: dict[str, Any]) -> TableSet:
    """Blank the words of `unknown`. Its numbers are left: 99 may be an id or an age as well."""
    words = [word for word in options.get("unknown", []) if np.isnan(_numbers([word]))[0]]
    return replace(table, columns={k: with_unknown(c, words) for k, c in table.columns.items()})


def with_unknown(column: Column, words: Sequence[str]) -> Column:
    """The column with these words blank. 99 matches 99.0 too."""
    if not words or column.ranges or not (found := _among(column, words)).any():
        return column
    return column.with_words(np.where(found, UNKNOWN, column.words).tolist())


def unused_words(table: TableSet, options: dict[str, Any]) -> list[str]:
    """A note on the words of `unknown` that are in no cell, and so may be mistyped."""
    words, columns = options.get("unknown", []), table.columns.values()
    unused = [word for word in words if not any(_among(c, [word]).any() for c in columns)]
    return [f"No cell says {listed(unused)}, which {argument('unknown')} names."] if unused else []


def binned(table: TableSet, options: dict[str, Any], schema: Schema | None) -> TableSet:
    """Replace each measurement in `bins` by the name of its range. A range has its lower edge."""
    columns = dict(table.columns)
    for name, edges in options.get("bins", {}).items():
        if name not in table and schema is not None and name in schema.options.get("bins", {}):
            continue
        if folded(name) in map(folded, options.get("inputs", [])):
            raise LeverError(
                f"Column {name!r} is named in both {argument('bins')} and {argument('inputs')}."
            )
        column = with_unknown(table[name], options.get("unknown", []))
        column.require_numbers()
        ends = [f"{edge:.15g}" for edge in edges]
        between = (f"{low} to under {high}" for low, high in pairwise(ends))
        ranges = (f"under {ends[0]}", *between, f"{ends[-1]} or more")
        column = column.with_words([ranges[i] for i in np.digitize(column.numbers, edges)])
        column.ranges = ranges
        columns[folded(name)] = column
    return replace(table, columns=columns)


def with_lists_split(
    table: TableSet, options: dict[str, Any], schema: Schema | None
) -> tuple[TableSet, list[str]]:
    """Replace each column that lists values by a yes/no column `column::value` for each."""
    if "multi_value" not in options:
        return table, []
    marks = [mark for given in options["multi_value"] for mark in _separators(given)]
    given = {o: as_list(options.get(o, [])) for o in ("label", "inputs", "ignore", "split_by")}
    whole = {folded(name) for names in given.values() for name in names}
    # A model settles which columns are lists, and their values, as a few rows may not show them.
    known = [*schema.concepts.by_name] if schema else []
    known += [name for name in given["label"] if schema and name.count("::") == 1]
    whole |= {folded(concept.name) for concept in schema.concepts} if schema else {"text"}
    columns, notes = {}, []
    for key, column in table.columns.items():
        theirs = [name for name in known if folded(name).startswith(f"{key}::")]
        wanted = theirs or any(folded(name).startswith(f"{key}::") for name in given["label"])
        asked = key in map(folded, options.get("concepts", []))
        if key in whole or not (wanted or (schema is None and _holds_lists(column, marks, asked))):
            columns[key] = column
            continue
        parts = _yes_no_columns(column, marks, options, theirs)
        if twice := [part.name for part in parts if part.name in table]:
            raise LeverError(f"Column {column.name!r} would make a second column {twice[0]!r}.")
        columns |= {folded(part.name): part for part in parts}
        notes.append(f"Column {column.name!r} lists values, and became a yes/no column for each.")
    notes = notes or [f"No concept column has lists for {argument('multi_value')} to split."]
    return replace(table, columns=columns), notes


def advice_on_values(column: Column, is_class: bool = False) -> list[str]:
    """Notes on a column of categories whose cells look like lists, or like words for unknown."""
    if column.is_numeric or column.ranges:
        return []
    notes = []
    then = f" Then name one in {argument('label')}, as '{column.name}::value'." if is_class else ""
    for mark in USUAL_SEPARATORS:
        lists = [_parts(word, [mark]) for word in column.words]
        parts = [folded(part) for parts in {tuple(map(folded, p)) for p in lists} for part in parts]
        # "black & white" is one value, unless its parts also occur in other cells.
        several = np.array([len(parts) > 1 for parts in lists], dtype=bool)
        if several.any() and len(set(parts)) < len(parts):
            notes.append(
                f"Column {column.name!r} seems to list values, as does {column.cell(several)}, but "
                "each list counts as one value. For a yes/no column for each of its parts, use "
                f"{argument('multi_value')} with {mark!r}.{then}"
            )
            break
    if words := [word for word in column.words if LIKELY_UNKNOWN.fullmatch(folded(word))]:
        notes.append(
            f"In column {column.name!r}, {listed(words)} counts as a value to predict. If it means "
            f"not labelled, pass it to {argument('unknown')}."
        )
    return notes


def _holds_lists(column: Column, marks: Sequence[str], asked: bool) -> bool:
    """Whether some cells are lists. Sentences, paths and numbers hold separators too."""
    if column.is_numeric or column.holds_images or column.ranges:
        return False
    if not any(WRITTEN_LIST.fullmatch(w) or any(m in w for m in marks) for w in column.words):
        return False
    lists = [_parts(word, marks) for word in column.words]
    distinct = {folded(part) for parts in lists for part in parts}
    uses = np.append(list(map(len, lists)), 0)[column.codes].sum()
    few = len(distinct) <= MOST_VALUES and len(distinct) < uses
    return asked or (few and not (column.holds_prose and len(distinct) >= len(column.words)))


def _yes_no_columns(
    column: Column, marks: Sequence[str], options: dict[str, Any], theirs: Sequence[str]
) -> list[Column]:
    column = with_unknown(column, options.get("unknown", []))
    unknown = {*BLANKS, *map(folded, options.get("unknown", []))}
    lists = [_parts(word, marks) for word in column.words]
    names = [f"{column.name}::{p}" for parts in lists for p in parts if folded(p) not in unknown]
    # Of several spellings, the model's is taken, or else the first in sorted order.
    spelt = {folded(name): name for name in (*sorted(names, reverse=True), *theirs)}
    held = [{folded(f"{column.name}::{part}") for part in parts} for parts in lists]
    # A list that is partly unknown does not rule out the other values.
    absent = [UNKNOWN if unknown & set(map(folded, parts)) else "no" for parts in lists]
    columns = []
    for key, name in spelt.items():
        words = ["yes" if key in keys else no for keys, no in zip(held, absent, strict=True)]
        columns.append(Column(name, column.with_words(words).cells, column.place))
    return columns


def _parts(word: str, marks: Sequence[str]) -> list[str]:
    if written := WRITTEN_LIST.fullmatch(word):
        parts = [_unquoted(part) for part in QUOTED.findall(written[1])]
    else:
        parts = re.split("|".join(map(re.escape, marks)), word)
    return [" ".join(part.split()) for part in parts if part.strip()]


def _unquoted(part: str) -> str:
    try:
        return json.loads(part)
    except ValueError:
        return part[1:-1]


def _separators(given: str) -> list[str]:
    """The string "&|" is two separators. A word or a spaced sign, " and " or " - ", is one."""
    is_one = any(map(str.isalnum, given)) or given.startswith(" ")
    return [given] if is_one else list(given.strip() or given)


def _among(column: Column, words: Sequence[str]) -> np.ndarray:
    keys = set(map(folded, words))
    found = np.array([folded(word) in keys for word in column.words], dtype=bool)
    numbers = _numbers(words)
    return found if np.isnan(numbers).all() else found | np.isin(column.numbers, numbers)


def _numbers(words: Sequence[str]) -> np.ndarray:
    return np.asarray(pd.to_numeric(list(words), errors="coerce"), dtype=float)
