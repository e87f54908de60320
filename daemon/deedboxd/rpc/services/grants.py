"""The Grants service, behind `deedbox allow`."""

import os
from collections.abc import Iterable

import grpc

from deedbox.api.text import printable
from deedbox.api.v1 import common_pb2, grants_pb2, grants_pb2_grpc
from deedboxd.config.grants import as_setting
from deedboxd.errors import Refusal
from deedboxd.host.project_root import project_for
from deedboxd.policy.deeds import Grant
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.wire import read_context
from deedboxd.tools.allow import granting
from deedboxd.tools.allow.offer import Offer
from deedboxd.tools.allow.offers import Offers
from deedboxd.tools.allow.refused import last_refused


class Grants(grants_pb2_grpc.GrantsServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def ProposeGrant(
        self, request: grants_pb2.ProposeGrantRequest, _: grpc.ServicerContext
    ) -> grants_pb2.Offers:
        offers = self._offers(request.context)
        if not request.HasField("word"):
            return _message(offers, last_refused(self._daemon, offers) + offers.held.offers())
        return _message(offers, [offers.for_word(os.fsdecode(request.word.text), request.word.key)])

    def AcceptOffer(
        self, request: grants_pb2.AcceptOfferRequest, _: grpc.ServicerContext
    ) -> grants_pb2.AcceptOfferResponse:
        offers = self._offers(request.context)
        if request.once and (request.offer.held or request.shared):
            raise Refusal("a held change or a shared grant lasts, so leave out --once")
        if request.offer.held:
            offers.held.apply(set(request.offer.held))
            others = ", ".join(offer.command for offer in offers.held.offers())
            return grants_pb2.AcceptOfferResponse(note=others and f"More is held: {others}")
        settings = [as_setting(Grant(item.key, item.value)) for item in request.offer.items]
        if request.once:
            granting.grant_once(offers, self._daemon.brief_grants, settings)
            return grants_pb2.AcceptOfferResponse()
        note = granting.grant(offers, settings, shared=request.shared)
        return grants_pb2.AcceptOfferResponse(note=printable(note))

    def ListGrants(self, request: grants_pb2.ListGrantsRequest, _: grpc.ServicerContext) -> grants_pb2.Offers:
        offers = self._offers(request.context)
        return _message(offers, granting.granted(offers, self._daemon.brief_grants))

    def RevokeGrant(
        self, request: grants_pb2.RevokeGrantRequest, _: grpc.ServicerContext
    ) -> grants_pb2.Offers:
        offers = self._offers(request.context)
        word = os.fsdecode(request.word.text)
        return _message(offers, granting.revoke(offers, self._daemon.brief_grants, word, request.word.key))

    def _offers(self, message: common_pb2.Context) -> Offers:
        context = read_context(message)
        return Offers(project_for(context), context, self._daemon.folders)


def _message(offers: Offers, found: Iterable[Offer]) -> grants_pb2.Offers:
    return grants_pb2.Offers(project=os.fsencode(offers.project.root), offers=map(_offer_message, found))


def _offer_message(offer: Offer) -> grants_pb2.Offer:
    return grants_pb2.Offer(
        items=(grants_pb2.ProfileItem(key=each.key, value=str(each.value)) for each in offer.settings),
        opens=printable(offer.opens),
        command=offer.command,
        warning=printable(offer.warning),
        link=printable(offer.link),
        diff=offer.diff,
        held=offer.held,
    )
