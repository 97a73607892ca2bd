"""Reading, changing and undoing answers. A step is on disk before its reply is sent."""

import asyncio
from functools import partial

from fastapi import APIRouter

from conceptlever.app.cases.cases import NoSuchCaseError
from conceptlever.app.log.history import Direction
from conceptlever.app.log.steps import Ticket
from conceptlever.app.routes.shared import Author, TheCase, TheTicket, TheWorkspace
from conceptlever.app.schemas.answers import CaseAnswers, Change, Moved
from conceptlever.app.workspace import Workspace

router = APIRouter()


@router.get("/cases/{case_id}/answers")
async def answers(case: TheCase, workspace: TheWorkspace, author: Author) -> CaseAnswers:
    """The saved answers, and what each model says before and after them."""
    return await workspace.answers(case, author)


@router.patch("/cases/{case_id}/answers")
async def edit(
    change: Change, case: TheCase, workspace: TheWorkspace, author: Author, ticket: TheTicket
) -> CaseAnswers:
    """Change the author's own answers, as one step. It is on disk before the reply is sent."""
    save = partial(workspace.corrections.apply, case, author, change, ticket)
    return await workspace.answers(case, author, save)


@router.post("/cases/{case_id}/undo")
async def undo_on_case(
    case: TheCase, workspace: TheWorkspace, author: Author, ticket: TheTicket
) -> CaseAnswers:
    """Take back the author's last step on this case, if there is one."""
    save = partial(workspace.corrections.move, "undo", author, ticket, case)
    return await workspace.answers(case, author, save)


@router.post("/undo")
async def undo(workspace: TheWorkspace, author: Author, ticket: TheTicket) -> Moved:
    """Take back the author's last step, on whichever case it was."""
    return await _move(workspace, "undo", author, ticket)


@router.post("/redo")
async def redo(workspace: TheWorkspace, author: Author, ticket: TheTicket) -> Moved:
    """Bring back the step that the author undid last, unless they have answered since."""
    return await _move(workspace, "redo", author, ticket)


async def _move(
    workspace: Workspace, direction: Direction, author: str, ticket: Ticket | None
) -> Moved:
    step = await asyncio.to_thread(workspace.corrections.move, direction, author, ticket)
    if step is None:
        return Moved(step=None, answers=None)
    try:
        case = await asyncio.to_thread(workspace.cases.find, step.case)
    except NoSuchCaseError:  # the step is saved, but its case has been removed since
        return Moved(step=step, answers=None)
    return Moved(step=step, answers=await workspace.answers(case, author))
