"""A folder written by each released format opens, and gives the answers that its release gave."""

import json
import shutil

import pytest

from tests.services import make_service, refused
from tests.stored.make import RELEASES

# Its errors are worked out on request, and now allow for its clusters' unequal sizes.
CLUSTERED_GROUPS = "/v1/models/labels/groups"


def holds(now, then, where):
    """A later reply may have more fields, and other words in its messages."""
    if isinstance(then, dict):
        for key in then.keys() - {"message"}:
            holds(now[key], then[key], (*where, key))
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for place, pair in enumerate(zip(now, then, strict=True)):
            holds(*pair, (*where, place))
    elif where[0] == CLUSTERED_GROUPS and where[-1] in ("std_error", "lower", "upper", "p_value"):
        assert where[-1] != "std_error" or 0.98 * then < now < 1.15 * then, where
    else:
        assert now == (pytest.approx(then, 1e-6) if isinstance(then, float) else then), where


@pytest.mark.parametrize("release", ["format_1", "format_2"])
def test_a_released_folder_answers_as_it_did(release, tmp_path):
    service = make_service(tmp_path, workers=0)
    shutil.unpack_archive(RELEASES / f"{release}.tar.xz", service.data_dir, filter="data")
    with service:
        for path, body, then in json.loads((service.data_dir / "answers.json").read_text()):
            holds(service.call("POST", path, body), then, (path,))
        for model in service.call("GET", "/v1/models")["items"]:
            assert service.http.get(f"/v1/models/{model['model']}/report").is_success
            names = [each["name"] for each in service.model(model["model"])["schema"]["features"]]
            body = {"rows": [dict.fromkeys(names)], "include": ["contributions"]}
            for effect in service.predict(model["model"], **body)["effects"]:
                parts, (estimate,) = effect["contributions"], effect["estimate"]
                shares = [own[0] for own in parts["features"].values()]
                assert estimate is None or parts["base"] + sum(shares) == pytest.approx(estimate)
            reply = service.http.post(
                f"/v1/models/{model['model']}/predict", json=body | {"include": ["relative"]}
            )
            refused(reply, 422, "Fit it again")
