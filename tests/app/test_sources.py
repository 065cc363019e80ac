"""Datasets of many parts: several fields, and folders under the operator's prefixes."""

import io
import os

import pytest

from app import examples
from tests.services import make_service, refused, spec

TABLE = examples.table(600)


def parts():
    for at, part in enumerate(TABLE.iter_slices(200)):
        part.write_parquet(buffer := io.BytesIO())
        yield f"part-{at}.parquet", buffer.getvalue()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    for folder in ("open/my sales", "open/linked", "open/piped", "opened", "closed"):
        (root / folder).mkdir(parents=True)
        for name, content in parts():
            (root / folder / name).write_bytes(content)
    (root / "open/door").symlink_to(root / "closed")
    (root / "open/linked/part-9.parquet").symlink_to(root / "closed/part-0.parquet")
    os.mkfifo(root / "open/piped/part-9.parquet")
    return root


@pytest.fixture(scope="module")
def reader(tmp_path_factory, root, s3):
    for folder in ("exports/sales", "exports-private"):
        for name, content in (*parts(), ("_SUCCESS", b"")):
            s3.client.put_object(Bucket="cate", Key=f"{folder}/{name}", Body=content)
    listed = f"{root}/open, s3://cate/exports/, s3://absent"
    with make_service(
        tmp_path_factory.mktemp("reader"), workers=0, source_urls=listed, environment=s3.environment
    ) as service:
        yield service


def from_source(service, url, **options):
    return service.http.post("/v1/datasets", params={"source": url}, **options)


def test_several_fields_give_the_same_model_as_one_file(service):
    found = service.http.post("/v1/datasets", files=[("file", part) for part in parts()]).json()
    assert (found["rows"], found["parts"]) == (600, 3)
    first, second = (
        service.fit(**spec(dataset=each))["result"] for each in (found["id"], service.upload(TABLE))
    )
    assert first["average_effects"] == second["average_effects"]
    odd = [("file", part) for part in (next(parts()), ("notes.csv", b"a,b\n1,2\n"))]
    assert (
        refused(service.http.post("/v1/datasets", files=odd), 422, "notes.csv")["code"]
        == "parts_disagree"
    )


def test_a_listed_folder_is_read_from_disk_and_from_s3(reader, root):
    for url in (
        f"{root}/open/my sales",
        (root / "open/my sales").as_uri() + "/",
        "s3://cate/exports/sales",
    ):
        found = from_source(reader, url, json={}).json()
        assert (found["rows"], found["parts"], found["preview"][0]["customer"]) == (600, 3, 1)
    again = [
        from_source(reader, "s3://cate/exports", headers={"Idempotency-Key": "a"}) for _ in "ab"
    ]
    assert again[0].json()["id"] == again[1].json()["id"]
    for url in (f"{root}/open/none", "s3://cate/exports/none", "s3://absent/x"):
        refused(from_source(reader, url), 422)
    refused(from_source(reader, "s3://cate/exports", content=b"a\n1\n"), 422, "no body")


def test_nothing_outside_the_prefixes_is_read(reader, root, service):
    outside = [
        "closed",
        "opened",
        "open/../closed",
        "open/door",
        "open/door/.",
        "open/linked",
        "open/piped",
        "open",
    ]
    urls = [f"{root}/{each}" for each in outside] + [
        f"file://{root}/open/%2e%2e/closed",
        f"file:/{root}/open",
    ]
    urls += [
        "s3://cate/exports-private",
        "s3://cate/exports/../exports-private",
        "s3://cate",
        reader.url,
        "",
    ]
    for url in urls:
        assert refused(from_source(reader, url), 403)["code"] == "source_not_allowed", url
    refused(from_source(service, f"{root}/open/my sales"), 403, "CATE_SOURCE_URLS")
