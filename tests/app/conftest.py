import csv
import io
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from unittest import mock
from urllib.parse import quote

import pytest
from fastapi.testclient import TestClient
from toys import CLASSES, NAMES, toy_tensors, write_image_table

import conceptlever as cl
from conceptlever.app.access import AccessRules
from conceptlever.app.server import make_app
from conceptlever.app.workspace import Workspace
from conceptlever.data.inputs.image_steps import CentreCrop, Resize
from conceptlever.data.inputs.preprocessing import Preprocessing

ODD_CONCEPTS = ['<img src=x> "a", $b$', "=1+1", "__proto__", *(f"it's=<{v}>" for v in "biu")]
ODD_CLASSES = ["<b>bold</b>", "$x^2$", 'it\'s "so" & so']


class Client(TestClient):
    """Calls the app in this process, with no socket."""

    def ask(self, path, **query):
        return self.get(f"/api/{path}", params=query).raise_for_status().json()

    def cases(self, **query):
        """The list, once the work on it is done."""
        while (found := self.ask("cases", **{"limit": 500} | query))["progress"]:
            time.sleep(0.01)
        return found["cases"]

    def id(self, row=0):
        return self.ask("cases", offset=row, limit=1)["cases"][0]["id"]

    def write(self, method, path, body=None, author="", step=None):
        headers = {"Author": quote(author)} | ({"Step": step} if step else {})
        return self.request(method, f"/api/{path}", json=body, headers=headers)

    def edit(self, case, answers=None, clear=(), author="", step=None, **more):
        body = {"answers": answers or {}, "clear": list(clear), **more}
        reply = self.write("PATCH", f"cases/{case}/answers", body, author, step)
        return reply.raise_for_status().json()

    def undo(self, case, author=""):
        return self.write("POST", f"cases/{case}/undo", author=author).json()

    def table(self, name):
        """The rows of an exported CSV file."""
        text = self.get(f"/api/{name}").raise_for_status().content.decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.fixture
def connect():
    return lambda app: Client(app, "http://localhost")


@pytest.fixture
def serve(tmp_path, connect):
    """Starts an app for one model, or a dict of them. All share one store."""
    with ExitStack() as stack:

        def start(models, data, plan=None, cases=None, **rules):
            models = models if isinstance(models, dict) else {"model": models}
            workspace = stack.enter_context(
                closing(Workspace(models, data, tmp_path / "store.sqlite", plan, cases))
            )
            return stack.enter_context(connect(make_app(workspace, AccessRules(**rules))))

        yield start


@pytest.fixture(scope="session")
def few():
    """The toy problem's names on 60 rows."""
    tensors = toy_tensors(rows=60, noise=0.6, seed=2)
    return cl.ConceptData.from_tensors(*tensors, concept_names=NAMES, class_names=CLASSES)


@pytest.fixture
def client(serve, made, few):
    return serve(made("cbm"), few)


@pytest.fixture(scope="session")
def train_briefly():
    """Trains a bottleneck whose head learns from the true concepts, in fewer steps than usual."""

    def train(data, **options):
        with mock.patch("conceptlever.methods.recipes.standard.HEAD_STEPS", 250):
            return cl.train(data, "cbm-independent", **options)

    return train


@pytest.fixture(scope="session")
def odd(train_briefly):
    """A model and data whose names hold markup, quotes, dollar signs and a formula."""
    tensors = toy_tensors(rows=200)
    data = cl.ConceptData.from_tensors(
        *tensors, concept_names=ODD_CONCEPTS, class_names=ODD_CLASSES
    )
    return train_briefly(data, epochs=20), data


@pytest.fixture(scope="session")
def squares(train_briefly, tmp_path_factory):
    """A model folder and a table of images, one of which has an awkward name."""
    folder = tmp_path_factory.mktemp("squares")
    table = write_image_table(folder)
    (folder / "0.png").rename(folder / "=é, 'a' <i>.png")
    text = table.read_text().replace("\n0.png", "\n\"=é, 'a' <i>.png\"")
    table.write_text(text, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONCEPTLEVER_CACHE", str(folder / ".cache"))
        train_briefly(cl.load_data(table, image_size=8), epochs=30).save(folder / "model")
    return folder / "model", table


@pytest.fixture(scope="session")
def cropping(squares):
    """The model of the squares behind a resize to 11 pixels and a crop to 8, and its data."""
    model = cl.load(squares[0])
    steps = Preprocessing((8, 8), own_steps=(Resize((11, 11)), CentreCrop((8, 8))))
    model.schema = replace(model.schema, preprocessing=steps.to_json())
    return model, cl.load_data(squares[1])
