import pytest

from deedboxd.config import load as loading
from deedboxd.errors import Refusal
from deedboxd.runs.brief_grants import BriefGrants
from deedboxd.tools.allow import granting
from deedboxd.tools.allow.offers import Offers
from scratch_user import load, standing, values


def test_grants_stay_under_the_ceiling_even_if_it_comes_later(box, monkeypatch):
    ceiling = box.root / "ceiling.toml"
    monkeypatch.setattr(loading, "CEILING", str(ceiling))
    offers = Offers(*standing(box))
    made = [offers.for_word(host).settings[0] for host in ("a.test", "b.test")]
    granting.grant(offers, made, shared=False)
    assert values(load(box).network.allow) == ["a.test", "b.test"]
    box.write(ceiling, '[network]\nallow = ["a.test"]\n')
    assert values(load(box).network.allow) == ["a.test"]
    assert ["Not in force" in offer.warning for offer in granting.granted(offers, BriefGrants())] == [
        False,
        True,
    ]
    with pytest.raises(Refusal, match="ceiling"):
        granting.grant(offers, made, shared=False)


def test_a_grant_does_not_lift_a_hide_that_the_ceiling_repeats(box, monkeypatch):
    ceiling = box.root / "ceiling.toml"
    monkeypatch.setattr(loading, "CEILING", str(ceiling))
    (box.home / ".aws").mkdir()
    offers = Offers(*standing(box))
    granting.grant(offers, offers.for_word("~/.aws").settings, shared=False)
    assert "~/.aws" not in values(load(box).files.hide)
    box.write(ceiling, '[files]\nhide = ["~/.aws"]\n')
    with pytest.raises(Refusal, match=r"outranks it.*ceiling"):
        offers.for_word("~/.aws")
