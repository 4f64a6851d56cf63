"""Runs `vlmo plan` on every paper config, and prints a Markdown table.

python benchmarks/plans.py [--compiler=cpu] [--only=PATTERN]
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

VLMO = [sys.executable, "-c", "import sys, vlmo_jax.commands as c; sys.exit(c.main())"]
BILLION = "--config.model.width=1536 --config.batch_size=256 --config.sharding=full"


def plans() -> Iterator[tuple[str, str, str]]:
    """A config, its topology, and its flags besides remat."""
    for size in ("base", "base_plus", "large"):
        sharded = "--config.sharding=full" if size == "large" else ""
        for task in ("stage1", "stage2", "pretrain", "vqa", "nlvr2"):
            yield f"vlmo_{task}:{size}", "v5e:8x8", sharded
        for dataset in ("", ",flickr30k"):
            yield f"vlmo_retrieval:{size}{dataset}", "v5e:8x8", sharded
    for size in "sbl":
        yield f"vista:{size}", "v5e:8x8", ""
        for dataset in ("ctc", "flickr30k", "coco"):
            yield f"vista:{size},{dataset}", "v5e:8x8", f"--after=vista:{size}"
    for start in ("pretrain", "pretrain,clip"):
        yield f"oa_trans:{start}", "v5e:8x8", ""
    for dataset in ("msrvtt", "msvd", "didemo", "lsmdc"):
        for frames in ("", ",12f"):
            yield f"oa_trans:{dataset}{frames}", "v5e:4x4", "--after=oa_trans:pretrain"
    yield "vlmo_pretrain:large", "v5e:4x8", BILLION


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", choices=["tpu", "cpu"], default="tpu")
    parser.add_argument("--only", default="", help="a pattern on the config and its flags")
    flags, all_fit = parser.parse_args(), True
    print(
        "| config | topology | parameters | GiB | TFLOP | traffic, GB | fits |\n" + "|---" * 7 + "|"
    )
    for config, topology, more in plans():
        if not re.search(flags.only, name := f"{config} {more}".strip()):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            options = f"--config={name} --topology={topology} --compiler={flags.compiler}".split()
            command = [*VLMO, "plan", *options, "--config.remat", f"--output={scratch}/plan.json"]
            failed = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
            plan = {} if failed else json.loads(Path(scratch, "plan.json").read_text())
        all_fit &= plan.get("fits", False)
        cells = (
            "failed"
            if failed
            else (
                f"{plan['parameters'] / 1e6:,.0f} M | {plan['memory_bytes'] / 2**30:.1f} | "
                f"{plan['matrix_flops'] / 1e12:.1f} | {plan['traffic_bytes'] / 1e9:.1f} | "
                f"{'yes' if plan['fits'] else 'no'}"
            )
        )
        print(f"| `{name}` | {topology} | {cells} |", flush=True)
    sys.exit(not all_fit)


if __name__ == "__main__":
    main()
