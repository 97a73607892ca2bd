"""Small folders made to the layouts of the published data sets, and folders of classes."""

import json
import pickle
from math import nan
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import savemat

from conceptlever.core.errors import LeverError
from conceptlever.data.load import load_data, load_inputs


def make(root, files):
    """Writes a dict of texts, or a list of empty files."""
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def classes_of(data):
    return [data.classes[label] for label in data.labels]


def test_awa_keeps_the_order_of_its_tables(tmp_path):
    root = tmp_path / "Animals_with_Attributes2"
    tables = {
        "classes.txt": "     1\tzebra\n     2\tblue+whale\n     3\tbat\n",
        "predicates.txt": "     1\tstripes\n     2\tocean\n",
        "predicate-matrix-binary.txt": "1 0\n0 1\n0 0\n",
    }
    make(make(root, tables), ["JPEGImages/blue+whale/b.jpg", "JPEGImages/zebra/z.jpg"])
    data = load_data(tmp_path)
    assert (data.classes, data.labels.tolist()) == (("zebra", "blue whale", "bat"), [0, 1])
    assert (data.concept_names, data.concepts.tolist()) == (["stripes", "ocean"], [[1, 0], [0, 1]])
    assert "Classes whose images are missing: 'bat'." in data.notes
    with pytest.raises(LeverError, match="lacks: 'Zebras'"):
        load_data(make(root, ["JPEGImages/Zebras/z.jpg"]))
    make(root, {"predicate-matrix-binary.txt": "1 0\n0 1\n"})
    with pytest.raises(LeverError, match="each of the 3 classes"):
        load_data(root)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_has_a_plane_for_each_colour(tmp_path, protocol):
    pixels = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    for name, labels in {"data_batch_2": [3, 9], "test_batch": [0, 1]}.items():
        (tmp_path / name).write_bytes(pickle.dumps({b"data": pixels, b"labels": labels}, protocol))
    data = load_data(tmp_path)
    assert classes_of(data) == ["cat", "truck", "airplane", "automobile"]
    assert data.split.tolist() == ["train", "train", "test", "test"]
    assert (data.inputs.take(torch.tensor([1])) * 255).round().flatten().tolist() == [*pixels[1]]
    assert load_data(tmp_path, image_size=48).inputs.take(torch.tensor([0])).shape[2:] == (48, 48)
    assert "'data_batch_1', 'data_batch_3'" in data.notes[-1]


def test_cifar_runs_no_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": Touches(), "labels": [0]}))
    with pytest.raises(LeverError, match="would run"):
        load_data(tmp_path)
    assert not (tmp_path / "ran").exists()


def reviews(original, *stars):
    aspects = {"food": "Positive", "service": "unknown", "noise": "", "ambiance": "no majority"}
    common = {f"{name}_aspect_majority": value for name, value in aspects.items()}
    common |= {"original_id": original, "description": f"Review {original}"}
    return json.dumps([{"id": f"{original}_{s}", "review_majority": s, **common} for s in stars])


def test_cebab_tells_no_opinion_from_no_label(tmp_path):
    files = {
        "train_exclusive.json": reviews("01", "5"),
        "train_inclusive.json": reviews("01", "5", "no majority"),
        "dev.json": reviews("02", "1"),
        "test.json": reviews("03", "3"),
    }
    data = load_data(make(tmp_path, files))
    assert (classes_of(data), data.split.tolist()) == (["5", "1", "3"], ["train", "val", "test"])
    assert (data.inputs.take(torch.tensor([2])), data.inputs.name(2)) == (["Review 03"], "03_3")
    known = dict(zip(data.concept_names, data.concepts[0].tolist(), strict=True))
    assert [name for name in known if known[name] == 1] == ["food=Positive", "service=unknown"]
    assert data.concept_set.known(data.concepts)[0].tolist() == [False, True, False, True]
    assert load_data(tmp_path, training_set="inclusive").labels.tolist() == [4, -1, 0, 2]
    with pytest.raises(LeverError, match="Review 01 is in two splits"):
        load_data(make(tmp_path, {"test.json": reviews("01", "3")}))


def test_wbcatt_may_lack_images(tmp_path):
    rows = "".join(f"{n}.jpg,Basophil,{'nil' if n else 'pink'},PBC/{n}.jpg\n" for n in range(4))
    make(tmp_path, {"pbc_attr_v1_train.csv": f"img_name,label,granule_colour,path\n{rows}"})
    data = load_data(make(tmp_path, ["PBC/0.jpg", "PBC/2.jpg", "PBC/.DS_1.jpg"]))
    assert (data.name, data.inputs.names) == ("WBCAtt", ("PBC/0.jpg", "PBC/2.jpg"))
    assert (data.concept_names, data.concepts.tolist()) == (["granule_colour=pink"], [[1], [0]])


