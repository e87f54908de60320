"""What watching costs real work."""

import socket
import sys
import threading

from benchmarks.bench import in_turns, ratio, row

_PROGRAM = """\
#include <algorithm>
#include <iostream>
#include <map>
#include <regex>
int main(int count, char **words) {
    std::map<std::string, int> seen;
    for (int i = 0; i < count; i++) seen[std::regex_replace(words[i], std::regex("a+"), "b")]++;
    std::cout << seen.size();
}
"""
_HEAD = 'import json, pytest\n@pytest.mark.parametrize("size", range(25))\n'
_VALUE = "{str(key): list(range(key)) for key in range(size * 4)}"
_TESTS = {
    "plain": f"def test_it(size):\n    assert json.loads(json.dumps(value := {_VALUE})) == value\n",
    "files": f"""def test_it(size, tmp_path):
    (tmp_path / "value.json").write_text(json.dumps(value := {_VALUE}))
    assert json.loads((tmp_path / "value.json").read_text()) == value
""",
}
_DOWNLOAD_BYTES = 2 << 30


def compile_large(bench):
    bench.write("main.cpp", _PROGRAM)
    text = "g++ -O1 main.cpp -o main"
    times = in_turns({"bare": bench.bare(text), "ours": bench.sdk(text, undoable=True)}, 9, warm_up=1)
    yield ratio("A C++ compile", times["ours"], times["bare"], 1.15)


def tests(bench):
    for number in range(20):
        for kind, test in _TESTS.items():
            bench.write(f"{kind}/test_{number}.py", _HEAD + test)
    pytest = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q --basetemp /tmp/pytest"
    for name, text, target in (
        ("pytest, 500 short tests", f"{pytest} plain", 1.15),
        ("pytest, 500 short tests that each make files", f"{pytest} files", 1.35),
    ):
        times = in_turns({"bare": bench.bare(text), "ours": bench.sdk(text)}, 9, warm_up=1)
        yield ratio(name, times["ours"], times["bare"], target)


def grep(bench):
    text = "".join(f"def function_{line}(value):\n    return value * {line}\n\n" for line in range(180))
    for number in range(25_000):
        bench.write(f"src/{number // 500}/{number // 25}/module_{number}.py", text)
    writes = bench.write(bench.root / "writes.toml", '[files]\nwatch = "writes"\nhide = [".env"]\n')
    search = "! grep -r needle src"
    actions = {
        "bare": bench.bare(search),
        "all": bench.sdk(search),
        "writes": bench.sdk(search, "writes", profile=writes),
    }
    times = in_turns(actions, 11, warm_up=1)
    yield ratio("grep -r, 25,000 files of 8 KB, watching all", times["all"], times["bare"], 3)
    yield ratio("grep -r, watching writes", times["writes"], times["bare"], 1.1)
    search = "rg needle src; [ $? = 1 ]"
    times = in_turns({"bare": bench.bare(search), "all": bench.sdk(search)}, 11, warm_up=1)
    yield ratio("ripgrep, the same files, watching all", times["all"], times["bare"], 3)


def _serve(listener):
    block = bytes(1 << 20)
    while True:
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % _DOWNLOAD_BYTES)
            for _ in range(_DOWNLOAD_BYTES // len(block)):
                connection.sendall(block)


def download(bench):
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    threading.Thread(target=_serve, args=[listener], daemon=True).start()
    bench.profile(f'[network]\nallow = ["big.test:{port}"]\nhosts = {{ "big.test" = "127.0.0.1" }}\n')
    actions = {
        "direct": bench.process("curl", "-sSf", "-o", "/dev/null", f"http://127.0.0.1:{port}/"),
        "gateway": bench.sdk(f"curl -sSf -o /dev/null http://big.test:{port}/"),
    }
    times = in_turns(actions, 5, warm_up=1)
    speed = times["direct"] / times["gateway"]
    detail = " / ".join(f"{_DOWNLOAD_BYTES / times[name] / 1e6:.0f}" for name in ("gateway", "direct"))
    yield row("A download's speed / direct loopback", f"{speed:.2f}x", detail + " MB/s", "0.4x", speed >= 0.4)
