"""Cases that people add."""

import asyncio

from fastapi import APIRouter, Request

from conceptlever.app.routes.shared import Author, TheCase, TheWorkspace, check_connected
from conceptlever.app.schemas.cases import CaseInfo
from conceptlever.app.schemas.uploads import AddedCase, NewTitle, Upload

router = APIRouter()


@router.post("/cases")
async def add_case(
    upload: Upload, workspace: TheWorkspace, request: Request, author: Author
) -> AddedCase:
    """Upload an input. It is kept with the corrections, unless the client disconnects first."""
    content = await asyncio.to_thread(workspace.cases.form.content, upload)
    await check_connected(request)
    case, new = await asyncio.to_thread(workspace.cases.add, content, upload.title, author)
    return AddedCase(**case.info.model_dump(), new=new)


@router.patch("/cases/{case_id}")
def rename_case(
    change: NewTitle, case: TheCase, workspace: TheWorkspace, author: Author
) -> CaseInfo:
    """Give an uploaded case another title."""
    return workspace.cases.rename(case, change.title, author).info


@router.delete("/cases/{case_id}")
def remove_case(case: TheCase, workspace: TheWorkspace, author: Author) -> CaseInfo:
    """Erase an uploaded input. Its answers stay in the log, and return if it is uploaded again."""
    workspace.cases.remove(case, author)
    return case.info