FISH, BIRD, OTHER = "n01440764", "n01530575", "n09999999"


@pytest.mark.parametrize("labels", ["folders", "solution", "devkit"])
def test_imagenet_tests_on_its_validation_images(tmp_path, labels):
    make(tmp_path, [f"train/{FISH}/a.JPEG", f"train/{BIRD}/b.JPEG", "test/c.JPEG"])
    truth = {f"ILSVRC2012_val_{k:08}": wnid for k, wnid in enumerate([BIRD, FISH, OTHER], 1)}
    if labels == "folders":
        make(tmp_path, [f"val/{wnid}/{name}.JPEG" for name, wnid in list(truth.items())[:2]])
    else:
        with pytest.raises(LeverError, match="needs their labels"):
            load_data(make(tmp_path, [f"val/{name}.JPEG" for name in truth]))
    if labels == "solution":
        rows = "".join(f"{name},{wnid} 1 2 3 4 \n" for name, wnid in truth.items())
        make(tmp_path, {"LOC_val_solution.csv": f"ImageId,PredictionString\n{rows}"})
    if labels == "devkit":
        kit = tmp_path / "ILSVRC2012_devkit_t12/data"
        make(kit, {"ILSVRC2012_validation_ground_truth.txt": "1\n3\n2\n"})
        synsets = [(1, BIRD), (2, OTHER), (3, FISH)]
        fields = [("ILSVRC2012_ID", object), ("WNID", object)]
        savemat(kit / "meta.mat", {"synsets": np.array(synsets, dtype=fields)})
    data = load_data(tmp_path)
    assert (data.name, data.classes) == ("ImageNet", (FISH, BIRD))
    assert data.split.tolist() == ["train", "train", "test", "test"]
    tested = {Path(data.inputs.name(row)).stem: classes_of(data)[row] for row in (2, 3)}
    assert tested == dict(list(truth.items())[:2])


ANIMALS = "Animal,furry,size\nSea lion,no,big\nowl,no,small\ncat,yes,\n"


def test_a_folder_for_each_class_takes_its_concepts_from_a_table(tmp_path):
    root = make(tmp_path / "zoo", ["cat/1.png", "cat/deep/2.png", "sea_lion/1.png", "stray.png"])
    assert load_data(root).concept_names == []
    elsewhere = load_data(root, class_table=make(tmp_path, {"a.csv": ANIMALS}) / "a.csv")
    inside = load_data(make(root, {"animals.csv": ANIMALS}))
    for data in (elsewhere, inside):
        assert classes_of(data) == ["cat", "cat", "sea_lion"]
        assert data.concept_names == ["furry", "size=small"]
        expected = torch.tensor([[1, nan], [1, nan], [0, 0]])
        torch.testing.assert_close(data.concepts, expected, equal_nan=True)
        assert "Left out 1 images" in data.notes[1]
        assert "'owl'" in data.notes[-1]
    assert elsewhere.options == {}
    assert len(load_inputs(root, inside.schema)) == 3
    with pytest.raises(LeverError, match=r"has no row: 'owls'\. Nearest: 'owl'"):
        load_data(make(root, ["owls/1.png"]))


def test_class_folders_may_lie_in_a_folder_for_each_split(tmp_path):
    data = load_data(make(tmp_path, ["Train/b/1.png", "Train/a/1.png", "test/b/2.png"]))
    assert (classes_of(data), data.split.tolist()) == (["a", "b", "b"], ["train", "train", "test"])


def test_a_table_of_samples_beside_class_folders_is_read_as_a_table(tmp_path):
    make(
        make(tmp_path, ["a/1.png", "b/1.png"]),
        {"t.csv": "path,label,c\nb/1.png,b,1\na/1.png,a,0\n"},
    )
    assert load_data(tmp_path).inputs.names == ("b/1.png", "a/1.png")


def test_files_of_an_unknown_type_in_a_class_folder_are_counted(tmp_path):
    make(tmp_path, ["a/1.png", "a/deep/2.png", "b/1.png"])
    for name in ("b/2.heic", "b/.DS_Store"):
        (tmp_path / name).write_bytes(b"")
    assert "Left out 1 files of no known image type" in load_data(tmp_path).notes[1]
