import numpy as np
import pytest

from microlake.formats.media.timestamps import repair_timestamps


@pytest.mark.parametrize(
    ("timestamps_s", "expected_s", "expected_repair_count"),
    [
        ([5, 6, 6, 8], [0, 1, 2, 3], 1),
        ([np.nan, 1, 2, np.nan], [0, 1, 2, 3], 2),
        ([7, 8, 9, 0, 1, 5], [0, 1, 2, 3, 4, 8], 1),
    ],
)
def test_repeated_missing_and_reset_timestamps_are_repaired(
    timestamps_s, expected_s, expected_repair_count
):
    time_s, repair_count = repair_timestamps(np.array(timestamps_s, float))
    assert (time_s.tolist(), repair_count) == (expected_s, expected_repair_count)
