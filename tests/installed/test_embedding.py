"""The program of the tutorial on embedding, built and run by that page's commands."""

import os
import re

from outside import OutsideTest, code_blocks

TUTORIAL = "docs/tutorials/embed.md"


def losses_of_plain_descent(steps: int) -> list[float]:
    """The tutorial's model, data and rate, without a pipeline."""
    inputs = [0.25, 0.5, 0.75, 1]
    mean_square = sum(x * x for x in inputs) / len(inputs)
    # The two weights start equal, and so stay equal.
    weight = 1.0
    losses = []
    for _ in range(steps):
        miss = weight * weight - 3
        losses.append(miss * miss * mean_square)
        weight -= 0.1 * 2 * miss * weight * mean_square
    return losses


class EmbeddingTest(OutsideTest):
    def test_it_prints_what_is_shown_on_one_rank_and_on_two(self) -> None:
        prefix = self.install()
        [packages] = prefix.rglob("pkgconfig")
        variables = {"PKG_CONFIG_PATH": packages, "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
        (self.folder / "train.c").write_text("\n".join(code_blocks(TUTORIAL, "c")))

        [shown] = code_blocks(TUTORIAL, "text")
        alone, on_two_ranks = code_blocks(TUTORIAL, "sh")
        self.assertEqual(self.succeed("sh", "-ec", alone, **variables), shown)
        self.assertEqual(self.succeed("sh", "-ec", on_two_ranks, **variables), shown)

        losses = map(float, re.findall(r"loss (\S+)", shown))
        for loss, expected in zip(losses, losses_of_plain_descent(6), strict=True):
            self.assertAlmostEqual(loss, expected, delta=1e-4)
