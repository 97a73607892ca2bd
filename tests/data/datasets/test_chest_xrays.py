"""Folders made to the documented layouts of CheXpert and MIMIC-CXR-JPG."""

from math import nan

import pandas as pd
import pytest
import torch

from conceptlever.core.errors import LeverError
from conceptlever.data.load import load_data, load_like

COLUMNS = (
    "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Enlarged Cardiomediastinum,Cardiomegaly,"
    "Lung Opacity,Lung Lesion,Edema,Consolidation,Pneumonia,Atelectasis,Pneumothorax,"
    "Pleural Effusion,Pleural Other,Fracture,Support Devices"
)
HEADER = COLUMNS.split(",")
SHOWN = ["Edema", "Fracture", "Pneumonia", "Atelectasis"]
# Each patient's studies: ill, with one label of each kind; then healthy.
STUDIES = [{"Edema": 1.0, "Fracture": 0.0, "Pneumonia": -1.0}, {"No Finding": 1.0}]


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def shown(data, row, expected):
    values = data.concepts[row, [data.concept_names.index(name) for name in SHOWN]]
    torch.testing.assert_close(values, torch.tensor(expected).float(), equal_nan=True)


@pytest.fixture
def chexpert(tmp_path):
    root = tmp_path / "renamed"
    for split, patients in {"train": range(1, 11), "valid": range(11, 13)}.items():
        rows = []
        for patient in patients:
            for study, labels in enumerate(STUDIES, 1):
                touch(
                    root / (file := f"{split}/patient{patient:05}/study{study}/view1_frontal.jpg")
                )
                rows.append({"Path": f"CheXpert-v1.0-small/{file}", "Age": 50, **labels})
        pd.DataFrame(rows, columns=HEADER).to_csv(root / f"{split}.csv", index=False)
    return root


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 0, nan, 0]),
        ({"minus_one": "yes", "blank": "unknown"}, [1, 0, 1, nan]),
        ({"minus_one": "no"}, [1, 0, 0, 0]),
    ],
)
def test_uncertain_and_blank_have_separate_stated_rules(chexpert, options, expected):
    data = load_data(chexpert, **options)
    shown(data, 0, expected)
    assert (data.classes, data.labels[:2].tolist()) == (("no finding", "finding"), [1, 0])
    assert len(data.concept_set) == 13
    rules = {"minus_one": "unknown", "blank": "no"} | options
    stated = "as {minus_one} (minus_one='{minus_one}'). A blank is read as {blank}".format(**rules)
    assert stated in " ".join(data.notes)
    shown(load_like(chexpert, data.schema), 0, expected)


def test_patients_stay_in_one_split(chexpert):
    by_patient = load_data(chexpert).split.reshape(12, 2)
    assert (by_patient[:, 0] == by_patient[:, 1]).all()
    assert sorted(by_patient[:10, 0]) == ["train"] * 8 + ["val"] * 2
    assert set(by_patient[10:, 0]) == {"test"}
    (chexpert / "valid.csv").unlink()
    assert sorted(load_data(chexpert).split[::2]) == ["test"] * 2 + ["train"] * 6 + ["val"] * 2


def test_rows_can_be_chosen_as_the_paper_does(chexpert):
    assert load_data(chexpert, minus_one="drop").labels.tolist() == [0] * 12
    (chexpert / "train/patient00001/study1/view1_frontal.jpg").unlink()
    assert load_data(chexpert, one_per_patient=True).labels.tolist() == [0] + [1] * 11
    assert "Left out 1 of 24 rows, whose images are missing." in load_data(chexpert).notes


def test_a_finding_can_be_the_class(chexpert):
    data = load_data(chexpert, label="pneumonia")
    assert (data.classes, data.labels[:2].tolist()) == (("no Pneumonia", "Pneumonia"), [-1, 0])
    assert not {"Pneumonia", "No Finding"} & set(data.concept_names)
    with pytest.raises(LeverError, match="Nearest: 'Edema'"):
        load_data(chexpert, label="Oedema")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("patient00011", "patient00001", "patient00001 is in two splits"),
        ("-1.0", "2.0", "'Pneumonia' has '2.0' in row 2 of valid.csv"),
        ("patient00011", "someone", "row 2 of valid.csv has no"),
    ],
)
def test_a_faulty_table_is_refused(chexpert, old, new, message):
    (chexpert / "valid.csv").write_text((chexpert / "valid.csv").read_text().replace(old, new))
    with pytest.raises(LeverError, match=message):
        load_data(chexpert)


