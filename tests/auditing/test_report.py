"""What a report says on its first screen, in print, and in a browser."""

import copy
import html
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from quick import blank_charts

import conceptlever as cl
from conceptlever.auditing.glossary import plain_change, plain_number
from conceptlever.auditing.render.html import render
from conceptlever.auditing.render.units import Unit, shown_unit


@pytest.fixture(scope="module")
def report(made, data):
    return cl.audit({"cbm": made("cbm")}, data, attack_rows=0, require="corrected_accuracy>1")


@blank_charts()
def words_of(content):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", render(content))).split())


def test_numbers_have_no_exponent_and_a_change_shows():
    values = (1634.2, 97000, 0.000412, 0.5, 0, -12.34, 999.9)
    expected = ["1,634", "97,000", "0.000412", "0.5", "0", "-12.3", "1,000"]
    assert [plain_number(value) for value in values] == expected
    assert plain_change(32210, 32214) == "32,210 → 32,214"
    assert plain_change(32210.0, 32210.25) == "32,210 → 32,210.25"
    assert plain_change(1.23412, 1.23461) == "1.2341 → 1.2346"


def test_the_page_and_the_summary_open_with_what_was_missed_and_not_tested(report):
    verdict, (entry,), words = report.content["verdict"], report.models, words_of(report.content)
    assert (verdict["status"], verdict["use"]) == ("missed", [])
    assert re.fullmatch(r"Missed: .* Not tested: attacks on the input\.", verdict["heading"])
    assert "Not tested: attacks on the input" in entry["verdict"][0]
    assert repr(report).startswith(verdict["heading"])
    for said in (
        verdict["heading"],
        f"Corrected accuracy: {entry['corrected_accuracy']:.1%}, and it must be above 100.0%.",
        f"One wrong answer flips {entry['one_answer_flip_share']:.1%}",
    ):
        assert said in repr(report)
        assert words.index(said) < words.index("Findings")
    assert f"skipped{entry['checks'][1]['text']}" in words


def test_a_serious_finding_is_in_the_heading_although_the_requirements_are_met(report):
    content = copy.deepcopy(report.content) | {"passed": True}
    (entry,) = content["models"]
    entry["requirements"][0]["met"], entry["findings"] = True, []
    assert cl.Report.of(content).content["verdict"]["heading"].startswith("Passed: ")
    entry["findings"] = [{"id": "lever-dead", "severity": "serious", "text": "", "advice": ""}]
    verdict = cl.Report.of(content).content["verdict"]
    assert "but the model has a serious finding" in verdict["heading"]
    assert verdict["use"] == []


def test_a_shortcut_is_on_the_first_screen_although_it_is_only_a_warning(report):
    content = copy.deepcopy(report.content)
    ids = ("wrong-answers", "below-ceiling", "fallible-expert", "dominant-concept")
    content["models"][0]["findings"] = [
        {"id": name, "severity": "warning", "text": f"Found {name}.", "advice": ""} for name in ids
    ]
    first_screen = words_of(cl.Report.of(content).content).partition("Findings")[0]
    assert "Found dominant-concept. Found below-ceiling. What an expert" in first_screen


def test_distances_of_images_are_shown_in_grey_levels():
    # In an image of 100 values, an L2 distance of 1 moves each by a tenth of 255.
    image = {"input_attack": {"grey_levels": {"per_unit": 255, "per_l2_unit": 25.5}}}
    assert shown_unit(image, "L∞ in input units").factor == 255
    assert shown_unit(image, "L2 in input units").factor == 25.5
    assert shown_unit(image, "nats") == Unit("nats", 1)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
@blank_charts()
def test_a_long_table_is_sorted_and_searched_in_a_notebook_and_prints_whole(report):
    content = copy.deepcopy(report.content)
    content["data"]["classes"] = 200
    content["models"][0]["concept_worth"] = []
    content["models"][0]["concept_quality"] = [
        {"name": f"<b>wing_{k}", "auroc": k / 30 or None, "verdict": "read" if k else "too rare"}
        for k in range(30)
    ]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content(cl.Report(content)._repr_html_())
        frame = page.frame_locator("iframe")
        names = frame.locator(".long tbody th:visible")
        expect(frame.get_by_text("197 of the 200 are left out")).to_be_visible()
        for first in ("<b>wing_29", "<b>wing_1"):
            frame.get_by_role("button", name="AUROC").click()
            expect(names.first).to_have_text(first)
            expect(names.last).to_have_text("<b>wing_0 too rare to judge")
        frame.get_by_role("searchbox").fill("WING 17")
        expect(names).to_have_text(["<b>wing_17"])
        page.emulate_media(media="print")
        expect(names).to_have_count(30)
        assert frame.locator(".long").evaluate("box => box.scrollHeight <= box.clientHeight")
