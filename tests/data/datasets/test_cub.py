from dataclasses import replace

import pytest

from conceptlever.core.errors import LeverError
from conceptlever.data.load import load_data, load_like

ATTRIBUTES = ["has_bill::hooked", "has_wing::black", "has_eye::black", "has_leg::red"]


@pytest.fixture
def cub(tmp_path):
    """Three species with five training and two test images each."""
    root = tmp_path / "CUB_200_2011"
    (root / "attributes").mkdir(parents=True)
    (root / "images").mkdir()
    tables = {name: [] for name in ("images", "image_class_labels", "train_test_split")}
    labels = []
    for image in range(1, 22):
        species, place = divmod(image - 1, 7)
        (root / "images" / f"{image}.jpg").touch()
        row = (f"{image}.jpg", species + 1, int(place < 5))
        for lines, value in zip(tables.values(), row, strict=True):
            lines.append(f"{image} {value}\n")
        # The red leg has a majority only if test rows are counted.
        present = (species == 0 and place > 0, species == 2, True, species == 1 and place > 2)
        stray = " 0" if image in (1, 9) else ""
        labels += [f"{image} {k} {int(p)} 3{stray} 1.5\n" for k, p in enumerate(present, 1)]
    tables["attributes/image_attribute_labels"] = labels
    tables["classes"] = ["1 001.Black_footed_Albatross\n", "2 002.Crow\n", "3 003.Wren\n"]
    tables["../attributes"] = [f"{k} {name}\n" for k, name in enumerate(ATTRIBUTES, 1)]
    for name, lines in tables.items():
        (root / f"{name}.txt").write_text("".join(lines))
    return root


def test_ids_count_from_one(cub):
    data = load_data(cub)
    assert data.concept_names == ATTRIBUTES
    assert data.classes == ("Black footed Albatross", "Crow", "Wren")
    assert data.labels.tolist() == [0] * 7 + [1] * 7 + [2] * 7
    assert data.concepts[[0, 1, 8, 20]].tolist() == [
        [0, 0, 1, 0],
        [1, 0, 1, 0],
        [0, 0, 1, 0],
        [0, 1, 1, 0],
    ]


def test_validation_rows_come_from_the_official_training_rows(cub):
    data = load_data(cub.parent)
    assert data.rows("test").tolist() == [5, 6, 12, 13, 19, 20]
    assert data.labels[data.rows("val")].tolist() == [0, 1, 2]


def test_the_names_may_lie_in_the_attributes_folder(cub):
    (cub.parent / "attributes.txt").rename(cub / "attributes" / "attributes.txt")
    assert load_data(cub).concept_names == ATTRIBUTES
    (cub / "attributes" / "attributes.txt").unlink()
    with pytest.raises(LeverError, match=r"CUB needs .*attributes\.txt"):
        load_data(cub)


def test_class_level_concepts_are_votes_of_training_rows(cub):
    data = load_data(cub, class_level=True)
    assert data.concept_names == ATTRIBUTES[:2]
    assert data.concepts.tolist() == [[1, 0]] * 7 + [[0, 0]] * 7 + [[0, 1]] * 7


def test_the_selection_travels_with_a_model(cub):
    schema = load_data(cub, species=2, class_level=True, image_size=32).schema
    assert schema.options == {"species": 2, "class_level": True}
    again = load_like(cub, schema, species=None, class_level=False).aligned_to(schema)
    assert (len(again), again.concept_names) == (14, ATTRIBUTES[:1])
    assert again.inputs.shape == (3, 32, 32)


def test_a_partial_download_loses_rows_but_no_concepts(cub):
    for image in (2, 3, 4, 5):
        (cub / "images" / f"{image}.jpg").unlink()
    data = load_data(cub, class_level=True)
    assert (len(data), data.inputs.name(1)) == (17, "6.jpg")
    assert data.concept_names == ATTRIBUTES[:2]
    assert "Left out 4 of 21" in " ".join(data.notes)


def test_options_that_do_not_fit_are_refused(cub):
    with pytest.raises(LeverError, match="from 2 to 3, not 4"):
        load_data(cub, species=4)
    with pytest.raises(LeverError, match=r"split_by= does not apply to CUB"):
        load_data(cub, split_by="nest")


def relabel(cub, attribute, labels):
    """Replace the presence and certainty of one attribute, by image id."""
    path = cub / "attributes/image_attribute_labels.txt"
    lines = {tuple(line.split()[:2]): line for line in path.read_text().splitlines()}
    lines |= {(str(i), str(attribute)): f"{i} {attribute} {said} 2.5" for i, said in labels.items()}
    path.write_text("\n".join(lines.values()))


def test_not_visible_is_unknown_and_does_not_vote(cub):
    # Of the training rows, the albatross has one yes and the crow a tie. No wren shows its wing.
    hidden = dict.fromkeys([2, 3, 4, 5, 10, 11, 12, 15, 16, 17, 18, 19], "0 1")
    relabel(cub, 2, hidden | {1: "1 4", 8: "1 2", 9: "0 4"})
    data = load_data(cub)
    assert (data.concepts.isnan().nonzero() + 1).tolist() == [[image, 2] for image in hidden]
    assert "unknown: 12 of 84" in " ".join(data.notes)
    votes = load_data(cub, class_level=True, concepts="has_wing::black").concepts[::7, 0]
    assert votes.nan_to_num(-1).tolist() == [1, 1, -1]


def test_concepts_are_chosen_by_name_or_group(cub):
    data = load_data(cub, concepts="has_leg, HAS_BILL::hooked, has_leg::red")
    assert data.concept_names == ["has_leg::red", "has_bill::hooked"]
    assert data.concepts[[1, 13]].tolist() == [[0, 1], [1, 0]]
    with pytest.raises(LeverError, match="Nearest: 'has_wing::black'"):
        load_data(cub, concepts="has_wing::blak")


def test_a_model_keeps_its_attributes_though_the_vote_keeps_others(cub):
    schema = replace(load_data(cub, concepts="has_eye").schema, options={"class_level": True})
    assert load_like(cub, schema).aligned_to(schema).concepts.tolist() == [[1]] * 21


def test_kohs_list_counts_from_zero(cub):
    (cub.parent / "attributes.txt").write_text("".join(f"{k} a::{k}\n" for k in range(1, 313)))
    data = load_data(cub, concepts="koh")
    assert len(data.concept_names) == 112
    assert data.concept_names[:2] + data.concept_names[-1:] == ["a::2", "a::5", "a::312"]
    assert data.concepts[[0, 20], 0].tolist() == [0, 1]
