"""The tutorials run as they are written, and show what they say."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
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
    _, fitted, model, predicted, groups, prices = follow("pricing.md", service, tmp_path)
    assert covers(fitted["average_effects"][0], -2.25) and not fitted["warnings"]
    absorbed = model["diagnostics"]["fixed_effects"]["absorbed"]
    assert [entry["levels"] for entry in absorbed] == [25, 24, 16]
    (effect,), truth = predicted["effects"], np.array([-1.5, -10 / 3, -8 / 3])
    assert (effect["lower"] < truth).all() and (truth < effect["upper"]).all()
    assert all(map(covers, groups["groups"], [-1.5, -1.9, -2.6, -3]))
    assert prices["price"] == pytest.approx(2.2 * truth / (1 + truth), rel=0.1)
    assert prices["extrapolated"] == [True, False, False] and not prices["warnings"]


def test_the_targeting_tutorial(service, tmp_path):
    replies = follow("targeting.md", service, tmp_path)
    _, _, groups, judged, policy, tree, _, decided, _, _, earned, _, duel = replies
    assert covers(groups["contrasts"][0], -8)
    assert judged["ranking"][0]["autoc"]["lower"] > 0
    assert policy["conclusion"].startswith("Targeting beats")
    assert ("age is at most 34", "1") in [(rule["when"], rule["arm"]) for rule in tree["rules"]]
    assert decided["probabilities"]["1"] == pytest.approx([0.9])
    assert versus(earned)["nobody"]["verdict"] == "better"
    assert (duel["versus"][-1]["against"], duel["versus"][-1]["measure"]) == ("offers@1", "value")
