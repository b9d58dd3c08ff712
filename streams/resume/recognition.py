"""Finds the learnt stretch that an input's rows repeat. It refuses rows that repeat one only in part."""

import enum
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from evermeans.errors import InputError
from evermeans.streams.readers import byte_strings
from evermeans.streams.resume import resemblance
from evermeans.streams.resume.fingerprints import HEAD_ROWS, TAIL_ROWS, TOKEN, Sums, as_tokens, next_mark
from evermeans.streams.resume.preview import Preview
from evermeans.streams.resume.resemblance import Tokens, common_start, distinct_rows, tokens_in
from evermeans.streams.resume.row_hashes import hash_lines
from evermeans.streams.resume.stretches import Catalogue, Stretch

VARIED_ROWS = 8  # different ones; unrelated inputs may have fewer in common, as when both start idle
MOST_MOVED = HEAD_ROWS // 2  # rows lost or gained at the start, that a whole head would show


class Fit(enum.Enum):
    """A fit says how much of a stretch the input has."""

    WHOLE = enum.auto()
    LAST_LINE_COMPLETED = enum.auto()
    CUT_SHORT = enum.auto()
    EDITED = enum.auto()


class Match(NamedTuple):
    """A match is a stretch that the input repeats, and how well."""

    stretch: Stretch
    fit: Fit
    variety: int  # how many different rows the input has in the stretch's place, up to VARIED_ROWS

    @property
    def is_proof(self) -> bool:
        """Tell whether the rows can only have come from the stretch's input."""
        return self.fit is not Fit.EDITED and self.variety == VARIED_ROWS


