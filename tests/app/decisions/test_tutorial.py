"""The tutorials run as they are written, and show what they say."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from tests.decision_data import covers, versus
from tests.services import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")


def follow(page, service, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text = (ROOT / "docs" / page).read_text()
    text = text.replace("localhost:8000", service.url.removeprefix("http://"))
    replies = []
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            subprocess.run([sys.executable, "-c", block], cwd=tmp_path, check=True)
            continue
        for command in re.split(r"^(?=curl )", block, flags=re.MULTILINE)[1:]:
            words = [*shlex.split(command), "--silent", "--fail-with-body", "--noproxy", "*"]
            done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout
            reply = json.loads(done.stdout)
            if "status" in reply:
                job = service.wait(reply)
                assert job["status"] == "succeeded", job["error"]
                reply = job["result"]
            replies.append(reply)
    return replies


def test_the_pricing_tutorial(service, tmp_path):
    *_, fitted, model, predicted, curve, prices, listed = follow("pricing.md", service, tmp_path)
    assert covers(fitted["average_effects"][0], -2.74) and not fitted["warnings"]
    (jump,) = model["diagnostics"]["shape"]["jumps"]
    assert jump["at"] == 3 and covers(jump, np.log(0.8))
    at = np.array([2.5, 2.99, 3, 3.5])
    for found, truth in (
        (predicted["effects"][0], np.array([-1.99, -3.82, -3.15])),
        (curve["curves"][0], -1.9 * np.log(at / 2.75) + np.log(0.8) * (at >= 3)),
        (prices, np.array([2.99, 2.57, 2.88])),
    ):
        assert np.all((found["lower"] <= truth) & (truth <= found["upper"]))
    shelf = pl.read_csv(service.http.get(listed["url"]).content)
    assert shelf.height == 600 and shelf["price"].mode().to_list() == [2.99]


def test_the_targeting_tutorial(service, tmp_path):
    replies = follow("targeting.md", service, tmp_path)
    _, _, groups, judged, policy, _, decided, mailing, _, earned, _, duel = replies
    for group, lift in zip(groups["groups"], (0.35, 0.09), strict=False):
        assert group["relative"]["estimate"] == pytest.approx(lift, abs=0.025)
    assert judged["ranking"][0]["autoc"]["lower"] > 0 and judged["versus"][0]["verdict"] == "better"
    assert (
        policy["conclusion"].startswith("Targeting beats")
        and policy["return_on_spend"]["lower"] > 1
    )
    assert (
        decided["probabilities"]["1"] == pytest.approx([0.9])
        and decided["reasons"][0][0]["feature"] == "age"
    )
    assert mailing["shares"]["1"] == 0.2
    assert covers(earned["outcomes"]["coupon_cost"], 0.6) and covers(
        earned["outcomes"]["unsubscribed"], 0.01
    )
    assert versus(earned)["nobody"]["verdict"] == "better"
    assert (duel["versus"][-1]["against"], duel["versus"][-1]["measure"]) == ("offers@1", "value")
