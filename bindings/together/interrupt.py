"""Interrupts a trainer again and again, as a terminal does, and holds it to an undisturbed run.

    interrupt.py [--headrace COMMAND] [--ranks N] [--seed N] -- PROGRAM [ARGUMENT...]

The trainer is started by `headrace launch`, as PROGRAM [ARGUMENT...] OUT STEPS. It must:

- run a job of STEPS steps in the folder OUT, resuming if it can;
- evaluate and save every few steps;
- on SIGINT, let the job stop, and exit with status 130;
- take the same steps whatever STEPS is, so any decay of its rate must have a length of its own.

The runs that are interrupted get more steps than they could ever take, so no interrupt can come too
late, however loaded the machine is. The job is then finished a few steps on.
"""

import argparse
import fcntl
import json
import os
import random
import select
import signal
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

INTERRUPTS = 20  # Of a running job.
EARLY_INTERRUPTS = 3  # More, as it starts up.
ENDLESS = 10**12
PATIENCE_SECONDS = 600


class Run:
    """A launcher with a terminal of its own."""

    def __init__(self, command: list[str], out: Path, steps: int) -> None:
        self.terminal, screen = os.openpty()
        self.output = b""
        self.process = subprocess.Popen(
            [*command, str(out), str(steps)],
            stdin=screen,
            stdout=screen,
            stderr=screen,
            start_new_session=True,
            preexec_fn=take_terminal,  # noqa: PLW1509, as this program has no threads
        )
        os.close(screen)

    def close(self) -> None:
        self.process.kill()  # The launcher takes its ranks with it.
        self.process.wait()
        os.close(self.terminal)

    def wait_for(self, condition: Callable[[], bool], seconds: float = PATIENCE_SECONDS) -> bool:
        """Reads the terminal meanwhile, so that no rank blocks on it."""
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            self.read(0.001)
        return True

    def read(self, seconds: float) -> None:
        try:
            if select.select([self.terminal], [], [], seconds)[0]:
                self.output += os.read(self.terminal, 1 << 16)
        except OSError:  # All that wrote to it have gone.
            time.sleep(seconds)

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def press_ctrl_c(self) -> None:
        os.write(self.terminal, b"\x03")

    def finish(self) -> int:
        self.require(self.wait_for(self.has_ended), "the job did not end")
        self.read(0)
        return self.process.returncode

    def require(self, holds: bool, complaint: str) -> None:
        if not holds:
            self.read(0.1)
            sys.exit(
                f"{complaint}. It last printed:\n{self.output[-4000:].decode(errors='replace')}"
            )


def take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits it ignored.


def logged_step(out: Path) -> int:
    """The step of the last whole line of metrics."""
    try:
        lines = (out / "metrics.jsonl").read_bytes().rsplit(b"\n", 2)
    except FileNotFoundError:
        return 0
    return int(json.loads(lines[-2])["step"]) if len(lines) > 1 else 0


def newest_checkpoint(out: Path) -> Path | None:
    whole = [path for path in out.glob("checkpoints/*-step-*") if path.suffix != ".partial"]
    return max(whole, key=lambda path: int(path.name.split("-")[0]), default=None)


def saved_step(out: Path) -> int:
    checkpoint = newest_checkpoint(out)
    return int(checkpoint.name.split("-")[2]) if checkpoint else 0


def saved_tensors(out: Path) -> dict[str, bytes]:
    """The pieces of the newest checkpoint, by name."""
    pieces = {}
    for shard in (newest_checkpoint(out) or out).glob("*.safetensors"):
        contents = shard.read_bytes()
        start = 8 + int.from_bytes(contents[:8], "little")
        for name, entry in json.loads(contents[8:start]).items():
            if name != "__metadata__":
                first, end = entry["data_offsets"]
                pieces[name] = contents[start + first : start + end]
    return pieces


def logged(path: Path) -> list[dict[str, object]]:
    """A log without its times. Its reals are exact."""
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line) | {"step_seconds": None} for line in lines]


