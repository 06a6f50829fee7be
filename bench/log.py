"""A log of a million records: verification against `sha256sum`, and commands against a log of 1,000."""

import subprocess
from contextlib import closing
from functools import partial

from common import fill_log, measure_interleaved, measure_seconds, print_ratio_row
from harness import PASSPHRASE, Home

ROUNDS = 7


def measure_unlock(home: Home) -> float:
    home.run_sp("stop")
    return measure_seconds(lambda: home.run_sp("unlock"))


def main(large: Home, small: Home) -> None:
    for home, record_count in (large, 1_000_000), (small, 1000):
        fill_log(home.init_vault(), record_count)
        home.passphrase_file.write_text(PASSPHRASE)
        home.run_sp("unlock")

    hashing = ["sha256sum", *(large.state_directory / "audit").iterdir()]
    times = measure_interleaved(
        ROUNDS,
        verify=lambda: measure_seconds(lambda: large.run_sp("audit", "verify", authenticate=False)),
        hashing=lambda: measure_seconds(lambda: subprocess.run(hashing, capture_output=True, check=True)),
    )
    print_ratio_row(
        "`sp audit verify`, a million records", times["verify"], times["hashing"], "`sha256sum`", 2
    )

    def measure_activity(home: Home) -> float:
        return measure_seconds(lambda: home.run_sp("activity"))

    for workload, measure in ("`sp activity`", measure_activity), ("`sp unlock`", measure_unlock):
        times = measure_interleaved(ROUNDS, large=partial(measure, large), small=partial(measure, small))
        print_ratio_row(f"{workload}, a million records", times["large"], times["small"], "a thousand", 2)


with closing(Home()) as large, closing(Home()) as small:
    main(large, small)
