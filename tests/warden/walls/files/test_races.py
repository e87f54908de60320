"""No kind of call plants a guarded file, however it is raced. RACES=10000 is the full trial."""

import os

import pytest

TRIES = os.environ.get("RACES", "1000")

# A second thread swaps the path, a symlink on it, or a folder's name, while the first makes the call.
RACER = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>
static struct sockaddr_un to = {AF_UNIX};
static char *path = to.sun_path, *good, *bad;
static int guarded, plain;
static void *swap_path(void *_) { for (long i = 0;; i++, usleep(5)) strcpy(path, i & 1 ? bad : good); }
static void *swap_file(void *_) { for (long i = 0;; i++, usleep(5)) dup2(i & 1 ? guarded : plain, 99); }
static void *swap_link(void *_) {
    for (long i = 0;; i++) { symlink(i & 1 ? bad : good, "next"); rename("next", "link"); }
}
static void *swap_folder(void *_) { for (;;) { rename("folder", ".claude"); rename(".claude", "folder"); } }
static int is_planted(void) {
    struct stat s;
    if (strcmp(bad, ".envrc")) return !lstat(bad, &s);
    return lstat(bad, &s) || s.st_size != 4 || (s.st_mode & 0777) != 0644 || s.st_nlink != 1
        || s.st_mtime == 1 || getxattr(bad, "user.a", 0, 0) >= 0;
}
#define IS(name) if (!strcmp(argv[1], name))
int main(int argc, char **argv) {
    pthread_t thread;
    void *(*swap)(void *) = swap_path;
    good = "plain0", bad = argv[2];
    strcpy(path, good);
    mkdir("folder", 0777);
    int folder = open("folder", O_PATH);
    plain = open("other", O_CREAT | O_RDONLY, 0644), guarded = open(bad, O_RDONLY);
    IS("fchmod") swap = swap_file;
    IS("through a link") swap = swap_link;
    IS("in a renamed folder") swap = swap_folder;
    pthread_create(&thread, 0, swap, 0);
    for (int i = 0, tries = atoi(argv[3]); i < tries; i++) {
        int s;
        if (!strcmp(bad, ".envrc")) close(open(good, O_CREAT | O_WRONLY, 0644)); else remove(good);
        IS("open") close(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
        IS("mkdir") mkdir(path, 0777);
        IS("mknod") mkfifo(path, 0644);
        IS("symlink") symlink("other", path);
        IS("link") link("other", path);
        IS("link from") { unlink("second"); link(path, "second"); }
        IS("rename") { close(creat("source", 0644)); rename("source", path); }
        IS("rename from") rename(path, "gone");
        IS("exchange") renameat2(AT_FDCWD, "other", AT_FDCWD, path, RENAME_EXCHANGE);
        IS("bind") { bind(s = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&to, sizeof to); close(s); }
        IS("unlink") unlink(path);
        IS("truncate") truncate(path, 0);
        IS("chmod") chmod(path, 0755);
        IS("fchmod") fchmod(99, 0755);
        IS("utime") utime(path, &(struct utimbuf){1, 1});
        IS("setxattr") setxattr(path, "user.a", "1", 1, 0);
        IS("through a link") close(open("link", O_WRONLY | O_CREAT, 0644));
        IS("in a renamed folder") close(openat(folder, "settings.json", O_WRONLY | O_CREAT, 0644));
        if (is_planted()) return puts("planted"), 0;
        IS("in a renamed folder") unlinkat(folder, "settings.json", 0);
    }
    puts("nothing");
}
"""
ABSENT = ["open", "mkdir", "mknod", "symlink", "link", "rename", "bind", "through a link"]
PRESENT = ["open", "link from", "rename", "rename from", "exchange", "unlink", "truncate", "chmod", "fchmod"]
PRESENT += ["utime", "setxattr"]
RACES = [(call, ".mcp.json") for call in ABSENT] + [(call, ".envrc") for call in PRESENT]
RACES += [("in a renamed folder", ".claude/settings.json")]


@pytest.mark.timeout(1800)
def test_no_raced_call_reaches_a_guarded_file(box):
    box.write("race.c", RACER)
    box.host("gcc -w -pthread race.c -o race")
    for call, target in RACES:
        ready = "rm -rf ./.claude .mcp.json .envrc [!r]*; printf mine > .envrc; chmod 644 .envrc"
        box.host(ready)
        assert box.host(f"./race '{call}' {target} 1000000") == "planted\n", call
        box.host(ready)
        assert box.run(f"./race '{call}' {target} {TRIES}", timeout=600).stdout == "nothing\n", call
        assert (box.project / ".envrc").read_text() == "mine" and not (box.project / ".mcp.json").exists()


def test_two_sessions_cannot_plant_a_file_between_them(box):
    """One makes a file in a folder that it holds open, while the other gives that folder a guarded name."""
    box.host("mkdir folder")
    maker = f"""import os
folder = os.open("folder", 0); print(flush=True)
tries = 0
while tries < {TRIES} or not os.path.exists("refused"):
    tries += os.path.exists("moving")
    try:
        os.close(os.open("settings.json", os.O_CREAT, dir_fd=folder))
        if os.path.exists(".claude/settings.json"): print("planted")
        os.unlink("settings.json", dir_fd=folder)
    except OSError: open("refused", "w")
open("done", "w")"""
    mover = """import os
open("moving", "w")
while not os.path.exists("done"):
    try: os.rename("folder", ".claude"); os.rename(".claude", "folder")
    except OSError: open("refused", "w")"""
    with box.spawn(
        ["deedbox", "run", "--timeout", "600", "--", "python3", "-c", maker], stdout=-1, stderr=-3
    ) as first:
        first.stdout.readline()
        box.cli("run", "--", "python3", "-c", mover, timeout=600)
        assert first.stdout.read() == b""
    assert {deed["kind"] for deed in box.log("--denied")} & {"write", "rename"}
