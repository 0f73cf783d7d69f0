"""The wheel trains with nothing else of Headrace's in reach."""

import os
import sys

from support import BINDING, ROOT, Test, needs, run


class WheelTest(Test):
    @needs("pip", "tomllib" if sys.version_info >= (3, 11) else "tomli")
    def test_the_wheel_carries_the_libraries_and_the_command(self):
        hidden = ("HEADRACE_PREFIX", "PYTHONPATH", "LD_LIBRARY_PATH")
        bare = {name: value for name, value in os.environ.items() if name not in hidden}
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
        prefix = f"--config-settings=prefix={os.path.abspath(os.environ['HEADRACE_PREFIX'])}"
        run(*pip, "wheel", "--no-build-isolation", prefix, BINDING, cwd=self.folder, env=bare)
        [wheel] = self.folder.glob("headrace-*-py3-none-linux_*.whl")
        site = self.folder / "site"
        run(*pip, "install", "--no-index", "--no-compile", "--target", site, wheel, env=bare)
        self.assertTrue((site / "headrace/py.typed").exists())
        [metadata] = site.glob("headrace-*.dist-info/METADATA")
        self.assertRegex(metadata.read_text(), 'Requires-Dist: libucx-cu13.*; extra == "cuda"')

        options = {"cwd": self.folder, "env": bare | {"PYTHONPATH": str(site)}}
        command, stage = site / "bin/headrace", [sys.executable, BINDING / "examples/stage.py"]
        self.assertEqual(run(command, "launch", "-n", 2, "--", *stage, **options), run(*stage))
        data = ["--data", ROOT / "README.md", "--steps", 1, "--stages", 2, "--out", "out"]
        run(command, "train", "--model", ROOT / "samples/tiny-gpt2", *data, **options)
        self.assertTrue((self.folder / "out/model/model.safetensors").exists())

        script = (
            "import headrace; headrace.describe_kernels(); print(open('/proc/self/maps').read())"
        )
        mapped = run(sys.executable, "-c", script, **options).split()
        folders = {os.path.dirname(word) for word in mapped if "libheadrace" in word}
        self.assertEqual([folder.startswith(str(site.resolve())) for folder in folders], [True])

        # packaging/make-wheel adds a UCX there. Without site-packages, the extra `cuda` is hidden.
        ucx = site.resolve() / "headrace/native/ucx"
        ucx.mkdir()
        (ucx / "libucp.so.0").touch()
        options["env"].pop("HEADRACE_UCX", None)
        chosen = [
            sys.executable,
            "-S",
            command,
            "launch",
            "-n",
            1,
            "--",
            "printenv",
            "HEADRACE_UCX",
        ]
        self.assertEqual(run(*chosen, **options), f"{ucx}\n")
