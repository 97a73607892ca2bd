"""No answer is lost: not by two people, quick hands, a slow line or a dead server."""

import shutil

import pytest
from playwright.sync_api import expect

import conceptlever as cl
from conceptlever.data.load import load_inputs

from .browsing import choice, concept_row, expect_chosen, export, held_steps


@pytest.fixture
def ann(page, visit, made, few):
    visit({"model": made("cbm")}, few)
    return page


def test_two_people_on_one_case_keep_their_own_answers(ann, tab):
    bob = tab(name=None)
    bob.goto(ann.url)
    bob.get_by_label("What is your name?", exact=True).last.fill("Bjørn 李")
    bob.keyboard.press("Enter")
    reading = choice(bob, "colour", "red").locator(".figure").inner_text()
    choice(bob, "colour", "red").click()
    choice(bob, "round", "yes").click()
    expect_chosen(bob, "yes", "red")

    # Ann does nothing, and her page follows.
    note = concept_row(ann, "colour").locator(".who")
    expect(note).to_have_text(f"{reading} → red · Bjørn 李")
    expect(ann.locator("#cases a").first).to_contain_text("Bjørn 李 · 2 answers")
    expect(ann.locator("#export")).to_contain_text("1 case")
    choice(ann, "colour", "red").click()
    expect(note).to_have_text(f"{reading} → red · Bjørn 李, you")
    choice(ann, "colour", "blue").click()
    expect(note).to_contain_text("→ blue · you; Bjørn 李: red")
    expect(ann.locator("#cases a").first).to_contain_text("disputed")
    expect(ann.locator("#export-disputed")).to_contain_text("disagree on 1 case")
    ann.click("#reset")
    expect_chosen(ann)
    expect(note).to_have_text(f"{reading} → red · Bjørn 李")

    bob.keyboard.press("ControlOrMeta+z")
    expect(bob.locator("#toast")).to_have_text("Undid “round: yes” on row 0")
    ann.click("#undo")
    expect_chosen(ann, "blue")
    bob.reload()
    expect(bob.locator("#concepts [aria-pressed=true] .value")).to_have_text(["red"])
    expect(bob.locator("dialog[open]")).to_have_count(0)
    assert [row["colour"] for row in export(bob, "Agreed answers")] == ["blue"]
    by_person = export(bob, "Answers by person")
    assert {row["person"]: row["answer"] for row in by_person} == {"Ann": "blue", "Bjørn 李": "red"}


def test_clicks_under_latency_are_saved_in_order(ann):
    with held_steps(ann) as next_step:
        choice(ann, "large", "yes").click()
        ann.click("#reset")
        choice(ann, "colour", "red").click()
        choice(ann, "colour", "blue").click()
        choice(ann, "round", "no").dblclick()
        for _ in range(6):
            step = next_step()
            expect(ann.locator("#saved")).to_have_text("Saving…")
            expect(ann.locator("[aria-pressed=true] .value")).to_have_text(["no", "blue"])
            step.continue_()
        expect_chosen(ann, "no", "blue")
    # The second click of a slower double click comes after the first is saved.
    choice(ann, "round", "no").click()
    expect_chosen(ann, "no", "blue")

    # Undo takes the last step, not the open case's. The three clicks were one step.
    ann.keyboard.press("n")
    expect(ann.locator("#case-title")).to_have_text("row 1")
    ann.keyboard.press("u")
    expect(ann.locator("#case-title")).to_have_text("row 0")
    expect(ann.locator("[aria-pressed=true] .value")).to_have_text(["blue"])
    ann.keyboard.press("ControlOrMeta+Shift+z")
    expect(ann.locator("#toast")).to_have_text("Redid “round: no” on row 0")
    concept_row(ann, "colour").get_by_label("Take back my answer").click()
    expect_chosen(ann, "no")


def test_a_step_that_does_not_get_through_is_named_and_then_saved_once(ann):
    choice(ann, "round", "yes").click()
    choice(ann, "large", "yes").click()
    expect_chosen(ann, "yes", "yes")
    with held_steps(ann) as next_step:
        ann.click("#undo")
        choice(ann, "colour", "green").click()
        undo = next_step()
        undo.fetch()
        undo.abort()
        expect(ann.locator("#unsaved")).to_contain_text("Undo; “colour: green” on row 0")
        expect(ann.locator("#saved")).to_have_text("⚠ Not saved")
        ann.click("#unsaved-retry")
        next_step().continue_()
        next_step().fulfill(status=422, json={"detail": "No such value."})
        expect(ann.locator("#refused")).to_contain_text("“colour: green” on row 0. No such value.")
        expect(ann.locator("#saved")).to_have_text("⚠ Not saved")
    expect(ann.locator("#unsaved")).to_be_hidden()
    expect(ann.locator("[aria-pressed=true]")).to_have_count(1)
    expect(choice(ann, "round", "yes")).to_have_attribute("aria-pressed", "true")

    # A step that is waiting outlives a reload.
    ann.route("**/answers?", lambda route: route.abort(), times=1)
    choice(ann, "colour", "green").click()
    expect(ann.locator("#unsaved")).to_be_visible()
    ann.reload()
    expect(concept_row(ann, "colour")).to_contain_text("→ green · you")


def test_an_answer_moves_the_prediction_and_outlives_a_crash(page, host, squares, tmp_path):
    model, table, prediction = cl.load(squares[0]), squares[1], page.locator(".prediction")
    page.goto(host({"model": model}, cl.load_data(table)))
    expect(page.locator("#case-title")).to_have_text("=é, 'a' <i>.png")
    expect(prediction).to_have_text("cold")
    before = page.inner_text("#verdicts")
    choice(page, "red", "yes").click()
    expect(prediction).to_have_text("hot")
    page.click("#undo")
    expect(page.locator("#verdicts")).to_have_text(before, use_inner_text=True)
    page.click("#redo")
    expect(prediction).to_have_text("hot")
    # A crash would leave only what is in the file now, and a server that does not answer.
    shutil.copy(tmp_path / "store.sqlite", tmp_path / "crashed.sqlite")
    page.route("**/api/**", lambda route: route.abort())
    choice(page, "light", "yes").click()
    expect(page.locator("#unsaved")).to_contain_text("“light: yes” on =é")
    page.click("#unsaved-discard")
    expect(page.locator("[aria-pressed=true]")).to_have_count(1)

    # The same images, this time with no labels.
    bare = table.with_name("bare.csv")
    bare.write_text("path\n\"=é, 'a' <i>.png\"\n1.png\n", encoding="utf-8")
    page.unroute_all()
    page.goto(host({"model": model}, load_inputs(bare, model.schema), "crashed.sqlite"))
    expect(prediction).to_have_text("hot")
    expect(page.locator("#case-facts")).to_have_text("No class on record")
    assert [row["red"] for row in export(page, "Agreed answers")] == ["yes"]
    page.click("#reset")
    expect(prediction).to_have_text("cold")
