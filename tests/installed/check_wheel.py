"""The manylinux wheel, in a new system that has only Python. scripts/check-packages runs this."""

import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
import unittest
import zipfile
from pathlib import Path

from outside import BUILD, REFERENCE, ROOT, OutsideTest, newest_package

# The mounts end with the namespace.
ENTER = """
root=$1 work=$2
shift 2
mount --bind "$work" "$root/mnt"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t tmpfs tmpfs "$root/dev/shm"
exec chroot "$root" env -i -C /mnt PATH=/env/bin:/usr/bin HOME=/mnt "$@"
"""
NAMESPACE = ["unshare", "--mount", "sh", "-ec", ENTER, "enter"]

# Prints the files of UCX's that a rank has loaded.
UCX_FILES = """
import headrace
headrace.describe_backend("ucx")
print(*{word for word in open("/proc/self/maps").read().split() if "/libuc" in word})
"""


class ContentsTest(OutsideTest):
    def setUp(self):
        super().setUp()
        self.wheel = newest_package("*-manylinux*.whl")

    def test_every_library_that_it_carries_has_a_notice(self):
        with zipfile.ZipFile(self.wheel) as archive:
            archive.extractall(self.folder)
        [notices] = self.folder.glob("*.dist-info/licenses/third-party")
        holders = {"libfmt": "Zverovich", "libsodium": "Frank Denis", "libucx": "Mellanox"}
        for package, words in holders.items():
            [notice] = notices.glob(f"{package}*.copyright")
            self.assertIn(words, notice.read_text("utf-8"))
        for notice in notices.glob("*.copyright"):
            for name in re.findall(r"common-licenses/[\w.-]*\w", notice.read_text("utf-8")):
                self.assertTrue((notices / name).exists(), f"{notice.name} refers to {name}")

    def test_its_ucx_gives_way_to_the_systems(self):
        pip = [BUILD / "wheel-tools" / "bin" / "pip", "install", "--no-index"]
        self.succeed(*pip, "--target", "site", self.wheel)
        script = [BUILD / "wheel-tools" / "bin" / "python", "-c", UCX_FILES]
        carried = self.succeed(*script, PYTHONPATH="site").split()
        systems = self.succeed(*script, PYTHONPATH="site", HEADRACE_UCX="system").split()
        self.assertEqual({file.startswith(str(self.folder)) for file in carried}, {True})
        self.assertEqual({file.startswith(str(self.folder)) for file in systems}, {False})

        def parts(files):
            return {Path(file).name.split(".")[0] for file in files}

        # With this machine's RDMA libraries, the modules that need them load too.
        self.assertEqual(parts(carried), parts(systems))


@unittest.skipUnless(
    shutil.which("mmdebstrap") and os.geteuid() == 0, "it takes mmdebstrap and root"
)
class BareSystemTest(OutsideTest):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.root = Path(folder.name) / "root"
        release = platform.freedesktop_os_release()["VERSION_CODENAME"]
        bootstrap = ["mmdebstrap", "--quiet", "--variant=apt", "--include=python3"]
        subprocess.run(["unshare", "--mount", *bootstrap, release, cls.root], check=True)

    def setUp(self):
        super().setUp()
        shutil.copytree(REFERENCE, self.folder / "reference")
        self.inside("python3", "-m", "venv", "--without-pip", "--clear", "/env")

    def inside(self, *command):
        return self.succeed(*NAMESPACE, self.root, self.folder, *command)

    def install_wheel(self, extras=""):
        """The system has no pip, so pip runs from its own wheel, and from files."""
        wheel = newest_package("*-manylinux*.whl")
        download = [BUILD / "wheel-tools" / "bin" / "pip", "download", "--dest", "wheels"]
        self.succeed(*download, "pip", f"{wheel}{extras}")
        [pip] = self.folder.glob("wheels/pip-*.whl")
        options = ["--no-index", "--no-compile", "--find-links", "wheels"]
        self.inside("python", f"wheels/{pip.name}/pip", "install", *options, f"headrace{extras}")

    def losses(self, folder):
        lines = (self.folder / folder / "metrics.jsonl").read_text("utf-8").splitlines()
        return [json.loads(line)["loss"] for line in lines]

    def test_the_command_trains_on_two_stages(self):
        self.assertNotRegex(self.inside("/sbin/ldconfig", "-p"), "libuc[ps]|hwy|fmt|sodium")
        self.install_wheel()
        expected = self.losses("reference/adamw")
        job = ["--model", "reference/model", "--data", "reference/data.safetensors", "--no-shuffle"]
        job += ["--config", "reference/adamw/ds_config.json", "--steps", len(expected)]
        # Through shared memory, and as between machines.
        for out, settings in {"memory": [], "tcp": ["UCX_TLS=tcp"]}.items():
            self.inside(*settings, "headrace", "train", *job, "--stages", 2, "--out", out)
            for loss, reference in zip(self.losses(out), expected, strict=True):
                self.assertAlmostEqual(loss, reference, delta=1e-5)

    def test_a_python_program_trains_on_two_stages(self):
        self.install_wheel()
        shutil.copy(ROOT / "bindings" / "python" / "examples" / "stage.py", self.folder)
        binding = {"PYTHONPATH": ROOT / "bindings" / "python" / "src", "HEADRACE_PREFIX": BUILD}
        expected = self.succeed("python3", "-B", "stage.py", **binding)
        self.assertIn("step 5 loss", expected)
        together = self.inside("headrace", "launch", "-n", 2, "--", "python", "stage.py")
        self.assertEqual(together, expected)
        self.assertIn("/ucx/libuct_cma.so.0", self.inside("python", "-c", UCX_FILES))

    def test_the_extra_hub_tokenizes_for_the_command(self):
        self.install_wheel("[hub]")
        vocabulary = {"[UNK]": 0, "water": 5, "turns": 7, "wheels": 9}
        tokenizer = {
            "added_tokens": [],
            "pre_tokenizer": {"type": "Whitespace"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
        }
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "[UNK]"}
        model = self.folder / "reference" / "model"
        (model / "tokenizer.json").write_text(json.dumps(tokenizer))
        (model / "tokenizer_config.json").write_text(json.dumps(settings))
        (self.folder / "text.jsonl").write_text('{"text": "water turns wheels"}\n')
        job = ["--model", "reference/model", "--data", "text.jsonl"]
        record = json.loads(self.inside("headrace", "tokenize", *job))
        self.assertEqual(record["input_ids"][:3], [5, 7, 9])
