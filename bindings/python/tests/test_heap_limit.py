"""When the memory that malloc keeps goes back to the system."""

import itertools
from unittest import mock

from headrace import _malloc
from support import Test


class HeapLimitTest(Test):
    def trims(self, residents):
        """The runs after which it trims, given what is resident after each."""
        limit, found = _malloc.HeapLimit(), []
        with mock.patch.object(_malloc.time, "monotonic", side_effect=itertools.count()):
            for run, resident in enumerate(residents):
                with (
                    mock.patch.object(_malloc, "resident_bytes", return_value=resident),
                    mock.patch.object(_malloc, "_trim", lambda run=run: found.append(run)),
                ):
                    limit.after_run()
        return found

    def test_creeping_growth_is_given_back_each_time(self):
        self.assertEqual(self.trims([100, 105, 109, 112, 98, 106, 113]), [3, 6])

    def test_a_larger_need_is_learned_once(self):
        self.assertEqual(self.trims([100, 200, 200, 200, 210]), [1])
