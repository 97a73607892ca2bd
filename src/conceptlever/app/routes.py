"""The JSON API. Docstrings here become its OpenAPI description."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response

from conceptlever.app import attacks, predictions
from conceptlever.app import schemas as m
from conceptlever.app.cases.cases import Case, NoSuchCaseError
from conceptlever.app.cases.listing import list_cases
from conceptlever.app.cases.pictures import picture_of
from conceptlever.app.workspace import Workspace

T = TypeVar("T")

PICTURE_SIDE = 512
THUMBNAIL_SIDE = 96


async def _desk(request: Request) -> Workspace:
    return request.app.state.desk


TheDesk = Annotated[Workspace, Depends(_desk)]


def _case(case_id: str, desk: TheDesk) -> Case:
    return desk.cases.find(case_id)


TheCase = Annotated[Case, Depends(_case)]
Model = Annotated[str | None, Query(description="A model's name; by default the first.")]
Author = Annotated[
    str, Header(max_length=100, description="Any name. Undo takes back only this author's steps.")
]
router = APIRouter(prefix="/api", responses={"4XX": {"model": m.Problem}})


def _file(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


@router.get("/about")
def about(desk: TheDesk) -> m.About:
    """The data, classes, concepts and models."""
    return desk.about()


@router.get("/cases")
def cases(
    desk: TheDesk,
    show: m.Show = "all",
    search: Annotated[str, Query(max_length=200)] = "",
    model: Model = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=500)] = 30,
) -> m.CaseList:
    """A page of cases. Asking for `flippable` starts the search for flips in the background."""
    page = slice(offset, offset + limit)
    return list_cases(desk.cases, desk.corrections, desk.survey(model), show, search, page)


@router.post("/cases")
def add_case(upload: m.Upload, desk: TheDesk) -> m.CaseInfo:
    """Upload an input. It is kept with the corrections."""
    return desk.cases.add(upload).info


@router.get("/cases/{case_id}")
def case(case: TheCase, desk: TheDesk) -> m.CaseDetail:
    """A case, with its text or numbers."""
    numbers = (
        case.input_for(desk.schema).flatten().tolist() if desk.cases.kind == "numbers" else None
    )
    return m.CaseDetail(**case.info.model_dump(), numbers=numbers)


@router.get("/cases/{case_id}/image", **_file("image/png"))
def image(case: TheCase, desk: TheDesk, small: bool = False) -> Response:
    """The part of the image that the first model sees."""
    if desk.cases.kind != "image":
        raise NoSuchCaseError("This case is not an image.")
    side = THUMBNAIL_SIDE if small else PICTURE_SIDE
    return Response(picture_of(case, side), media_type="image/png")


@router.get("/cases/{case_id}/answers")
async def answers(case: TheCase, desk: TheDesk, author: Author = "") -> m.Standing:
    """The saved answers, and what each model says before and after them."""
    return await desk.standing(case, author)


@router.patch("/cases/{case_id}/answers")
async def edit(change: m.Change, case: TheCase, desk: TheDesk, author: Author = "") -> m.Standing:
    """Set or clear concepts, as one step. It is on disk before the reply is sent."""
    return await desk.standing(case, author, partial(desk.corrections.apply, case, author, change))


@router.post("/cases/{case_id}/undo")
async def undo(case: TheCase, desk: TheDesk, author: Author = "") -> m.Standing:
    """Take back the author's last step on this case, if there is one."""
    return await desk.standing(case, author, lambda: desk.store.undo(case.key, author))


@router.get("/cases/{case_id}/suggestions")
async def suggestions(
    case: TheCase, desk: TheDesk, request: Request, model: Model = None
) -> list[m.Suggestion]:
    """The unanswered concepts that are most worth checking."""
    return await _while_wanted(request, desk.advice(case, model, predictions.suggestions))


@router.get("/cases/{case_id}/what-if")
async def what_if(
    target: str, case: TheCase, desk: TheDesk, request: Request, model: Model = None
) -> m.WhatIf:
    """What would make it the class `target`, on top of the saved answers. Nothing is saved."""
    ask = partial(predictions.what_if, target=target)
    return await _while_wanted(request, desk.advice(case, model, ask))


@router.post("/cases/{case_id}/attack")
async def attack(case: TheCase, desk: TheDesk, request: Request, model: Model = None) -> m.Attack:
    """Search for a small change of the input that changes the class. Hang up to stop it."""
    job = partial(attacks.attack, name=desk.survey(model).name, cases=desk.cases, case=case)
    return await _while_wanted(request, desk.attacking.run(job))


@router.get("/corrections.csv", **_file("text/csv"))
def corrections(desk: TheDesk) -> Response:
    """The corrections of the data's cases, for `predict --edits` and `tune --edits`."""
    # With the byte order mark, spreadsheets read it as UTF-8.
    return Response(desk.corrections.table().encode("utf-8-sig"), media_type="text/csv")


@router.get("/uploads.zip", **_file("application/zip"))
def uploads(desk: TheDesk) -> Response:
    """The uploaded inputs and their corrections."""
    return Response(desk.corrections.archive(), media_type="application/zip")


async def _while_wanted(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Give up slow work when the client hangs up, so that it does not keep others waiting."""
    task = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([task], timeout=0.05))[0]:
            if await request.is_disconnected():
                raise HTTPException(408, "The client hung up.")
            if request.app.state.is_stopping():
                raise HTTPException(503, "The server is stopping.")
        return task.result()
    finally:
        task.cancel()
