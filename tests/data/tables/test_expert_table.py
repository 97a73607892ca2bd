import math
from dataclasses import replace

import pandas as pd
import pytest
import torch

import conceptlever as cl
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.tables.expert_table.reading import read_expert

NAN = math.nan
FILES = ("a/1.png", "a/2.png", "b/2.png", "b/3.png")


@pytest.fixture
def read(data, tmp_path):
    named = replace(data, inputs=TextInputs(("",) * len(FILES), FILES))

    def read(text):
        (tmp_path / "expert.csv").write_text(text, encoding="utf-8")
        return read_expert(tmp_path / "expert.csv", named)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "input,round,colour\nb/3.png,no,?\nc/1.png,yes,pink\na/1.png,yes,blue\n",
        "file;label;Round;Colour\n1.png;plum;1;BLUE\n3.png;apple;0;don't know\n9.png;plum;1;red\n",
        "image_id,round,colour\n3,no,\n9,no,\n1,yes,blue\n",
        "name,path,round,colour\n1.png,C:\\x\\a\\1.png,y,blue\n3.png,C:\\x\\b\\3.png,n,\n7.png,7.png,n,\n",
        "rater,image,round,colour\nAnn,1.png,yes,blue\nBob,3.png,no,\nBob,9.png,no,\n",
        "person,case,concept,answer\nA,1.png,round,yes\nB,3.png,Round,no\nA,1.png,colour,blue\n"
        "A,9.png,large,no\n",
    ],
)
def test_each_form_gives_the_same_answers(read, text):
    table = read(text)
    expected = torch.tensor([[1, NAN, NAN, 0, 0, 1], [0, *[NAN] * 5]])
    torch.testing.assert_close(table.answers, expected, equal_nan=True)
    assert table.rows.tolist() == [0, 3]
    assert "not in the data: 1 of its 3 cases" in table.notes[0]
    assert "no answer on 'striped', 'large'" in table.notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,round\n2.png,yes\n", "could be any of 'a/2.png', 'b/2.png'"),
        ("file,round\n8.png,yes\n", "names no row of the data; 'file' has '8.png'"),
        ("round\nyes\n", "needs a column 'input'"),
        ("file,rund\n1.png,yes\n", "names none of the concepts"),
        ("file,colour\n3.png,red\n1.png,pink\n", "'pink' in row 3 of expert.csv"),
        ("file,concept,answer\n3.png,round,no\n1.png,colour,pink\n", "'pink' in row 3"),
        ("file,round\n1.png,yes\na/1.png,no\n", "again in row 3.*'person'"),
        ("file,round\n1.png,\n", "no answer for any row"),
    ],
)
def test_bad_tables_name_their_cause(read, text, message):
    with pytest.raises(cl.LeverError, match=message):
        read(text)


def test_each_case_gets_all_answers_from_one_person_whatever_the_order(data):
    lines = [
        (person, f"row {row}", concept, answer)
        for row in range(100)
        for person, answer in (("Ann", "yes"), ("Bob", "yes"), ("Cy", "no"))
        for concept in ("round", "large")
    ]
    frame = pd.DataFrame(lines, columns=["annotator", "input", "concept", "value"])
    answers = read_expert(frame, data).answers[:, [0, 2]]
    assert answers[:, 0].equal(answers[:, 1])
    assert 0.5 < answers.mean() < 0.8
    assert read_expert(frame[::-1], data).answers[:, [0, 2]].equal(answers)


def test_a_table_like_the_datas_own_is_read_with_its_options():
    frame = pd.DataFrame(
        {
            "x": [i / 7 for i in range(24)],
            "label": ["a", "b"] * 12,
            "width": [0.2, 0.9, 0.4] * 8,
            "marks": ["dot&line", "dot", "line", "n.k."] * 6,
            "mass": ["1", "", "-1", "0"] * 6,
        }
    )
    options = {"bins": {"width": [0.5]}, "multi_value": "&", "unknown": ["n.k."]}
    data = cl.load_data(frame, inputs=["x"], minus_one="yes", blank="no", **options)
    table = read_expert(frame.set_axis([f"row {row}" for row in range(24)]), data)
    assert len(data.concept_set) == 4
    torch.testing.assert_close(table.answers, data.concepts, equal_nan=True)
