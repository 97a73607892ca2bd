"""Explanations, attacks and added cases."""

import asyncio
import re
import shutil
import threading
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from torch import nn

import conceptlever as cl

from .browsing import choice, concept_row


def add(page, file):
    page.set_input_files("input[type=file]", file)
    page.get_by_role("button", name="Add", exact=True).click()


def test_the_attacks_saved_picture_gets_the_other_class_as_a_case(page, visit, cropping, tmp_path):
    visit({"model": cropping[0]}, cropping[1])
    expect(page.locator(".prediction")).to_have_text("cold")
    page.get_by_role("button", name="Attack this image").click()
    expect(page.locator("#attack-result")).to_contain_text("now says hot")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the changed picture").click()
    download.value.save_as(file := tmp_path / download.value.suggested_filename)
    page.click("#add")
    add(page, file)
    expect(page.locator("#case-facts")).to_contain_text("added here")
    expect(page.locator(".prediction")).to_have_text("hot")

    page.get_by_role("button", name="Rename or remove").click()
    page.get_by_label("Name", exact=True).fill("<b>forged</b>")
    page.get_by_role("button", name="Rename", exact=True).click()
    expect(page.locator("#case-title")).to_have_text("<b>forged</b>")
    expect(page.locator("#cases a").first).to_contain_text("<b>forged</b>")
    page.get_by_role("button", name="Rename or remove").click()
    page.get_by_role("button", name="Remove", exact=True).click()
    expect(page.locator("#cases")).not_to_contain_text("forged")
    expect(page.locator("#case-facts")).not_to_contain_text("added here")


def test_a_cancelled_upload_is_taken_back_before_a_second_try(page, visit, squares, site, tmp_path):
    visit({"model": cl.load(squares[0])}, cl.load_data(squares[1]))
    page.click("#add")
    add(page, squares[1])
    expect(page.locator("#upload-trouble")).to_contain_text("not a JPEG")
    # The server saves the case, but its reply is held back until after Cancel.
    app, saved, cancelled = site.app, threading.Event(), threading.Event()

    async def slow(scope, receive, send):
        async def held(message):
            if (scope["method"], scope["path"]) == ("POST", "/api/cases"):
                saved.set()
                await asyncio.to_thread(cancelled.wait, 90)
            await send(message)

        await app(scope, receive, held)

    site.app = slow
    add(page, squares[1].with_name("3.png"))
    expect(page.locator("#upload-progress")).to_contain_text("The server is reading it")
    assert saved.wait(90)
    page.click("#upload-cancel")
    page.click("#add")
    add(page, shutil.copy(squares[1].with_name("3.png"), tmp_path / "again.png"))
    cancelled.set()
    expect(page.locator("#case-title")).to_have_text("again.png")
    assert [case.title for case in app.state.workspace.cases.uploads()] == ["again.png"]


def test_examples_map_and_zoom(page, visit, squares, train_briefly):
    data = cl.load_data(squares[1], image_size=8)
    # The features are the mean colour, so the image itself is their feature map.
    model = train_briefly(data, backbone=nn.Identity(), epochs=20, learning_rate=0.2)
    visit({"model": model}, data)
    expect(page.locator("#why h3")).to_have_text("Why cold, and not hot?")
    expect(page.locator("#why li").first).to_contain_text(re.compile(r"red no >?\d+%\+"))
    expect(page.locator("#similar .tile").first).to_have_text("cold")
    concept_row(page, "red").get_by_role("button", name="Examples").click()
    expect(page.locator("#examples .own")).to_contain_text("reads “no”")
    expect(page.locator("#examples canvas")).to_have_attribute("width", "8")
    expect(page.locator("#examples .tiles").last.locator(".tile")).to_have_text(["hot"] * 4)
    page.locator("#examples .tile").first.click()
    image = page.locator("#zoom img").last
    width = image.bounding_box()["width"]
    page.get_by_role("button", name="Zoom in", exact=True).click()
    assert image.bounding_box()["width"] == pytest.approx(1.5 * width, rel=0.05)


def test_the_what_if_list_stays_and_a_harmful_lever_is_named(page, visit, made, data):
    visit({"model": made("cbm")}, replace(data, concepts=data.concepts.flip(0)))
    expect(page.locator("#harm")).to_contain_text("gets worse with true answers")
    for concept in ("round", "striped"):
        choice(page, concept, "no").click()
    expect(page.locator("#why .split")).to_have_count(2)
    figures = page.locator("#why .figure").all_inner_texts()
    *parts, lead = (float(figure.replace("\N{MINUS SIGN}", "-")) for figure in figures)
    assert sum(parts) == pytest.approx(lead, abs=0.005 * len(figures))
    page.select_option("#target", "melon")
    page.get_by_role("button", name="Find out").click()
    proposed = page.locator("#what-if .proposed li")
    overruling = proposed.filter(has_text="overrules the saved answer “no”")
    expect(overruling).to_have_count(2)
    page.get_by_role("button", name="Preview").click()
    expect(page.locator(".preview li").first).to_contain_text("melon", use_inner_text=True)
    expect(page.locator(".prediction")).not_to_have_text("melon")
    choice(page, "round", "yes").click()
    expect(proposed.filter(has_text="round is yes")).to_contain_text("entered")
    expect(proposed.filter(has_text="striped is yes")).to_contain_text("overrules")
    choice(page, "striped", "yes").click()
    expect(page.locator("#what-if")).to_contain_text("All are entered. The model says melon")
