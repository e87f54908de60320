"""A project's records: which runs an undo takes back, and what they add up to together."""

import heapq
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.host.undo import store
from deedboxd.host.undo.store import Header, Record, Summary
from deedboxd.policy.output_names import is_git_index
from deedboxd.policy.undo.lines import Entry, Same, Seen, Stamp
from deedboxd.policy.undo.replay import Replay


class Past(Struct, frozen=True, eq=False):
    """A run or an undo that has a record."""

    record: Record
    header: Header
    summary: Summary
    # True while it has processes.
    live: bool

    @property
    def run(self) -> str:
        return self.header.run

    def overlaps(self, other: "Past") -> bool:
        return self.summary.first <= other.summary.last and other.summary.first <= self.summary.last


class History:
    def __init__(self, folder: str, summary_so_far: Callable[[str], Summary | None]) -> None:
        """`summary_so_far` serves the runs that still have processes."""
        self.folder = folder
        found = []
        for record in store.records(folder):
            header, summary = record.header(), record.summary()
            so_far = None if summary or not header else summary_so_far(record.run)
            # It may have ended between the two looks.
            summary = summary or so_far or record.summary()
            if header and header.saves and summary:
                found.append(Past(record, header, summary, live=so_far is not None))
        # Oldest first, by their first changes: a server that keeps writing does not stay the last run.
        self.all = sorted(found, key=lambda past: past.summary.first)
        finished = [past for past in self.all if not past.summary.interrupted]
        self.undone_by = {run: past for past in finished for run in past.header.undoes}

    def standing(self) -> list[Past]:
        """The runs whose changes are in force."""
        runs = (past for past in self.all if past.header.kind != "undo" and not past.summary.interrupted)
        return [past for past in runs if past.run not in self.undone_by]

    def last(self) -> Past:
        changing = [past for past in self.standing() if past.summary.counts]
        if not changing:
            raise Refusal("no run has changes in this project that can be undone")
        return changing[-1]

    def named(self, run: str) -> Past:
        found = next((past for past in self.all if past.run == run), None)
        if not found or not found.summary.counts:
            raise Refusal(f"run {run} changed nothing")
        return found

    def choose_last(self) -> list[Past]:
        """What a plain `deedbox undo` takes back: the last run, and the parallel ones that built on it."""
        unfinished = [p for p in self.all if p.summary.interrupted and p.run not in self.undone_by]
        for past in unfinished[::-1]:
            targets = [p for p in self.all if p.run in past.header.undoes and p.run not in self.undone_by]
            if targets:
                return self._completed(targets)
        chosen = [self.last()]
        joinable = [past for past in self.standing() if not past.live]
        while any(past not in chosen and past.overlaps(each) for past in joinable for each in chosen):
            crossing = self.replay(chosen)[1]
            more = [past for past in joinable if past.run in crossing]
            if not more:
                break
            chosen += more
        return self._completed(chosen)

    def choose_run(self, run: str) -> list[Past]:
        past = self.named(run)
        if past.summary.interrupted and run not in self.undone_by:
            raise Refusal(f"{run} is an undo that did not finish. Finish it first with: deedbox undo")
        while past.run in self.undone_by:
            undo = self.undone_by[past.run]
            # An undo that was undone has put the run's changes back, under the name of the redo.
            if undo.run not in self.undone_by or len(undo.header.undoes) > 1:
                raise Refusal(f"{run} is undone already. To take that back: deedbox undo --run {undo.run}")
            past = self.undone_by[undo.run]
        return self._completed([past])

    def choose_session(self, session: str) -> list[Past]:
        chosen = [past for past in self.standing() if past.header.session == session]
        if not any(past.summary.counts for past in chosen):
            raise Refusal(f"no run of the session {session!r} has changes that can be undone")
        return self._completed(chosen)

    def _completed(self, chosen: list[Past]) -> list[Past]:
        """Adds the undos that stopped midway: those of these runs, and those that one of them finished."""
        runs = {past.run for past in chosen}
        absorbed = {run for past in chosen for run in past.header.undoes}
        for past in self.all:
            is_pending = past.run not in self.undone_by and not runs.isdisjoint(past.header.undoes)
            if past.summary.interrupted and (is_pending or past.run in absorbed):
                runs.add(past.run)
        return [past for past in self.all if past.run in runs]

    @cached_property
    def _stands_for(self) -> dict[Stamp, Stamp]:
        undos = (past.record for past in self.all if past.header.kind != "run")
        return {
            line.new: line.old for record in undos for line in record.lines("ends") if isinstance(line, Same)
        }

    def original(self, stamp: Stamp) -> Stamp:
        """The version that a file stands for, if undos brought it back."""
        seen = set()
        while stamp in self._stands_for and stamp not in seen:
            seen.add(stamp)
            stamp = self._stands_for[stamp]
        return stamp

    def replay(self, chosen: list[Past]) -> tuple[Replay, set[str]]:
        """The runs' joint effect, and the other runs that changed the same things while these went on."""
        others = [p for p in self.all if p not in chosen and any(p.overlaps(each) for each in chosen)]
        streams = [_timed(past, name) for past in chosen + others for name in ("journal", "ends")]
        lives = {p.run: (p.summary.first, sys.maxsize if p.live else p.summary.last) for p in chosen}
        replay = Replay(self.original, lives)
        own, crossing, stages = set(chosen), set(), any(past.summary.stages for past in chosen)
        for line, past in heapq.merge(*streams, key=lambda item: item[0].time):
            if isinstance(line, Seen):
                if past in own:
                    replay.see(line)
                elif replay.is_written_on(line):
                    crossing.add(past.run)
            elif past in own:
                replay.apply(past.run, line)
            elif is_git_index(os.fsdecode(line.destination)) and not (stages and past.summary.stages):
                replay.overtake(line)  # a refresh of git's index builds on nothing
            elif replay.overtake(line):
                crossing.add(past.run)
        return replay, crossing

    def entries(self, pasts: Iterable[Past]) -> Iterator[tuple[Past, Entry]]:
        for past in pasts:
            yield from ((past, line) for line in past.record.lines("journal") if isinstance(line, Entry))


def _timed(past: Past, name: str) -> Iterator[tuple[Entry | Seen, Past]]:
    return ((line, past) for line in past.record.lines(name) if isinstance(line, Entry | Seen))
