"""Write a table of 350 WBCAtt images, few enough for a large network on a CPU.

python examples/wbcatt_sample.py WBCATT_FOLDER OUT.csv
"""

import sys
from pathlib import Path

import pandas as pd

ROWS_OF_EACH_CLASS = {"train": 30, "val": 10, "test": 30}


def main(folder: str, out: str) -> None:
    root, parts = Path(folder).resolve(), []
    for split, count in ROWS_OF_EACH_CLASS.items():
        table = pd.read_csv(root / f"pbc_attr_v1_{split}.csv").drop(columns="img_name")
        parts.append(table.groupby("label").sample(count, random_state=0).assign(split=split))
    sample = pd.concat(parts)
    sample.assign(path=[root / path for path in sample["path"]]).to_csv(out, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
