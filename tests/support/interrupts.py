"""Interrupts evermeans at any line of its own code, as Ctrl-C may."""

import sys


def interrupt_at(step, action):
    """Raise KeyboardInterrupt at that line of evermeans' own code. Returns how many lines ran."""
    lines = 0

    def trace(frame, event, _argument):
        nonlocal lines
        lines += event == "line"
        if event == "line" and lines == step:
            raise KeyboardInterrupt
        return trace if frame.f_globals.get("__name__", "").startswith("evermeans") else None

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    return lines