class Recognition:
    """This compares an input's rows, from row `start` on, with the stretches of a catalogue."""

    def __init__(self, preview: Preview, start: int, name: str, catalogue: Catalogue) -> None:
        self._preview = preview
        self._source = preview.given.source
        self._start = start
        self._name = name
        self._catalogue = catalogue
        self._last_mark = Sums()  # that the rows share with any stretch
        self.repeated = self._follow_rows()  # the stretches that the rows start with, the best first

    def match(self, may_match: Callable[[Match], bool], refuses_edits: bool) -> Match | None:
        """Return the best match among those that `may_match` lets by, or None if the rows are new."""
        best = next((match for match in self.repeated if may_match(match)), None)
        # A live pipe is judged by what it has brought, and is not waited for.
        self._preview.has(self._start + (1 if self._source.is_live else HEAD_ROWS))
        head = self._tokens(0, HEAD_ROWS)
        if not len(head) or (self._start and distinct_rows(head) < VARIED_ROWS):
            return best
        alike = self._catalogue.alike(None if self._start else self._name, self._last_mark, head.tobytes())
        longer = [stretch for stretch in alike if not best or _goes_on_from(stretch, best.stretch)]
        if best and not self._start and self._name in best.stretch.names:  # it is no cut or edit of another file
            longer = [stretch for stretch in longer if self._name in stretch.names]
        for stretch in longer:
            if self._is_cut_short(stretch, head) and may_match(cut := self._as_match(stretch, Fit.CUT_SHORT)):
                if not self._source.is_repeatable:
                    raise self._preview.ends_too_soon(stretch.rows, self._start)
                return cut
        for stretch in longer if refuses_edits else ():
            if self._is_edited(stretch, head) and may_match(self._as_match(stretch, Fit.EDITED)):
                raise self._refusal(stretch, head)
        return best

    def _follow_rows(self) -> list[Match]:
        """Read on for as long as any stretch could still be the same, however many of them there are."""
        sums = Sums()
        reach = 1
        found = self._ending_at(sums)
        while sums.rows < reach:
            mark = next_mark(sums.rows)
            rows = min(mark, self._catalogue.next_length(sums.rows) or mark)
            if not self._preview.has(self._start + rows):
                break
            sums = self._preview.summed(self._start, sums, rows)
            if rows == mark and (reach := self._catalogue.reach(sums)):
                self._last_mark = sums
            found += self._ending_at(sums)
        return sorted(found, key=self._rank, reverse=True)

    def _rank(self, match: Match) -> tuple[int, bool, bool]:
        return match.stretch.rows, match.fit is Fit.WHOLE, self._name in match.stretch.names

    def _ending_at(self, sums: Sums) -> list[Match]:
        stretches = self._catalogue.ending_at(sums) if sums.rows else self._latest_if_one_open_line()
        variety = self._variety(0, sums.rows) if stretches else 0
        return [
            Match(stretch, Fit.WHOLE if stretch.rows == sums.rows else Fit.LAST_LINE_COMPLETED, variety)
            for stretch in stretches
            if stretch.rows == sums.rows or self._completes(stretch)
        ]

    def _latest_if_one_open_line(self) -> list[Stretch]:
        """Return the latest stretch of this name, if it is just one open line.

        Half a line could start any input, so only its name can tell that it has been completed.
        """
        latest = [] if self._start else self._catalogue.named(self._name)[-1:]
        return [stretch for stretch in latest if stretch.open_line and stretch.rows == 1]

    def _completes(self, stretch: Stretch) -> bool:
        """Tell whether the row in the place of the stretch's open line is that line, grown longer."""
        half = stretch.open_line
        row = self._start + stretch.rows - 1
        assert half
        if not self._preview.has(row + 1) or self._preview.hashes(row, row + 1)[0] == half.hash:
            return False
        if not half.is_learnt:
            return True
        line = self._preview.line(row)[0]
        return bool(hash_lines(byte_strings.from_bytes([line[: half.size]]))[0] == half.hash)

    def _is_cut_short(self, stretch: Stretch, head: Tokens) -> bool:
        """Tell whether the input ends within the stretch, and is seen to have the same rows until then."""
        old = tokens_in(stretch.fingerprint.head)
        same = common_start(old, head)
        if not same or same < min(len(old), len(head) - self._preview.line(self._preview.rows - 1)[1]):
            return False
        if self._preview.has(self._start + stretch.rows + 1):
            return False
        rows = self._preview.rows - self._start
        line, is_open = self._preview.line(self._preview.rows - 1)
        if rows < stretch.rows and self._is_seen_to_agree(stretch, rows):
            return True
        if not is_open or (rows == stretch.rows and stretch.open_line and len(line) >= stretch.open_line.size):
            return False
        if rows == stretch.rows:
            return stretch.fingerprint.sums.only_difference(self._sums(rows), rows - 1) is not None
        return rows > 1 and self._is_seen_to_agree(stretch, rows - 1)

    def _is_seen_to_agree(self, stretch: Stretch, rows: int) -> bool:
        """Tell whether the fingerprint has enough to vouch for that many of the first rows."""
        old = tokens_in(stretch.fingerprint.head)
        if rows <= len(old):
            return common_start(old, self._tokens(0, rows)) == rows
        return any(mark.rows == rows and mark == self._sums(rows) for mark in stretch.fingerprint.marks)

    def _is_edited(self, stretch: Stretch, head: Tokens) -> bool:
        """Tell whether nearly all the rows that can be compared are the stretch's. Idle rows alone show nothing."""
        old = tokens_in(stretch.fingerprint.head)
        starts_alike = resemblance.are_nearly_same(old, head)
        same = common_start(old, head)
        if starts_alike and (same < min(len(old), len(head)) or same == stretch.rows):
            return True
        if not resemblance.agree_in_place(old, head):
            return self._has_moved_beyond_short_head(stretch)
        if self._has_one_changed_row(stretch) or self._agrees_between_marks(stretch):
            return True
        agreed, differing = self._marks_around_difference(stretch)
        if not starts_alike and (agreed.rows <= len(old) or self._variety(0, agreed.rows) < VARIED_ROWS):
            return False
        # Half of the rows may be the same, for all that the marks can show.
        shorter = min(stretch.rows, self._preview.rows - self._start)
        if 2 * (differing.rows - 1) >= shorter or self._only_difference(agreed, differing) is not None:
            return True
        return self._has_same_end(stretch)

    def _has_moved_beyond_short_head(self, stretch: Stretch) -> bool:
        """Tell whether the stretch's last rows have moved up or down in the input.

        An earlier stretch keeps few first rows, so only its last ones show that more have gone or come before.
        """
        is_short = len(tokens_in(stretch.fingerprint.head)) < min(stretch.rows, HEAD_ROWS)
        tail = tokens_in(stretch.fingerprint.tail)
        is_own = not self._source.is_live and self._name in stretch.names
        if not (is_short and is_own and distinct_rows(tail) >= VARIED_ROWS):
            return False
        self._preview.has(self._start + stretch.rows + MOST_MOVED)
        moved = min(MOST_MOVED, stretch.rows // 2)
        nearby = self._tokens(max(stretch.rows - moved - TAIL_ROWS, 0), stretch.rows + moved)
        in_place = self._tokens(stretch.rows - TAIL_ROWS, stretch.rows)
        # An end that has not moved may be one that every export has.
        return tail.tobytes() in nearby.tobytes() and tail.tobytes() != in_place.tobytes()

    def _has_one_changed_row(self, stretch: Stretch) -> bool:
        """Tell whether the input starts with all the stretch's rows but one, however alike they are."""
        if not self._preview.has(self._start + stretch.rows):
            return False
        return self._only_difference(Sums(), stretch.fingerprint.sums) is not None

    def _agrees_between_marks(self, stretch: Stretch) -> bool:
        """Tell whether half the rows lie between marks where at most one differs, and some past the head are varied."""
        same = 0
        is_varied = False
        for before, mark in pairwise((Sums(), *stretch.fingerprint.marks, stretch.fingerprint.sums)):
            if not self._preview.has(self._start + mark.rows):
                break
            sums = self._preview.summed(self._start, before, mark.rows)
            if sums == mark or mark.only_difference(sums, before.rows) is not None:
                same += mark.rows - before.rows
                is_beyond_head = mark.rows * TOKEN.itemsize > len(stretch.fingerprint.head)
                is_varied = is_varied or (is_beyond_head and self._variety(before.rows, mark.rows) == VARIED_ROWS)
        return is_varied and 2 * same >= min(stretch.rows, self._preview.rows - self._start)

    def _has_same_end(self, stretch: Stretch) -> bool:
        if not self._source.is_live:
            self._preview.has(self._start + stretch.rows + HEAD_ROWS)
        in_place = self._tokens(max(stretch.rows - TAIL_ROWS, 0), stretch.rows)
        nearby = self._tokens(max(stretch.rows - HEAD_ROWS, 0), stretch.rows + HEAD_ROWS)
        tail = tokens_in(stretch.fingerprint.tail)
        return any(resemblance.are_nearly_same(tail, rows) for rows in (in_place, nearby))

    def _marks_around_difference(self, stretch: Stretch) -> tuple[Sums, Sums]:
        """Return the last of the stretch's marks that the rows agree with, and the next."""
        agreed = Sums()
        for mark in (*stretch.fingerprint.marks, stretch.fingerprint.sums):
            is_reached = self._preview.has(self._start + mark.rows)
            if not is_reached or self._preview.summed(self._start, agreed, mark.rows) != mark:
                break
            agreed = mark
        return agreed, mark

    def _only_difference(self, agreed: Sums, differing: Sums) -> int | None:
        """Return the row between those marks that differs, if just one does."""
        return differing.only_difference(self._preview.summed(self._start, agreed, differing.rows), agreed.rows)

    def _refusal(self, stretch: Stretch, head: Tokens) -> InputError:
        old = tokens_in(stretch.fingerprint.head)
        row = common_start(old, head)
        place = "this row differs"
        if row == min(len(old), len(head)):
            agreed, differing = self._marks_around_difference(stretch)
            if not self._preview.has(self._start + differing.rows):
                return self._preview.ends_too_soon(stretch.rows, self._start)
            only = self._only_difference(agreed, differing)
            row = agreed.rows if only is None else only
            if only is None:
                place = f"some of the {differing.rows - row:,} rows from here on differ"
        cause = (
            f"{place} from what was learnt, and most of the others would count twice. Undo the change, and give new "
            "rows in another file; or start a new state. If it is all new input, give it alone with --again."
        )
        return self._preview.error(cause, self._start + row)

    def _as_match(self, stretch: Stretch, fit: Fit) -> Match:
        return Match(stretch, fit, self._variety(0, stretch.rows))

    def _variety(self, first: int, stop: int) -> int:
        return self._preview.distinct_rows(self._start + first, self._start + stop, VARIED_ROWS)

    def _tokens(self, first: int, stop: int) -> Tokens:
        return tokens_in(as_tokens(self._preview.hashes(self._start + first, self._start + stop)))

    def _sums(self, rows: int) -> Sums:
        return self._preview.summed(self._start, Sums(), rows)


def _goes_on_from(stretch: Stretch, short: Stretch) -> bool:
    """Tell whether the short one is just the first few rows of the other, so that a match with it settles nothing."""
    head = tokens_in(stretch.fingerprint.head)
    rows = short.whole_lines.rows
    return stretch is not short and rows < len(head) and common_start(head, tokens_in(short.fingerprint.head)) >= rows
