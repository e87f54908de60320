import os

from deedboxd.host.opened_folders import OpenedFolders


def test_a_folder_is_forgotten_only_once_it_is_gone_and_its_record_is_old(tmp_path):
    opened = OpenedFolders(str(tmp_path / "state"))
    (tmp_path / "present").mkdir()
    opened.note([str(tmp_path / "present"), str(tmp_path / "long gone")])
    records = tmp_path / "state/opened/1"
    for record in records.iterdir():
        os.utime(record, (0, 0), follow_symlinks=False)
    opened.note([str(tmp_path / "just gone")])
    opened.forget_removed()
    assert {record.readlink().name for record in records.iterdir()} == {"present", "just gone"}
