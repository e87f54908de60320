import pytest

from deedboxd.config.daemon_settings import Settings, SettingsFile, parse_settings
from deedboxd.errors import Refusal


def test_a_file_from_windows_reads_like_a_clean_one():
    assert parse_settings(b"\xef\xbb\xbf[log]\r\nkeep_days = 7\r\n", "f").log.keep_days == 7


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[log]\nkeep_day = 1", "keep_day"),
        (b"[log]\nmax_megabytes = 0", "log.max_megabytes"),
        (b"[otlp]\nendpoint = 'collector:4318'", "otlp.endpoint"),
        (b"version = 2\n[new]", "version 2"),
        (b"[log", "Expected"),
        ("[log]".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_file(content, cause):
    with pytest.raises(Refusal, match=f"daemon.toml.*{cause}"):
        parse_settings(content, "daemon.toml")


def test_a_change_applies_at_the_next_read(tmp_path):
    file = SettingsFile(str(tmp_path))
    assert file.read() == Settings()
    for days in (1, 22):
        (tmp_path / "daemon.toml").write_text(f"[log]\nkeep_days = {days}")
        assert file.read().log.keep_days == days


def test_a_link_that_leads_nowhere_is_not_taken_for_no_settings(tmp_path):
    file = SettingsFile(str(tmp_path))
    file.read()
    (tmp_path / "daemon.toml").symlink_to("moved.toml")
    with pytest.raises(Refusal, match=r"link to moved\.toml, which does not exist"):
        file.read()
