"""Adversarial examples."""

from fastapi import APIRouter, Request

from conceptlever.app.routes.shared import Model, TheCase, TheWorkspace, until_disconnected
from conceptlever.app.schemas.attacks import Attack

router = APIRouter()


@router.post("/cases/{case_id}/attack")
async def attack(
    case: TheCase, workspace: TheWorkspace, request: Request, model: Model = None
) -> Attack:
    """Search for a small change of the input that changes the class. Disconnect to stop it."""
    return await until_disconnected(request, workspace.attack(case, model))
