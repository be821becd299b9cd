"""The explorer on a run of 34 layers x 16,384 features, in Chromium: the first page, each click, and peak memory.

    python experiments/benchmarks/explorer.py FOLDER

The run is generated there if need be. Its activations are scattered uniformly at L0 100, which makes nearly every
feature a candidate: the worst case.
"""

import shutil
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright
from scipy.sparse import random_array

from groundlab.features.candidates import firing_under_every_prompt
from groundlab.lab import rank_stored
from groundlab.store.activations import Activations, save_activations
from groundlab.store.run import Run

N_WORDS, N_DIMENSIONS, N_LAYERS, WIDTH, PORT, ROUNDS = 751, 14, 34, 16384, 7899, 3
CLICKS = {
    "a cell of the heat map": ".heat td a >> nth={n}",
    "another dimension": "tr[data-link]:has(.bar) a >> nth={n}",
    "a word": "p:has-text('Fires most for') a >> nth={n}",
    "the table of features": "nav >> text=Features",
    "sorting it": "#features th >> text=Feature",
    "its next page": "text=next",
    "a row": "#features tbody a >> nth={n}",
    "the overview": "nav >> text=Overview",
}


def generate(folder):
    words, shape = [f"word{n}" for n in range(N_WORDS)], (3 * N_WORDS, WIDTH)
    layers = {
        n: random_array(shape, density=100 / WIDTH, format="csr", dtype=np.float32, rng=n) for n in range(N_LAYERS)
    }
    source = Run(folder / "source")
    source.claim("rank")
    save_activations(source.folder / "activations.safetensors", activations := Activations(words, layers))
    source.write_table("candidates.csv", firing_under_every_prompt(activations))
    ratings = np.random.default_rng(0).uniform(1, 7, (N_WORDS, N_DIMENSIONS))
    pd.DataFrame(ratings, words).add_prefix("dimension_").to_csv(folder / "norms.csv", index_label="word")
    rank_stored(source.folder, folder / "norms.csv", folder / "run", controls=["length"])


def measure(browser, run):
    """Seconds until each page shows, and until its figures do too; and the server's peak in GB, on Linux."""
    page, seconds, start = browser.new_page(viewport={"width": 1366, "height": 800}), {}, time.perf_counter()

    def shown(name, selector):
        page.wait_for_function(f"document.querySelector('{selector}')")
        text = time.perf_counter() - start
        page.wait_for_function("!document.querySelector('.canvas:empty')")
        seconds.setdefault(name, []).append((text, time.perf_counter() - start))
        assert not page.query_selector(".problem")

    server = subprocess.Popen([Path(sys.executable).with_name("groundlab"), "explore", run, "--port", str(PORT)])
    try:
        while socket.socket().connect_ex(("127.0.0.1", PORT)):
            time.sleep(0.02)
        page.goto(f"http://127.0.0.1:{PORT}/", wait_until="commit")
        shown("the first page, from the command", ".heat")
        for n in range(1, 4):
            for name, selector in CLICKS.items():
                time.sleep(0.5)
                link = page.locator(selector.format(n=n)).first.element_handle()
                page.evaluate("document.querySelector('nav').dataset.old = 1")
                start = time.perf_counter()
                link.evaluate("link => link.click()")
                shown(name, "nav:not([data-old])")
        peak = Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    finally:
        page.close()
        server.kill()
        server.wait()
    return seconds, int(peak) / 2**20


folder = Path(sys.argv[1])
if not (folder / "run/report.html").exists():
    generate(folder)
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    rounds = [measure(browser, folder / "run") for _ in range(ROUNDS)]
print("\n| Page | Median seconds | Slowest | With its figures |\n|---|---|---|---|")
for name in rounds[0][0]:
    text, whole = zip(*(pair for seconds, _ in rounds for pair in seconds[name]), strict=True)
    print(f"| {name} | {statistics.median(text):.2f} | {max(text):.2f} | {statistics.median(whole):.2f} |")
print(f"\nPeak memory: {max(peak for _, peak in rounds):.2f} GB")
