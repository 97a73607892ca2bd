"""The JSON API. Docstrings here become its OpenAPI description."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response

from conceptlever.app import attacks, predictions, schemas
from conceptlever.app.cases.cases import Case, NoSuchCaseError
from conceptlever.app.cases.listing import list_cases
from conceptlever.app.cases.pictures import picture_of
from conceptlever.app.workspace import Workspace

T = TypeVar("T")

PICTURE_SIDE = 512
THUMBNAIL_SIDE = 96


async def _workspace(request: Request) -> Workspace:
    return request.app.state.workspace


TheWorkspace = Annotated[Workspace, Depends(_workspace)]


def _case(case_id: str, workspace: TheWorkspace) -> Case:
    return workspace.cases.find(case_id)


TheCase = Annotated[Case, Depends(_case)]
Model = Annotated[str | None, Query(description="A model's name; by default the first.")]
Author = Annotated[
    str, Header(max_length=100, description="Any name. Undo takes back only this author's steps.")
]
router = APIRouter(prefix="/api", responses={"4XX": {"model": schemas.Problem}})


def _file(media_type: str) -> dict[str, Any]:
    """The options of a route that returns a file."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


@router.get("/about")
def about(workspace: TheWorkspace) -> schemas.About:
    """The data, classes, concepts and models."""
    return workspace.about()


@router.get("/cases")
def cases(
    workspace: TheWorkspace,
    show: schemas.Show = "all",
    search: Annotated[str, Query(max_length=200)] = "",
    model: Model = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=500)] = 30,
) -> schemas.CaseList:
    """A page of cases. `show=flippable` starts a background search for answers that flip them."""
    page = slice(offset, offset + limit)
    return list_cases(
        workspace.cases, workspace.corrections, workspace.reader(model), show, search, page
    )


@router.post("/cases")
def add_case(upload: schemas.Upload, workspace: TheWorkspace) -> schemas.CaseInfo:
    """Upload an input. It is kept with the corrections."""
    return workspace.cases.add(upload).info


@router.get("/cases/{case_id}")
def case(case: TheCase, workspace: TheWorkspace) -> schemas.CaseDetail:
    """A case, with its text or numbers."""
    numbers = (
        case.input_for(workspace.schema).flatten().tolist()
        if workspace.cases.kind == "numbers"
        else None
    )
    return schemas.CaseDetail(**case.info.model_dump(), numbers=numbers)


@router.get("/cases/{case_id}/image", **_file("image/png"))
def image(case: TheCase, workspace: TheWorkspace, small: bool = False) -> Response:
    """The part of the image that the first model sees."""
    if workspace.cases.kind != "image":
        raise NoSuchCaseError("This case is not an image.")
    side = THUMBNAIL_SIDE if small else PICTURE_SIDE
    return Response(picture_of(case, side), media_type="image/png")


@router.get("/cases/{case_id}/answers")
async def answers(
    case: TheCase, workspace: TheWorkspace, author: Author = ""
) -> schemas.CaseAnswers:
    """The saved answers, and what each model says before and after them."""
    return await workspace.answers(case, author)


@router.patch("/cases/{case_id}/answers")
async def edit(
    change: schemas.Change, case: TheCase, workspace: TheWorkspace, author: Author = ""
) -> schemas.CaseAnswers:
    """Set or clear concepts, as one step. It is on disk before the reply is sent."""
    save = partial(workspace.corrections.apply, case, author, change)
    return await workspace.answers(case, author, save)


@router.post("/cases/{case_id}/undo")
async def undo(case: TheCase, workspace: TheWorkspace, author: Author = "") -> schemas.CaseAnswers:
    """Take back the author's last step on this case, if there is one."""
    return await workspace.answers(case, author, lambda: workspace.store.undo(case.key, author))


@router.get("/cases/{case_id}/suggestions")
async def suggestions(
    case: TheCase, workspace: TheWorkspace, request: Request, model: Model = None
) -> list[schemas.Suggestion]:
    """The unanswered concepts that are most worth checking."""
    return await _until_disconnected(
        request, workspace.advise(case, model, predictions.suggestions)
    )


@router.get("/cases/{case_id}/what-if")
async def what_if(
    target: str, case: TheCase, workspace: TheWorkspace, request: Request, model: Model = None
) -> schemas.WhatIf:
    """What would make it the class `target`, on top of the saved answers. Nothing is saved."""
    ask = partial(predictions.what_if, target=target)
    return await _until_disconnected(request, workspace.advise(case, model, ask))


@router.post("/cases/{case_id}/attack")
async def attack(
    case: TheCase, workspace: TheWorkspace, request: Request, model: Model = None
) -> schemas.Attack:
    """Search for a small change of the input that changes the class. Disconnect to stop it."""
    job = partial(
        attacks.attack, name=workspace.reader(model).name, cases=workspace.cases, case=case
    )
    return await _until_disconnected(request, workspace.attack_worker.run(job))


@router.get("/corrections.csv", **_file("text/csv"))
def corrections(workspace: TheWorkspace) -> Response:
    """The corrections of the data's cases, as the commands `predict` and `tune` read them."""
    # With the byte order mark, spreadsheets read it as UTF-8.
    return Response(workspace.corrections.export_csv().encode("utf-8-sig"), media_type="text/csv")


@router.get("/uploads.zip", **_file("application/zip"))
def uploads(workspace: TheWorkspace) -> Response:
    """The uploaded inputs and their corrections."""
    return Response(workspace.corrections.export_uploads(), media_type="application/zip")


async def _until_disconnected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Await slow work, but cancel it if the client disconnects, so that others need not wait."""
    task = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([task], timeout=0.05))[0]:
            if await request.is_disconnected():
                raise HTTPException(408, "The client disconnected.")
            if request.app.state.is_stopping():
                raise HTTPException(503, "The server is stopping.")
        return task.result()
    finally:
        task.cancel()