def interrupt_running(command: list[str], out: Path, chance: random.Random) -> float:
    """Gives the seconds that the job took to get going."""
    target = logged_step(out) + chance.randint(1, 10)
    began = time.monotonic()
    with closing(Run(command, out, ENDLESS)) as run:
        arrived = run.wait_for(lambda: run.has_ended() or logged_step(out) >= target)
        start_up = time.monotonic() - began
        run.wait_for(run.has_ended, chance.uniform(0, 0.01))
        run.require(arrived and not run.has_ended(), f"the job was not running at step {target}")
        run.press_ctrl_c()
        status = run.finish()
        # The launcher tells of any rank that failed or was killed after the signal.
        is_clean = run.output.rstrip().endswith(b"stopped by signal 2 (Interrupt)")
        run.require(status == -signal.SIGINT and is_clean, f"the stop was unclean, status {status}")
        reached, saved = logged_step(out), saved_step(out)
        run.require(saved == reached >= target, f"step {reached} was reached, but {saved} saved")
    return start_up


def interrupt_starting(command: list[str], out: Path, seconds: float) -> None:
    """It may end in any way, but must spoil nothing."""
    before = saved_step(out)
    with closing(Run(command, out, ENDLESS)) as run:
        run.require(not run.wait_for(run.has_ended, seconds), "the job ended by itself")
        run.press_ctrl_c()
        # A language's runtime may swallow a signal as it starts.
        if not run.wait_for(run.has_ended, 5):
            run.press_ctrl_c()
        run.finish()
        run.require(saved_step(out) >= before, f"the checkpoint of step {before} was lost")


def run_to_end(command: list[str], out: Path, steps: int) -> None:
    with closing(Run(command, out, steps)) as run:
        status = run.finish()
        run.require(status == 0, f"the job ended with status {status}")
        run.require(saved_step(out) == logged_step(out) == steps, f"it did not end at step {steps}")


def compare(out: Path, undisturbed: Path) -> None:
    for name in "metrics.jsonl", "eval.jsonl":
        got, expected = logged(out / name), logged(undisturbed / name)
        if not expected or len(got) != len(expected):
            sys.exit(f"{name} has {len(got)} lines, and undisturbed {len(expected)}")
        for line, expected_line in zip(got, expected, strict=True):
            if line != expected_line:
                sys.exit(f"{name} has {line}, but undisturbed {expected_line}")
    if len({line["loss"] for line in logged(out / "metrics.jsonl")[-5:]}) == 1:
        sys.exit("the loss has stopped changing, so that nothing could be told from it")
    tensors = saved_tensors(undisturbed)
    if not tensors or saved_tensors(out) != tensors:
        sys.exit("the last checkpoint differs from the undisturbed one")


def main() -> None:
    parser = argparse.ArgumentParser(description="Interrupts a trainer, and checks its resumes.")
    prefix = os.environ.get("HEADRACE_PREFIX")
    parser.add_argument("--headrace", default=f"{prefix}/bin/headrace" if prefix else "headrace")
    parser.add_argument("--ranks", default="2")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("program", nargs="+")
    options = parser.parse_args()
    command = [options.headrace, "launch", "-n", options.ranks, "--", *options.program]
    chance = random.Random(options.seed)
    early = chance.sample(range(INTERRUPTS), EARLY_INTERRUPTS)

    with tempfile.TemporaryDirectory() as folder:
        out, undisturbed = Path(folder, "interrupted"), Path(folder, "undisturbed")
        for index in range(INTERRUPTS):
            start_up = interrupt_running(command, out, chance)
            if index in early:
                interrupt_starting(command, out, chance.uniform(0, start_up))
        steps = logged_step(out) + 5
        run_to_end(command, out, steps)
        run_to_end(command, undisturbed, steps)
        compare(out, undisturbed)
    print(f"{steps} steps have the same bits after {INTERRUPTS} + {EARLY_INTERRUPTS} interrupts")


if __name__ == "__main__":
    main()
