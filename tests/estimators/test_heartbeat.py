"""The progress of long calls, by a clock that the tests move."""

import io
import itertools
import logging
import os
import re
import sys

import pytest

from evermeans import InputError, StreamingKMeans, heartbeat
from evermeans.streams.cli.terminal import progress

from support.samples import fingerprint, mixture

POINTS = mixture(1000, 2, 5, 2)


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def fileno(self):
        return 2

    @property
    def screen(self):
        """The lines that show, once each carriage return has had its effect."""
        lines = []
        for written in self.getvalue().split("\n"):
            line = ""
            for part in written.split("\r"):
                line = part + line[len(part) :]
            lines.append(line.rstrip())
        return lines


@pytest.fixture
def slow(monkeypatch):
    """Each look at the clock takes a second."""
    monkeypatch.setattr(heartbeat, "monotonic", itertools.count().__next__)


@pytest.fixture
def new_terminal(monkeypatch, caplog):
    def install():
        monkeypatch.setattr(sys, "stderr", terminal := Terminal())
        return terminal

    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((60, 24)))
    caplog.set_level(logging.INFO, "evermeans")
    return install


def test_a_short_call_says_nothing(new_terminal, caplog):
    terminal = new_terminal()
    StreamingKMeans(5).fit(POINTS).partial_fit(POINTS)
    assert (terminal.getvalue(), "so far" in caplog.text) == ("", False)


def test_a_long_call_logs_every_few_seconds_and_gives_the_same_bits(request, caplog, capsys):
    quick = StreamingKMeans(5).fit(POINTS)
    request.getfixturevalue("slow")
    with caplog.at_level(logging.INFO, "evermeans"):
        assert fingerprint(StreamingKMeans(5).fit(POINTS)) == fingerprint(quick)

    assert caplog.messages[0] == "finding the first clusters: 4 passes and 5 s so far"
    assert caplog.messages[-1].startswith("searching for better centres: ")
    assert re.findall(r"(\d+) s so", caplog.text) == [str(5 * turn + 5) for turn in range(len(caplog.messages))]
    assert capsys.readouterr().err == ""


@pytest.mark.usefixtures("slow")
def test_a_terminal_gets_one_line_which_makes_way_for_messages_and_is_erased(new_terminal, caplog, monkeypatch):
    terminal, logger = new_terminal(), logging.getLogger("evermeans")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(terminal)])
    StreamingKMeans(5).fit(POINTS)

    assert "\revermeans: finding the first clusters: 1 pass and 2 s so" in terminal.getvalue()
    assert max(map(len, re.findall(r"\revermeans: [^\r]*", terminal.getvalue()))) == 60
    assert (terminal.screen, logger.filters) == ([*caplog.messages, ""], [])


@pytest.mark.usefixtures("slow")
def test_the_line_is_erased_after_an_error(new_terminal):
    terminal = new_terminal()
    with pytest.raises(InputError, match="weight is zero"):
        StreamingKMeans(5).fit(POINTS, sample_weight=[0] * len(POINTS))
    assert (bool(terminal.getvalue()), terminal.screen) == (True, [""])


@pytest.mark.usefixtures("slow")
def test_a_hushed_logger_hides_the_line_and_a_closed_terminal_does_no_harm(new_terminal, caplog):
    terminal = new_terminal()
    with caplog.at_level(logging.ERROR, "evermeans"):
        StreamingKMeans(5).fit(POINTS)
    assert terminal.getvalue() == ""
    terminal.close()
    assert StreamingKMeans(5).fit(POINTS).exact_


@pytest.mark.usefixtures("slow")
@pytest.mark.parametrize("is_quiet", [False, True])
def test_the_command_line_shows_it_only_in_its_own_bar(new_terminal, caplog, monkeypatch, is_quiet):
    monkeypatch.setenv("TERM", "xterm")
    terminal = new_terminal()
    with progress([], is_quiet):
        StreamingKMeans(5).fit(POINTS)
    assert ("evermeans:" in terminal.getvalue(), "so far" in caplog.text) == (False, False)
    assert ("passes" in terminal.getvalue()) != is_quiet
