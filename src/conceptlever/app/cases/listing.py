"""Chooses and orders the cases for the list."""

import math

from conceptlever.app.cases.background_reader import BackgroundReader
from conceptlever.app.cases.cases import Case, Cases
from conceptlever.app.corrections import Corrections, sets_any
from conceptlever.app.schemas import Answers, CaseInfo, CaseLine, CaseList, Show

# A prediction with a lower probability counts as unsure.
SURE = 0.8


def list_cases(
    cases: Cases,
    corrections: Corrections,
    survey: BackgroundReader,
    show: Show,
    search: str,
    page: slice,
) -> CaseList:
    """Uploads come first. The survey does not read them, so only three of the lists have them."""
    if show == "flippable":
        survey.rank()
    # Asked first, so that a list never passes for finished if the survey ended while it was made.
    progress = survey.progress(ranking=show == "flippable")
    answers, titles, words = corrections.by_case(), cases.upload_titles(), search.casefold().split()
    uploads = [
        case_id
        for case_id, title in titles.items()
        if show in ("all", "uploaded") or (show == "corrected" and case_id in answers)
        if _matches(title, words)
    ]
    rows = _chosen(cases.rows, survey, show, answers)
    if words:
        rows = [case for case in rows if _matches(_searchable(case), words)]
    found: list[Case | str] = [*uploads, *rows]
    shown = [cases.find(case) if isinstance(case, str) else case for case in found[page]]
    return CaseList(
        cases=[_line(case.info, survey, answers.get(case.name, {})) for case in shown],
        total=len(found),
        corrected=sum(sets_any(given) for name, given in answers.items() if name not in titles),
        uploads=len(titles),
        progress=progress,
        problem=survey.problem,
    )


def _chosen(
    rows: list[Case], survey: BackgroundReader, show: Show, answers: dict[str, Answers]
) -> list[Case]:
    readings, flips = survey.readings, survey.flips
    read = (case for case in rows if case.id in readings)
    match show:
        case "all":
            return rows
        case "uploaded":
            return []
        case "corrected":
            return [case for case in rows if case.name in answers]
        case "wrong":
            return [case for case in read if case.label not in (None, readings[case.id].prediction)]
        case "unsure":
            unsure = (case for case in read if readings[case.id].probability < SURE)
            return sorted(unsure, key=lambda case: readings[case.id].probability)
        case "flippable":
            flipped = (case for case in read if flips.get(case.id, math.inf) < math.inf)
            return sorted(flipped, key=lambda case: (flips[case.id], readings[case.id].probability))


def _searchable(case: Case) -> str:
    text = case.info.text if case.inputs.are_text else ""
    return f"{case.title} {case.label or ''} {case.split or ''} {text}"


def _matches(text: str, words: list[str]) -> bool:
    return all(word in text.casefold() for word in words)


def _line(info: CaseInfo, survey: BackgroundReader, answers: Answers) -> CaseLine:
    reading, flip = survey.readings.get(info.id), survey.flips.get(info.id, math.inf)
    return CaseLine(
        **info.model_dump(),
        prediction=reading.prediction if reading else None,
        probability=reading.probability if reading else None,
        flip_answers=int(flip) if flip < math.inf else None,
        answers=len(answers),
    )
