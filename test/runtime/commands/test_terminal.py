"""The chat command in a real terminal."""

import contextlib
import fcntl
import os
import re
import select
import shutil
import signal
import subprocess
import termios

import pytest

# It only turns a hang into a failure.
PATIENCE = 300
UP, RIGHT, LEFT, HOME, END, DELETE = (f"\x1b[{key}" for key in ("A", "C", "D", "H", "F", "3~"))


@pytest.fixture(scope="module")
def artifact(for_cpu, script_model, tmp_path_factory):
    """Its prompt is the last message, and the cue for the script."""
    folder = shutil.copytree(script_model, tmp_path_factory.mktemp("terminal") / "model")
    (folder / "chat_template.jinja").write_text(
        "{% if messages[-1].content[0] == '?' %}{{ raise_exception(messages[-1].content) }}"
        "{% endif %}{{ messages[-1].content }}>"
    )
    config = folder / "config.json"
    config.write_text(re.sub(r'(max_position_embeddings": )\d+', r"\g<1>32768", config.read_text()))
    return for_cpu(folder, "--context", 32768)


class Screen:
    def __init__(self, master, process):
        self.master, self.process, self.shown = master, process, b""

    def exchange(self, keys, pattern):
        """Types the keys, and reads until the pattern has appeared."""
        while keys or not (found := re.search(pattern, self.shown)):
            readable, writable, _ = select.select(
                [self.master], [self.master] if keys else [], [], PATIENCE
            )
            assert readable or writable, self.shown[-200:]
            if readable:
                self.shown += os.read(self.master, 1 << 16)
            if writable:
                keys = keys[os.write(self.master, keys[:512]) :]
        self.shown = self.shown[found.end() :]
        return found

    def sends(self, keys):
        """The message that the keys make. It must start with ?, which the template quotes."""
        found = self.exchange(keys.encode(), rb"(?s)conversation: (.*?) \(/clear")
        return found[1].decode().replace("\r\n", "\n")


@contextlib.contextmanager
def chatting(artifact):
    """The terminal must have its modes back once the program has ended."""

    def adopt_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    master, slave = os.openpty()
    os.set_blocking(master, False)
    modes = termios.tcgetattr(slave)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    with subprocess.Popen(
        [artifact.path, "chat"],
        **streams,
        env={},
        start_new_session=True,
        preexec_fn=adopt_terminal,
    ) as process:
        try:
            screen = Screen(master, process)
            screen.exchange(b"", rb"> ")
            yield screen
            assert termios.tcgetattr(slave) == modes
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


def test_long_lines_that_are_pasted_together(artifact):
    with chatting(artifact) as screen:
        paste = b"x" * 20_000 + b"\r" + b"y" * 5000 + b"\r"
        found = screen.exchange(paste, rb"(?s)out: (\d+) prompt tokens.*out: (\d+) prompt tokens")
        assert found.groups() == (b"20001", b"5001")
        screen.exchange(b"\x04", b"")
        assert screen.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("ending", ["\r", "\n", "\r\n"])
def test_a_paste_of_many_lines_is_one_message(artifact, ending):
    lines = [f"\tline {number}, é" * (number % 9) for number in range(400)]
    size = len("\n".join(lines).encode())
    assert size > 20_000
    with chatting(artifact) as screen:
        keys = f"\x1b[200~{ending.join(lines)}\x1b[201~ and more\r".encode()
        found = screen.exchange(keys, rb"out: (\d+) prompt tokens")
        assert int(found[1]) == size + len(" and more>")
        screen.exchange(b"/exit\r", b"")
        assert screen.process.wait(PATIENCE) == 0


def test_editing_keys(artifact):
    with chatting(artifact) as screen:
        assert screen.sends("gone\x15\x7f?one twö\x7fo three \x17four\r") == "?one two four"
        assert screen.sends(f"né 語{LEFT * 3}{DELETE}ä{HOME}?{RIGHT}\t{END}!\r") == "?n\tä 語!"
        assert screen.sends(f"{UP}{UP} five\r") == "?one two four five"
        assert screen.sends("?a\x1b\rb\r") == "?a\nb"
        screen.exchange(b"/help\r", b"Alt-Enter")
        screen.exchange(b"\x03", rb"\[\?2004l\s*interrupted")
        assert screen.process.wait(PATIENCE) == 1
