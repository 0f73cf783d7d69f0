"""One script under DeepSpeed and under Headrace, and torch.distributed under Headrace's launcher."""

import os
import re
import sys

from support import BINDING, TESTS, Test, launch, needs, run

SCRIPT = BINDING / "examples" / "from_deepspeed.py"
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
# It would otherwise compile an operator for inference, which takes a minute.
WITHOUT_OPERATORS = "import deepspeed.ops\ndeepspeed.ops.__compatible_ops__ = {}\n"
NUMBER = r"-?\d+\.\d+"


def printed(output):
    return "\n".join(line for line in output.splitlines() if line.startswith(">"))


@needs("torch")
class ScriptTest(Test):
    @needs("deepspeed")
    def test_it_prints_the_same_under_both_with_only_its_imports_changed(self):
        source = SCRIPT.read_text().replace("import headrace.torch as ", "import ")
        source = re.sub(r"(?m)^(from|import) headrace\.torch", r"\1 deepspeed", source)
        self.assertNotIn("headrace", source)
        (self.folder / "original.py").write_text(WITHOUT_OPERATORS + source)
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
        torchrun += ["--standalone", "--local-addr", "127.0.0.1"]
        settings = {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "HOME": str(self.folder)}
        theirs = run(*torchrun, "original.py", "a", cwd=self.folder, env=ENVIRONMENT | settings)
        theirs = printed(theirs)
        ours = printed(launch(2, SCRIPT, "b", cwd=self.folder, env=ENVIRONMENT))

        self.assertEqual(theirs.count(" loss "), 21)
        self.assertEqual(re.sub(NUMBER, "", ours), re.sub(NUMBER, "", theirs))
        for got, expected in zip(re.findall(NUMBER, ours), re.findall(NUMBER, theirs), strict=True):
            self.assertAlmostEqual(float(got), float(expected), delta=1e-5, msg=f"{ours}\n{theirs}")

    @needs("psutil")
    def test_the_grids_groups_work_on_four_ranks_that_listen_on_loopback_alone(self):
        output = launch(4, TESTS / "grid_job.py", env=ENVIRONMENT)
        # The sums of the ranks along pipe, along data and in all.
        expected = ["0 0 0 2 1 6", "1 0 1 4 1 6", "2 1 0 2 5 6", "3 1 1 4 5 6"]
        self.assertEqual(sorted(re.findall(r"place ([\d ]+);", output)), expected)
        self.assertEqual(set(re.findall(r"listening at (\S+);", output)), {"127.0.0.1"})
