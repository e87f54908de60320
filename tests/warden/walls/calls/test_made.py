"""What a session made, and what it only moved there."""

from deedboxd.warden.walls.calls.made import Made


def test_a_users_file_in_a_made_folder_stays_the_users_with_all_above_and_below_it():
    made = Made()
    made.add("/p/out")
    for number in range(20_000):
        made.moved(f"/p/{number}", f"/p/out/kept/{number}", replaces=False)
    paths = (
        "/p/out",
        "/p/out/kept",
        "/p/out/kept/7",
        "/p/out/kept/7/a",
        "/p/out/kept/new",
        "/p/out/b",
        "/p/c",
    )
    assert [path for path in paths if made.has(path)] == ["/p/out/kept/new", "/p/out/b"]
