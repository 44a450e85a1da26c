"""Two machines' benchmarks compared. Here one machine plays both parts; run the first command on each of yours."""

import subprocess
import sys
from pathlib import Path

HDLSS = [sys.executable, "-m", "hdlss_jax"]

record = subprocess.check_output([*HDLSS, "bench", "--quick", "--n", "8", "--d", "1e5", "--json"])
for name in ("laptop.json", "server.json"):
    Path(name).write_bytes(record)

comparison = [*HDLSS, "bench", "--compare", "laptop.json", "server.json", "--plot", "machines.png"]
report = subprocess.check_output(comparison, text=True)
print(report)
