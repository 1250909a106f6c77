import sys
from pathlib import Path

# The benchmarks are scripts, which import their neighbours by name.
sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))
