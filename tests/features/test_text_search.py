import re

import pytest

from stream_outlier.config import load_config
from stream_outlier.errors import ConfigError
from stream_outlier.features.text_search import searcher

TEXTS = ["/api/x", "/x/api", "done\n", "done\nnot", "Größe", "<b>", "b", "GET /a.PDF", "٣", "a\tb"]


@pytest.mark.parametrize(
    "pattern",
    ["^/api", "done$", r"^\w+$", r"\<b\>", r"b\Z", r"(?i)\.pdf$", r"^\d$", r"\bapi\b", r"\\<", ""],
)
def test_patterns_mean_what_they_do_in_python(pattern):
    assert list(map(searcher(pattern), TEXTS)) == [bool(re.search(pattern, t)) for t in TEXTS]


@pytest.mark.parametrize("pattern", [r"^/api/([\w-]+/?)+$", "(a|aa)+$", "(.*a){20}$"])
def test_patterns_that_would_backtrack_for_ever_give_their_verdict(pattern):
    text = "/api/" + "a" * 100_000
    assert searcher(pattern)(text)
    assert not searcher(pattern)(text + ".pdf")


@pytest.mark.parametrize(
    ("pattern", "way_out"),
    [
        ("^(?!/health)", "not: {matches"),
        (r"(a)\1", "alternatives"),
        ("/{id}/{", "plain brace"),
        ("(a{1000}){1000}", "narrower"),
    ],
)
def test_what_the_engine_cannot_do_is_refused_with_its_place_and_a_way_out(
    tmp_path, pattern, way_out
):
    path = tmp_path / "c.yaml"
    path.write_text(f"features: [v]\nwhere:\n  path: {{matches: '{pattern}'}}\n")
    with pytest.raises(ConfigError, match=rf"c.yaml:3: where.path.matches: .*{re.escape(way_out)}"):
        load_config(path)
