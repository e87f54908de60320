import pytest

from deedbox.api.v1 import common_pb2
from deedboxd.config import load as loading
from deedboxd.errors import Refusal
from deedboxd.runs.wire import read_context
from scratch_user import standing, values


def test_an_inline_policy_and_named_variables_stay_under_the_ceiling(box, monkeypatch):
    monkeypatch.setattr(loading, "CEILING", str(box.root / "ceiling.toml"))

    def load(policy):
        message = common_pb2.Context(
            root=bytes(box.project), policy=policy, variables=[b"A_KEY=1", b"B_KEY=2"]
        )
        context = read_context(message)
        return loading.load_profile(context.project, context, standing(box)[2])

    wide = '{"network": {"allow": ["b.test"]}}'
    assert (values(load(wide).network.allow), values(load(wide).env.passed)) == (
        ["b.test"],
        ["A_KEY", "B_KEY"],
    )
    box.write(
        "../ceiling.toml", '[network]\nallow = ["a.test"]\n[env]\npass = ["A_*"]\n[limits]\ntimeout = 5'
    )
    with pytest.raises(Refusal, match=r"(?s)ceiling.*b\.test.*the inline policy"):
        load(wide)
    profile = load('{"network": {"allow": ["a.test"]}, "limits": {"timeout": 60}}')
    assert (values(profile.env.passed), profile.limits.timeout) == (["A_KEY"], 5)
    for broken in ("[]", "{", '{"a":' * 100_000, '{"files": {"hide": ["\\ud800"]}}'):
        with pytest.raises(Refusal, match="the inline policy"):
            load(broken)
