"""Files of a made-up job, and the page that `headrace report` draws of them."""

import json
import re
from xml.etree import ElementTree

from support import CommandTest

HOSTILE = "<script>alert(1)<&\"'>"
LARGEST_PAGE = 1_500_000


def step_line(step, **changes):
    return {
        "step": step,
        "samples": 4 * step,
        "tokens": 100 * step,
        "loss": 2.0,
        "perplexity": 7.389,
        "lr": 0.001,
        "skipped": False,
        "step_seconds": 0.5,
    } | changes


def timer_line(stage, replica=0, replicas=1, step=10, **milliseconds):
    """By default, a stage that computes for 90 ms a step."""
    timers = {"forward": 300, "backward": 600, "step": 10} | milliseconds
    rank = stage * replicas + replica
    return {"step": step, "rank": rank, "stage": stage, "replica": replica, "ms": timers}


def survey(step, steps, *ranks, hosts=("alpha", "beta")):
    """A line for each stage, which by default computes for 90 ms a step, as its layers cost."""
    lines = []
    for stage, changes in enumerate(ranks):
        timers = {"forward": 30, "backward": 60, "step": 1, "cost": 90} | changes
        machine = stage * len(hosts) // len(ranks)
        more = {"machine": machine, "host": hosts[machine], "cost_ms": timers.pop("cost") * steps}
        totals = {name: steps * time for name, time in timers.items()}
        lines.append(timer_line(stage, step=step) | {"steps": steps, "ms": totals} | more)
    return lines


def start_line(step=0, layers=(4, 4), **changes):
    layout = {"stages": len(layers), "replicas": 1, "layers": layers, "machines": [0, 1]}
    how = {"resumed": step > 0, "lost_steps": 0, "seconds": 1.5, "link_dtype": None}
    return {"step": step, "event": "start"} | layout | how | changes


def move_line(step, layers, **changes):
    facts = {"seconds": 0.25, "bytes": 12_500_000, "description": "rank 1 is slow"}
    return {"step": step, "event": "move", "layers": layers} | facts | changes


def link_line(step, steps, bytes_a_step, **changes):
    ends = {"between": "machines", "from": 0, "to": 1, "joins_stages": True}
    speed = {"bandwidth": 12.5e6, "latency": 0.0002}
    return {"step": step, "steps": steps, "bytes": steps * bytes_a_step} | ends | speed | changes


def steps_up_to(last):
    return as_lines(map(step_line, range(1, last + 1)))


def slice_event(rank, start, length, name="forward", step=1):
    place = {"pid": rank, "tid": rank, "ts": start, "dur": length}
    return {"ph": "X", "name": name, **place, "args": {"step": step}}


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_trace(events, stages=1, replicas=1):
    layout = json.dumps({"stages": stages, "replicas": replicas})
    lines = ",\n".join(map(json.dumps, events))
    return f'{{"otherData":{layout},"traceEvents":[\n{lines}\n]}}\n'


class Page:
    """The page is well-formed XML too, so a strict parser finds any text that was not escaped."""

    def __init__(self, path):
        self.source = path.read_text(encoding="utf-8")
        self.root = ElementTree.fromstring(self.source)

    def section(self, name):
        return self.root.find(f".//section[@id='{name}']")

    def words(self, name):
        return " ".join(" ".join(self.section(name).itertext()).split())

    def chart(self, title):
        return self.root.find(f".//svg[@aria-label='{title} by step']")

    def figures(self):
        return {entry[0].text: entry[1].text for entry in self.root.find(".//dl")}


def tooltips(element):
    return [title.text for title in element.iter("title")]


def path_of(chart, part):
    return chart.find(f"svg[@class='training']/path[@class='{part}']").get("d")


class ReportCase(CommandTest):
    def setUp(self):
        super().setUp()
        self.out = self.folder / "job"

    def write(self, **contents):
        """Replaces the job's files. Each is named by its stem."""
        self.out.mkdir(exist_ok=True)
        for stale in self.out.glob("*.json*"):
            stale.unlink()
        for stem, text in ({"metrics": as_lines([step_line(1)])} | contents).items():
            (self.out / (stem + (".json" if stem == "trace" else ".jsonl"))).write_text(text)

    def open_report(self):
        result = self.succeed("report", self.out, errors="replace")
        self.assertEqual(result.stderr, "")
        self.assertIn("report.html", result.stdout)
        page = Page(self.out / "report.html")
        self.assertLess(len(page.source), LARGEST_PAGE)
        self.assertIsNone(re.search(r"(?<![a-z])(nan|inf)(?![a-z])", page.source))
        return page

    def report(self, **contents):
        self.write(**contents)
        return self.open_report()
