"""Time rivals in turn, so that a slow spell of the machine hits them all."""

import platform
import statistics
import time


def time_in_turn(rivals, repeats):
    """Returns each rival's last result, and its seconds in each round."""
    results, seconds = {}, {name: [] for name in rivals}
    for _ in range(repeats):
        for name, work in rivals.items():
            start = time.perf_counter()
            results[name] = work()
            seconds[name].append(time.perf_counter() - start)
    return results, seconds


def print_table(seconds):
    ours = statistics.median(seconds["groundlab"])
    print(f"{platform.machine()}, Python {platform.python_version()}\n")
    print("| Way | Median seconds | Range | Time over groundlab's |\n|---|---|---|---|")
    for name, times in seconds.items():
        median = statistics.median(times)
        print(f"| {name} | {median:.3g} | {min(times):.3g} to {max(times):.3g} | {median / ours:.2f} |")
