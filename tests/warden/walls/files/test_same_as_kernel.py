"""The calls that the warden makes for a run end as the kernel's own do."""

import os
import shutil
import sys
from pathlib import Path

import pytest

# A run has no capability, so outside root must go without too.
POWERLESS = "setpriv --bounding-set -all --inh-caps -all " if os.getuid() == 0 else ""


def both(box, text, top="in"):
    """What the text prints outside, and inside, each in a folder of its own."""
    box.host("mkdir -p out/a/b/c/d/here in/a/b/c/d/here")
    enter = f"mkdir -p {top}/a/b/c/d/here; cd {top}/a/b/c/d/here"
    box.write("script.sh", text)
    outside = box.call(["bash", "-c", f"cd out/a/b/c/d/here; {POWERLESS} bash {box.project}/script.sh 2>&1"])
    return outside.stdout, box.run(f"{enter}; bash {box.project}/script.sh 2>&1").stdout


@pytest.mark.parametrize("top", ["in", "/tmp/own"], ids=["in the project", "in the session's /tmp"])
def test_random_sequences_of_calls_end_alike(box, top):
    shutil.copy(Path(__file__).with_name("random_calls.py"), box.project)
    seeds = os.environ.get("SEEDS", "1 8")
    program = f"{sys.executable} -IS {box.project}/random_calls.py"
    text = f"for n in $(seq {seeds}); do echo seed $n; mkdir $n; (cd $n; {program} $n 600); rm -rf ./*; done"
    outside, inside = both(box, text, top)
    assert outside.count("ENOENT") > 100 and outside.count(" None") > 100 and "Traceback" not in outside
    differing = [
        pair for pair in zip(outside.splitlines(), inside.splitlines(), strict=False) if len(set(pair)) > 1
    ]
    assert differing[:3] == [] and outside == inside


SCRIPTS = {
    "a folder moves with a closed one in it": "mkdir -p d/e; chmod 0 d/e; mv d f; ls f; chmod 700 */e",
    "a FIFO's writer waits for its reader": "mkfifo f; (echo late > f) & sleep .2; echo first; cat f; wait",
    "a signal ends that wait": "mkfifo f; timeout 3 dash -c 'trap \"echo caught\" TERM; echo > f'; echo $?",
    "streams by name": "echo a > /dev/stdout; echo b >> /dev/stderr; echo c | tee /dev/fd/1 | cat",
    "a file by its descriptor": "exec 3> f; rm f; echo kept > /dev/fd/3; cat /dev/fd/3; chmod 600 /dev/fd/3",
    "one whose folder is now a file": "mkdir d; exec 3> d/f; rm -r d; : > d; chmod 600 /dev/fd/3; echo $?",
    "no terminal": "setsid -w sh -c 'echo a > /dev/tty' 2>&1 | sed 's/.*: //'",
    "a terminal of its own": "script -qc 'echo shown > /dev/tty' /dev/null </dev/null",
    "its own entry in /proc": "echo -n renamed > /proc/self/comm; cat /proc/$$/comm",
    "a default ACL beats the umask": "mkdir d; setfacl -dm o::rw d; umask 077; touch d/f f; stat -c %a d/f f",
    "a new program runs at once": "for n in $(seq 50); do cp /bin/true t; ./t || echo busy; done; echo done",
    "a limit on size": "ulimit -f 1; : > f; python3 -c 'import os; os.truncate(\"f\", 9999)' 2>&1 | tail -1",
    "too many open files": "ulimit -n 4; exec 3> a; bash -c 'echo > b' 2>&1 | wc -l",
    "a process that is not dumpable": """python3 -c 'import ctypes, os
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
open("/dev/stdout", "w").write("out")
os.mkdir("d"); os.mkdir("e", dir_fd=os.open("d", 0)); print(os.listdir("d"))' | cat""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_special_files_behave_alike(box, name):
    outside, inside = both(box, SCRIPTS[name])
    assert outside and inside == outside


def test_a_glob_loses_no_file_to_a_signal(box):
    box.host("mkdir d; touch d/1 d/2 d/3")
    box.write(
        "glob.sh", "for i in $(seq 500); do /bin/true & set -- d/*; [ $# = 3 ] || echo wrong; done; echo end"
    )
    assert box.run("dash glob.sh").stdout == "end\n"
