"""Messy files over HTTP: the same model as the clean one, or a question and its answer."""

import gzip
import io
from datetime import date, timedelta

import numpy as np
import polars as pl

from tests.services import QUICK, new_name, refused

RANDOM = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "income": RANDOM.integers(50_000, 900_000, 300) / 100,
        "country": RANDOM.choice(["NA", "DE", "US"], 300),
        "joined": [date(2024, 1, 1) + timedelta(days) for days in range(300)],
        "arm": RANDOM.choice(["none", "café"], 300),
        "spend": RANDOM.normal(size=300).round(4),
    }
)
ROW = {"income": 1234.0, "country": "NA", "joined": "2024-02-01"}


def german_export():
    lines = ["Kunden 2024", "", "; income ;country;joined;arm;spend;"]
    for number, (income, country, joined, arm, spend) in enumerate(TABLE.rows()):
        money = f"{income:,.2f} €".translate(str.maketrans(",.", ".,"))
        arm = f"{arm.upper()} " if number % 9 == 0 else arm
        spend = str(spend).replace(".", ",")
        lines.append(f"{number};{money};{country};{joined:%d.%m.%Y};{arm};{spend};")
    return "\r\n".join([*lines, ";;;;;;"]).encode("cp1252")


def fitted(service, content):
    return service.fit(
        name=new_name(),
        dataset=service.upload(content),
        outcome="spend",
        treatment={"column": "arm", "control": "none"},
        features=list(ROW),
        estimator=QUICK,
    )["model"]


def test_messy_files_give_the_model_of_the_clean_one(service):
    expected = service.predict(fitted(service, TABLE), rows=[ROW])["effects"]
    assert expected[0]["treatment"] == "café"
    sheet = io.BytesIO()
    TABLE.write_excel(sheet)
    assert service.predict(fitted(service, sheet.getvalue()), rows=[ROW])["effects"] == expected
    german = fitted(service, gzip.compress(german_export()))
    for row in (ROW, ROW | {"income": "1.234 €", "joined": "01.02.2024"}):
        reply = service.predict(german, rows=[row])
        assert reply["effects"] == expected
        assert not [warning for warning in reply["warnings"] if "column" in warning]


def test_each_question_is_settled_by_the_option_that_it_names(service):
    content = 'a,b,c\n"1,234",01/02/2024,1\n12,03/04/2024,2\n7,05/06/2024,ten\n'
    options = {}
    for option, value, column in (
        ("missing_values", ["ten", "eleven"], "'c'"),
        ("decimal", "point", "'a'"),
        ("date_order", "month_first", "'b'"),
    ):
        reply = service.http.post("/v1/datasets", content=content, params=options)
        refused(reply, 422, column, f"{option}=")
        options[option] = value
    dataset = service.call("POST", "/v1/datasets", files={"file": content}, params=options)
    assert dataset["preview"][0] == {"a": 1234, "b": "2024-01-02", "c": 1}


def test_a_form_takes_only_files_with_or_without_a_name(service):
    content = "n,note\n" + "1,--a\r\n" * 500_000
    for field in (("a.csv", content), (None, content)):
        assert service.call("POST", "/v1/datasets", files={"file": field})["rows"] == 500_000
    for second, path in (("decimal", "/v1/datasets"), ("file", "/v1/models/import")):
        fields = [("file", ("a.csv", "a\n1\n")), (second, (None, "comma"))]
        refused(service.http.post(path, files=fields), 422, "only fields named `file`")


def test_a_file_that_unpacks_past_the_limit_is_refused(service):
    content = gzip.compress(b"1,2\n" * 2**22) * 4000
    refused(service.http.post("/v1/datasets", content=content), 413, "unpacked")
