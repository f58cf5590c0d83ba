"""Running the `surefoot` program, which does all the work. No fault of a driver can reach this process."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, Union

from ._diagnostics import SurefootError, error, failure, parse

StrPath = Union[str, "os.PathLike[str]"]
Settings = Mapping[str, Any]


@cache
def installed_program() -> str:
    from importlib.metadata import distribution

    # `pip install --target` puts scripts beside the package, and not where its record says.
    places = [Path(__file__).parent.parent / "bin/surefoot"]
    places += [Path(file.locate()) for file in distribution("surefoot").files or [] if file.name == "surefoot"]
    return str(next((place for place in places if place.is_file()), "surefoot"))


def flags(**options: object) -> list[str]:
    """None and False leave a flag out, and a list repeats it."""
    words = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, (list, tuple, range)) else [given]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words.append(f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}")
    return words


def assignments(settings: Settings | None, table: str = "") -> list[str]:
    """Each is `key=value` in TOML. None leaves a setting as it is."""
    lines = []
    for key, value in (settings or {}).items():
        if isinstance(value, Mapping):
            lines += assignments(value, f"{table}{key}.")
        elif value is not None:
            lines.append(f"{table}{key}={_toml(value)}")
    return lines


def _toml(value: object) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, (list, tuple, range)):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, (bool, int, float)):
        return str(value).lower()
    return json.dumps(os.fspath(value) if isinstance(value, os.PathLike) else str(value), ensure_ascii=False)


class Process:
    """It has a session of its own, so that Ctrl-C reaches it only through this class, and once."""

    def __init__(self, words: Sequence[str], stderr: int | IO[bytes] | None, pipes: Sequence[int] = ()) -> None:
        program = os.environ.get("SUREFOOT_PROGRAM") or installed_program()
        self._stdout = tempfile.TemporaryFile()
        self._fields: dict[str, Any] = {}
        try:
            self.child = subprocess.Popen(
                [program, "--json", *words],
                stdin=subprocess.PIPE,
                stdout=self._stdout,
                stderr=stderr,
                env={**os.environ, "SUREFOOT_HOSTED": "1"},
                pass_fds=pipes,
                start_new_session=True,
            )
        except OSError as cause:
            self._stdout.close()
            raise error("S014", f"can't start {program}: {cause.strerror}", "install Surefoot again") from None

    def finish(self) -> dict[str, Any]:
        """Waits for the end, and joins the JSON documents that were printed. A `failure` is among their fields."""
        status = self.child.wait()
        if not self._stdout.closed:
            with self._stdout, self.child:
                self._stdout.seek(0)
                for document in _documents(self._stdout.read().decode()):
                    self._fields.update(document)
        if status != 0 and "failure" not in self._fields:
            cause = f"signal {-status}" if status < 0 else f"status {status}"
            raise error("S014", f"Surefoot's process ended with {cause}", "if memory ran out, free some, and try again")
        return self._fields


def _documents(text: str) -> Iterator[dict[str, Any]]:
    while text.endswith("}\n"):
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:].lstrip()


def _writes_to_terminal() -> bool:
    return sys.stderr is sys.__stderr__ and os.isatty(2)


def attempt(words: Sequence[str]) -> dict[str, Any]:
    """Shows the command's progress. Ctrl-C asks it to stop, and a second one ends it at once."""
    process = Process(words, None if _writes_to_terminal() else subprocess.PIPE)
    interrupt = None
    while True:
        try:
            for line in process.child.stderr or []:
                print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)
            process.child.wait()
            break
        except KeyboardInterrupt as caught:
            interrupt = caught
            process.child.send_signal(signal.SIGINT)
        except BaseException:
            process.child.terminate()
            raise
    if interrupt is None:
        return process.finish()
    # An `Interrupted` passes, since it says where the checkpoint is.
    with suppress(SurefootError):
        checked(process.finish())
    raise interrupt


def checked(fields: dict[str, Any]) -> dict[str, Any]:
    if "failure" in fields:
        raise failure(parse(fields["failure"]))
    return fields


def run(words: Sequence[str]) -> dict[str, Any]:
    return checked(attempt(words))
