import json

import pytest

from tests.golden import MIN_AGREEMENT, agreement, identity, path_of, results


def test_proposals_change_only_with_a_new_version_or_model(method):
    golden = json.loads(path_of(method).read_text())
    rewrite = f"run: python -m tests.golden {method}"
    assert golden["identity"] == identity(method), f"the version or model is new, so {rewrite}"
    share = agreement(golden["results"], results(method))
    assert share >= MIN_AGREEMENT[method], f"proposals changed: raise version, and {rewrite}"


@pytest.mark.parametrize(
    ("name", "constant", "value"),
    [("gls", "prior.TRUST", 0.3), ("multicue", "energy.SEEDED_SHARE", 0.06)],
)
def test_a_changed_constant_is_noticed(name, constant, value, monkeypatch):
    monkeypatch.setattr(f"regionmill.tasks.{name}.{constant}", value)
    golden = json.loads(path_of(name).read_text())
    assert agreement(golden["results"], results(name)) < MIN_AGREEMENT[name]