def as_batches(root):
    """Rearrange the folder as the present download unpacks. Returns the first batch."""
    (first := root / "CheXpert-v1.0 batch 1 (validate & csv)").mkdir()
    for name in ("train.csv", "valid.csv", "valid"):
        (root / name).rename(first / name)
    (root / "train").rename(second := root / "CheXpert-v1.0 batch 2 (train 1)")
    # Windows unpacks an archive into a further folder of the same name.
    (third := root.joinpath(*["CheXpert-v1.0 batch 3 (train 2)"] * 2)).mkdir(parents=True)
    (second / "patient00010").rename(third / "patient00010")
    (root / "train_cheXbert.csv").write_text(COLUMNS)
    return first


def test_the_batches_read_as_the_one_folder_does(chexpert):
    whole = load_data(chexpert)
    first = as_batches(chexpert)
    for data in (load_data(chexpert), load_data(first)):
        assert (data.inputs.names, data.notes) == (whole.inputs.names, whole.notes)
        assert (data.split == whole.split).all()
        assert data.labels.equal(whole.labels)
    first.rename(first.with_name("elsewhere"))
    with pytest.raises(LeverError, match=r"Unpack 'CheXpert-v1\.0 batch 1"):
        load_data(chexpert)


@pytest.mark.parametrize("name", ["test_labels.csv", "groundtruth.csv"])
def test_the_official_test_labels_give_the_test_rows(chexpert, name):
    as_batches(chexpert)
    (folder := chexpert / "chexlocalize/CheXpert").mkdir(parents=True)
    studies = ["test/patient00020/study1", "test/patient00021/study1"]
    views = [f"{studies[0]}/view{view}.jpg" for view in ("1_frontal", "2_lateral")]
    views.append(f"{studies[1]}/view1_frontal.jpg")
    ill, healthy = (dict.fromkeys(HEADER[5:], 0) | {one: 1} for one in ("Edema", "No Finding"))
    if name == "groundtruth.csv":
        table = pd.DataFrame([ill, healthy]).assign(Study=[f"CheXpert-v1.0/{s}" for s in studies])
    else:
        table = pd.DataFrame([ill, ill, healthy]).assign(Path=views)
    table.to_csv(folder / name, index=False)
    without_images = load_data(chexpert)
    assert len(without_images.rows("test")) == 4
    assert f"{name} was not used" in " ".join(without_images.notes)
    for view in views:
        touch(folder / view)
    data = load_data(chexpert)
    assert data.split.tolist() == ["train"] * 20 + ["val"] * 4 + ["test"] * 3
    assert (data.inputs.names[24:], data.labels[24:].tolist()) == (tuple(views), [1, 1, 0])
    shown(data, 25, [1, 0, 0, 0])
    assert load_data(folder).split.tolist() == ["test"] * 3


@pytest.mark.parametrize("suffix", [".csv.gz", ".csv"])
def test_mimic_joins_images_to_their_studies(tmp_path, suffix):
    root = tmp_path / "2.1.0"
    images = pd.DataFrame(
        [
            ("a-1", 50000002, 10000001, "train"),
            ("a-2", 50000001, 10000001, "train"),
            ("a-3", 50000001, 10000001, "train"),
            ("b-1", 50000003, 11000002, "validate"),  # a study without a row of labels
            ("c-1", 50000004, 12000003, "test"),
            ("not-downloaded", 50000004, 12000003, "test"),
        ],
        columns=["dicom_id", "study_id", "subject_id", "split"],
    )
    for image, study, patient, _ in images.to_numpy()[:-1]:
        touch(root / f"files/p{str(patient)[:2]}/p{patient}/s{study}/{image}.jpg")
    studies = [{"study_id": 50000000.0 + n, **STUDIES[k]} for n, k in [(1, 0), (2, 1), (4, 0)]]
    images.to_csv(root / f"mimic-cxr-2.0.0-split{suffix}", index=False)
    labels = pd.DataFrame(studies, columns=["study_id", *sorted(HEADER[5:])])
    labels.to_csv(root / f"mimic-cxr-2.0.0-chexpert{suffix}", index=False)
    data = load_data(tmp_path)
    assert data.labels.tolist() == [0, 1, 1, -1, 1]
    assert data.split.tolist() == ["train"] * 3 + ["val", "test"]
    assert data.inputs.name(4) == "files/p12/p12000003/s50000004/c-1.jpg"
    shown(data, 2, [1, 0, nan, 0])
    shown(data, 3, [nan] * 4)
