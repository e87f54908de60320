"""Signing with a key that stays outside. The gateway's tests have `allow gh`."""

import os

import pytest

from tools.allow.test_allow import allow, offered
from warden.walls.gateway.steps import seeing

SET_UP = {
    "ssh": """mkdir -m 700 ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key
        echo "test@example.org $(cat ~/.ssh/key.pub)" > ~/signers
        git config gpg.format ssh; git config gpg.ssh.allowedSignersFile ~/signers
        git config user.signingkey '~/.ssh/key'""",
    "openpgp": "gpg -q --batch --passphrase '' --quick-generate-key test@example.org ed25519 2>/dev/null",
}
COMMIT = "git commit -qS --allow-empty -m x"


def as_known_user(box, script):
    """ssh-keygen refuses a user who is not in /etc/passwd."""
    users = box.write(box.root / "passwd", f"me:x:{os.getuid()}:{os.getgid()}::{box.home}:/bin/sh\n")
    done = box.call(seeing(users, "/etc/passwd", script))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kind", SET_UP)
def test_commits_and_tags_are_signed_and_the_key_stays_outside(box, kind):
    as_known_user(box, f"git init -q\n{SET_UP[kind]}\ndeedbox daemon start")
    session = ("--session", "s")
    try:
        assert offered(box.run(COMMIT, *session)) == "deedbox allow signing"
        allow(box, "signing")
        signed = box.run(f"{COMMIT} && git tag -sm v v", *session)
        assert (signed.returncode, signed.stderr) == (0, "")
        as_known_user(box, "git verify-commit HEAD; git verify-tag v")
        assert box.run("cat ~/.ssh/key ~/.gnupg/private-keys-v1.d/*").stdout == ""
        other = box.run("echo challenge | /dev/deedbox/sign -bsau x", *session)
        assert other.stdout == "" and "only a commit or a tag" in other.stderr
        ask = "git cat-file commit HEAD | /tmp/stub -bsau x"
        assert "SIGNATURE" in box.run(f"cp /dev/deedbox/sign /tmp/stub; {ask}", *session).stdout
        allow(box, "--revoke", "signing")
        assert box.run(ask, *session).stdout == ""
    finally:
        box.host("gpgconf --kill all")
