"""The README's `curl` calls, run as they are written there."""

import json
import re
import subprocess

from tests.services import ROOT

# Of a customer aged 25 with 4 visits, in the simulation of app/examples.py.
TRUE_EFFECT = 12


def check_readme_calls(service, folder=ROOT):
    text = (ROOT / "README.md").read_text().replace("\\\n", " ")
    calls = re.findall(r"^curl .*", text, re.MULTILINE)[:3]
    assert len(calls) == 3, "The README must show three curl calls."
    address = service.url.removeprefix("http://")
    commands = [re.sub(r"(localhost|127\.0\.0\.1):8000", address, call) for call in calls]
    assert all(address in command for command in commands)
    dataset, job, reply = (
        json.loads(subprocess.run(command, shell=True, cwd=folder, capture_output=True).stdout)
        for command in commands
    )
    assert dataset["rows"] == 3000, dataset
    assert job["status"] == "succeeded", job
    (effect,) = reply["effects"]
    assert effect["lower"][0] < TRUE_EFFECT < effect["upper"][0], effect
    assert abs(effect["estimate"][0] - TRUE_EFFECT) < 1, effect
