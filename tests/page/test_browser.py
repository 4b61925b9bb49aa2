"""The page in headless Chromium. The `visit` fixture fails any test whose page makes a request or logs an error."""

import colorsys
import re
import subprocess
from dataclasses import replace

import pytest

from gpuwhy.render.html import fragment
from gpuwhy.report import Edit, Finding, Fix, Report
from page.reports import full

PAGE = full("The GPU waits for data", "image = Image.open(path)")
KEEP_LABELS = "() => { window.setTimeout = () => 0; }"  # or "Copied" may be gone before it is seen
MARKUP = (
    '<script>document.title = "ran"</script><img src=x onerror="document.title = 1">'
    '"><svg onload="document.title = 1"></title></style></code></pre><b>'
    "' onmouseover='x' {{ 7 * 7 }} &lt;i&gt; <!--"
)
COLOURS_OF_TEXT = """() => [...document.querySelectorAll("body *")]
    .filter(node => node.checkVisibility() && [...node.childNodes].some(one => one.nodeType == 3 && one.data.trim()))
    .map(node => {
        const layers = [];
        for (let at = node; at; at = at.parentElement) layers.unshift(getComputedStyle(at).backgroundColor);
        return [node.textContent, getComputedStyle(node).color, layers];
    })"""
LOOK_OF_NOTEBOOK = """[...document.querySelectorAll("body, body > table, body > table *")]
    .map(node => getComputedStyle(node))
    .map(style => [style.color, style.background, style.font, style.padding, style.border])"""


def shape(page):
    return page.evaluate("[...document.querySelectorAll('*')].map(node => [node.tagName, node.getAttributeNames()])")


def blended(*colours):
    result = (1.0, 1.0, 1.0)
    for colour in colours:
        *channels, alpha = [*map(float, re.findall(r"[\d.]+", colour)), 1.0][:4]
        result = tuple(alpha * top / 255 + (1 - alpha) * below for top, below in zip(channels, result, strict=True))
    return result


def contrast(*colours):
    def luminance(colour):
        linear = (part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in colour)
        return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)


def faint_texts(page):
    texts = page.evaluate(COLOURS_OF_TEXT)
    assert len(texts) > 50
    return [text for text, ink, layers in texts if contrast(blended(*layers, ink), blended(*layers)) < 4.5]


def test_someone_elses_text_stays_text(visit):
    for change in ({}, {"ranks": ()}):  # the table gives way to the ranks
        page = visit(replace(full(MARKUP), **change))
        assert shape(page) == shape(visit(replace(full("plain"), **change)))
        assert page.title() == f"gpuwhy: {MARKUP}"
        assert page.inner_text("h1") == page.inner_text(".listing .marked code") == MARKUP


@pytest.mark.parametrize("clipboard", ["navigator.clipboard", "none, as over plain HTTP"])
def test_a_button_copies_exactly_its_command_or_code(visit, clipboard):
    commands = (
        "'/home/zoë/my envs/3f2a9c1d5e7b4a6f8c0d2e4f6a8b0c1d/bin/python' -m pip install \"torch>=2.7\" && echo <$HOME>",
        '& "C:\\Users\\Ada L\\python.exe" -m pip install torch --index-url https://download.pytorch.org/whl/cu126',
        "CUDA_VISIBLE_DEVICES=GPU-5a1b2c3d-1111-2222-3333-444455556666 gpuwhy tune -- python train.py",
    )
    code = 'if __name__ == "__main__":\n\ttokenizer.pad_token = "[PAD]"  # \u6211\n\tmain(token=args.token)'
    finding = Finding("input-bound", "warning", "measured", "Slow.", fix=Fix("Do this.", commands, (Edit(None, code),)))
    page = visit(Report("problem", "Slow.", (finding,)))
    page.evaluate(KEEP_LABELS)
    if clipboard != "navigator.clipboard":
        page.evaluate("() => { navigator.clipboard.writeText = undefined; }")
    copied = []
    for button in page.locator("button").all():
        button.click()
        page.wait_for_selector("button:focus:text-is('Copied')")
        copied.append(page.evaluate("navigator.clipboard.readText()"))
    assert copied == [code, *commands]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_copied_patch_applies(visit, tmp_path, end):
    (tmp_path / "train.py").write_bytes(f"def main():{end}{end}\tworkers = 0{end}".encode())
    patch = "--- a/train.py\n+++ b/train.py\n@@ -1,3 +1,3 @@\n"
    patch += f" def main():{end} {end}-\tworkers = 0{end}+\tworkers = 4{end}"
    page = visit(Report("problem", "Faster.", patch=patch))
    page.evaluate(KEEP_LABELS)
    page.click("button")
    page.wait_for_selector("text=Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    subprocess.run(["git", "apply"], input=copied.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "train.py").read_bytes() == f"def main():{end}{end}\tworkers = 4{end}".encode()


@pytest.mark.parametrize(("scheme", "lightness"), [("light", 1), ("dark", 0)])
def test_all_text_is_legible_in_each_scheme(visit, scheme, lightness):
    page = visit(PAGE, color_scheme=scheme)
    paper = blended(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert round(colorsys.rgb_to_hls(*paper)[1]) == lightness
    assert not faint_texts(page)


@pytest.mark.parametrize("theme", ["background:#fff;color:#222", "background:#111;color:#ddd"])
def test_in_a_notebook_it_takes_the_theme_and_changes_nothing_else(visit, theme):
    around = f'<!doctype html><meta charset="utf-8"><body style="{theme}"><table class="GPU grid"><td><code>x</table>'
    page = visit(around + fragment(PAGE))
    assert not faint_texts(page)
    assert page.evaluate(LOOK_OF_NOTEBOOK) == visit(around).evaluate(LOOK_OF_NOTEBOOK)
    assert page.locator("script, button, h1, h2, h3").count() == 0


def test_on_a_phone_with_no_javascript_nothing_is_lost(visit):
    report = full("word" * 30, "x" * 200)
    page = visit(report, java_script_enabled=False, viewport={"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("button:visible").count() == 0
    assert page.text_content("main") == visit(report).text_content("main")
    assert page.locator(".timeline .plot").bounding_box()["width"] > 180


def test_no_cause_has_to_be_told_by_its_colour(visit):
    fills = visit(PAGE).locator(".timeline .plot .fill:not(.omitted)")
    textures = fills.evaluate_all("nodes => nodes.map(node => getComputedStyle(node).backgroundImage)")
    assert len(textures) == len(set(textures)) == 9


def test_ranks_stand_side_by_side(visit):
    page = visit(PAGE)
    waits = page.locator(".ranks .meter .neighbours").bounding_box()["width"]
    assert waits == pytest.approx(page.locator(".ranks .meter").first.bounding_box()["width"] / 2, abs=1)
    assert "slowest" in page.inner_text(".ranks .marked") and "missing" in page.inner_text(".ranks tr:last-child")
