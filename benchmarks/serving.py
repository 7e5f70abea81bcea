"""Latency and throughput of `synthvote serve`, for 1 and for 32 clients. Prints a table.

python benchmarks/serving.py RUN IMAGES
"""

import argparse
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np


def seconds_to_score(address: str, file: Path) -> float:
    opening = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="image"\r\n\r\n'
    body, headers = (
        opening + file.read_bytes() + b"\r\n--edge--\r\n",
        {"Content-Type": "multipart/form-data; boundary=edge"},
    )
    started = time.perf_counter()
    with urllib.request.urlopen(urllib.request.Request(f"{address}api/predict", body, headers)) as response:
        response.read()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path, help="a folder of them")
    parser.add_argument("--requests", type=int, default=320)
    options = parser.parse_args()
    files = list(islice(cycle(sorted(options.images.iterdir())), options.requests))
    command = [sys.executable, "-m", "synthvote", "serve", "--run", options.run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stdout or [] if line.startswith("Open ")).split()[1]
            seconds_to_score(address, files[0])
            print("| Clients | Median | 95th percentile | Images/s |\n|---|---|---|---|")
            for clients in (1, 32):
                started = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    waits = 1000 * np.array(list(pool.map(partial(seconds_to_score, address), files)))
                rate = len(files) / (time.perf_counter() - started)
                print(f"| {clients} | {np.median(waits):.0f} ms | {np.percentile(waits, 95):.0f} ms | {rate:.1f} |")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
