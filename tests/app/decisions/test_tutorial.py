"""The targeting tutorial runs as it is written, and shows what it says."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.decision_data import covers, versus
from tests.services import ROOT


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_tutorial(service, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text = (ROOT / "docs/targeting.md").read_text()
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
    _, _, groups, judged, policy, tree, _, decided, _, _, earned, _, duel = replies
    assert covers(groups["contrasts"][0], -8)
    assert judged["ranking"][0]["autoc"]["lower"] > 0
    assert policy["conclusion"].startswith("Targeting beats")
    assert ("age is at most 34", "1") in [(rule["when"], rule["arm"]) for rule in tree["rules"]]
    assert decided["probabilities"]["1"] == pytest.approx([0.9])
    assert versus(earned)["nobody"]["verdict"] == "better"
    assert (duel["versus"][-1]["against"], duel["versus"][-1]["measure"]) == ("offers@1", "value")
