"""deedbox allow: lets this project's runs do one more thing."""

import argparse
import os
import sys
import termios

from deedbox.api import DeedboxError
from deedbox.api.text import printable
from deedbox.api.v1 import grants_pb2 as api
from deedbox.api.v1.common_pb2 import Context
from deedbox.api.v1.grants_pb2_grpc import GrantsStub
from deedbox.cli.options import add_root
from deedbox.connection import caller_context, connect

# Options that say what a word is: the profile's list, what the word is called, and the help.
_KINDS = {
    "--write": ("files.write", "PATH", "read and write this file or folder"),
    "--host": ("network.allow", "HOST", "the word is a host, though it may not look like one"),
    "--variable": ("env.pass", "NAME", "the word is a variable, though it may not look like one"),
    "--request": ("network.allow_requests", "RULE", "one more request to a host that has request rules"),
    "--ask": ("network.ask", "HOST", "ask a person before each connection to this host"),
    "--log-only": ("rules.log_only", "RULE", "let what this rule of an agent forbids pass, and log it"),
}


def main(argv: list[str]) -> int:
    options = parser().parse_intermixed_args(argv)
    words = [api.GrantWord(text=os.fsencode(word)) for word in options.words]
    for key, _, _ in _KINDS.values():
        words += (api.GrantWord(text=os.fsencode(word), key=key) for word in getattr(options, key))
    if options.list and words:
        parser().error("--list takes no other argument")
    if options.revoke and not words:
        parser().error("--revoke needs the host, path or variable to take back. See them with --list")
    with connect() as channel:
        stub, context = GrantsStub(channel), caller_context(root=options.root)
        if options.list:
            _list(stub, context)
        elif options.revoke:
            for word in words:
                _revoke(stub, context, word)
        elif words:
            return max(_allow(stub, context, word, options) for word in words)
        else:
            _go_through(stub, context, options)
    return 0


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        prog="deedbox allow",
        allow_abbrev=False,
        description="Let this project's runs do one more thing, from the next run on. The grant is yours "
        "alone, and lies outside the checkout. With no argument, go through what was last refused or held.",
    )
    made.add_argument(
        "words",
        nargs="*",
        metavar="WHAT",
        help="HOST[:PORT], localhost:PORT, a PATH to read, a VARIABLE, signing or gh",
    )
    for option, (key, name, text) in _KINDS.items():
        made.add_argument(option, dest=key, action="append", default=[], metavar=name, help=text)
    add_root(made)
    actions = made.add_mutually_exclusive_group()
    actions.add_argument("--shared", action="store_true", help="write it to .deedbox.toml, for everyone")
    actions.add_argument("--once", action="store_true", help="only for the next run, within an hour")
    actions.add_argument("--list", action="store_true", help="show this project's grants and held changes")
    actions.add_argument("--revoke", action="store_true", help="take a grant back, or drop a held change")
    return made


def _allow(stub: GrantsStub, context: Context, word: api.GrantWord, options: argparse.Namespace) -> int:
    """Returns the exit status: 1 if the person said no."""
    found = stub.ProposeGrant(api.ProposeGrantRequest(context=context, word=word))
    for offer in found.offers:
        if offer.link and not sys.stdin.isatty():
            raise DeedboxError(
                f"{offer.link} passes through a link, which a run could have made. It would let runs "
                f"{offer.opens}. If you mean that, first run: {offer.command}"
            )
        if (offer.link or offer.held) and sys.stdin.isatty():
            if not _ask(offer):
                return 1
        else:
            _show(offer)
        _accept(stub, context, found, offer, options)
    return 0


def _go_through(stub: GrantsStub, context: Context, options: argparse.Namespace) -> None:
    found = stub.ProposeGrant(api.ProposeGrantRequest(context=context))
    if not found.offers:
        print(f"In {_project(found)}, nothing is held, and no recent denial is left that a grant would lift.")
    for offer in found.offers:
        if _ask(offer):
            _accept(stub, context, found, offer, options)


def _show(offer: api.Offer) -> None:
    if offer.diff:
        print(offer.diff)
    if offer.link:
        print(f"{offer.link} passes through a link, which a run could have made.")
    if offer.warning:
        print(offer.warning)


def _ask(offer: api.Offer) -> bool:
    """Anything but a clear yes is no."""
    _show(offer)
    if sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # a key that was pressed earlier answers nothing
    print(f"{'Apply' if offer.held else 'Let runs'} {offer.opens}? [y/N] ", end="", flush=True)
    typed = sys.stdin.buffer.readline()
    if not (typed and sys.stdin.isatty()):
        print()
    if typed.strip().lower() in (b"y", b"yes"):
        return True
    print(f"Not allowed. To allow it later: {offer.command}")
    return False


def _accept(
    stub: GrantsStub, context: Context, found: api.Offers, offer: api.Offer, options: argparse.Namespace
) -> None:
    request = api.AcceptOfferRequest(context=context, offer=offer, shared=options.shared, once=options.once)
    note = stub.AcceptOffer(request).note
    granted = "The next run in {} may" if options.once else "Runs in {} may now"
    done = "Applied" if offer.held else granted.format(_project(found))
    print(f"{done} {offer.opens}. {note}".rstrip())


def _list(stub: GrantsStub, context: Context) -> None:
    found = stub.ListGrants(api.ListGrantsRequest(context=context))
    grants = [offer for offer in found.offers if not offer.held]
    print(f"Runs in {_project(found)} may:" if grants else f"{_project(found)} has no grants.")
    for offer in grants:
        print(f"  {offer.opens}" + (f"\n    {offer.warning}" if offer.warning else ""))
    for offer in found.offers:
        if offer.held:
            print(f"The host has not received {offer.opens}. To see and apply it: {offer.command}")


def _revoke(stub: GrantsStub, context: Context, word: api.GrantWord) -> None:
    for offer in stub.RevokeGrant(api.RevokeGrantRequest(context=context, word=word)).offers:
        print(f"Dropped {offer.opens}." if offer.held else f"Revoked, from the next run on: {offer.opens}.")


def _project(found: api.Offers) -> str:
    return printable(os.fsdecode(found.project))
