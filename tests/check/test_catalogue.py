"""`gpuwhy rules`, and the page that is made from it."""

import json

from gpuwhy.rules import RULES
from support.machines import ROOT


def test_the_page_of_findings_is_current(bare):
    page = bare.gpuwhy("rules", "--format", "markdown").stdout
    assert (ROOT / "docs/findings.md").read_text() == page, "run: gpuwhy rules --format markdown > docs/findings.md"


def test_every_rule_is_listed_and_described(bare):
    listed = json.loads(bare.gpuwhy("rules", "--format", "json").stdout)["rules"]
    assert [rule["id"] for rule in listed if rule["title"] and rule["doc"]] == list(RULES)


def test_one_rule_is_printed_in_full(bare):
    assert "cu126" in bare.gpuwhy("rules", "[gpu-too-old]").stdout


def test_a_misspelt_id_gets_the_nearest(bare):
    result = bare.gpuwhy("rules", "cpu-onyl-build")
    assert (result.returncode, "Did you mean cpu-only-build" in result.stderr) == (2, True)
