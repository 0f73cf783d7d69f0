"""Finds all that a command has started, to record where it hangs and to end it."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
DEBUGGER_SECONDS = 15


def family_of(root: int) -> list[int]:
    """A process, any session that it leads, and their descendants: ranks lead their own."""
    parents, family = {}, []
    for path in Path("/proc").glob("[0-9]*"):
        try:
            state, parent, _, session, *_ = (path / "stat").read_text().rpartition(")")[2].split()
        except (OSError, ValueError):
            continue  # It has just ended.
        pid = int(path.name)
        if state == "Z":
            continue
        if root in (pid, int(session)):
            family.append(pid)
        else:
            parents[pid] = int(parent)
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family


def send(pids: list[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def end_family(process: subprocess.Popen[bytes]) -> None:
    """A rank that is left behind would share the GPU with the benchmarks."""
    send(family_of(process.pid), signal.SIGKILL)
    process.wait()


def describe(pid: int) -> str:
    """What the kernel says, which needs no debugger."""
    folder, lines = Path(f"/proc/{pid}"), []
    with contextlib.suppress(OSError):
        command = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
        lines.append(f"Process {pid}: {command}")
        for thread in sorted(folder.glob("task/*")):
            name, place = ((thread / file).read_text().strip() for file in ("comm", "wchan"))
            state = "runs" if place == "0" else f"waits in {place}"
            lines.append(f"  thread {thread.name} ({name}) {state}")
    return "".join(f"{line}\n" for line in lines)


def write_stacks(pid: int, path: Path) -> None:
    search_path = os.pathsep.join([os.environ.get("PATH", ""), str(TOOLKIT / "bin")])
    debugger = shutil.which("gdb") or shutil.which("cuda-gdb", path=search_path)
    with path.open("w") as file:
        print(describe(pid), file=file, flush=True)
        if debugger is None:
            print("There is neither gdb nor cuda-gdb.", file=file)
            return
        # Libraries are read only after attaching, so that cuda-gdb has no cause to stop the GPU.
        command = [debugger, "-nx", "-batch", "-iex", "set auto-solib-add off", "-p", str(pid)]
        command += ["-ex", "sharedlibrary", "-ex", "thread apply all backtrace 40"]
        try:
            subprocess.run(
                command,
                # Not the bundle's libraries, nor its Python modules.
                env={"PATH": search_path},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                timeout=DEBUGGER_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            print(error, file=file)


def end_hung_family(process: subprocess.Popen[bytes], stem: Path) -> None:
    """Leaves each member's stacks in STEM.PID.stacks."""
    family = family_of(process.pid)
    paths = [Path(f"{stem}.{pid}.stacks") for pid in family]
    with ThreadPoolExecutor(max(1, len(family))) as threads:
        list(threads.map(write_stacks, family, paths))
    # With PYTHONFAULTHANDLER set, Python answers this with its own stacks, on standard error.
    send(family, signal.SIGABRT)
    time.sleep(0.3)
    send(family, signal.SIGKILL)
    process.wait()
