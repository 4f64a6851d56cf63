"""usage: vlmo plan --config=NAME[:preset] --topology=h100:8 [--config.KEY=VALUE] [--output=F]

Compiles the config's step for GPUs or TPUs that you do not have, and prints what each one needs. If
the run does not fit, it looks for the flags with which it would. It reads no dataset. It needs the
`cuda13` or the `tpu` extra, unless --compiler=cpu asks for a rougher estimate.
"""

from typing import TYPE_CHECKING, Any

from vlmo_jax.commands import outputs
from vlmo_jax.commands.configs import parse_with_config, read_config
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.distributed.footprint import GIB, Footprint, Need
from vlmo_jax.errors import UserError
from vlmo_jax.planning.devices import EXAMPLES, Topology, absent_devices

if TYPE_CHECKING:
    from vlmo_jax.planning.plan import Planner

KERNEL_NAMES = {"matrix": "matrix products", "attention": "cuDNN attention", "other": "all others"}


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("config", "", "The experiment.")
    flags.text("topology", "", EXAMPLES)
    flags.text("after", "", "The config that will train `init_from`, if that does not exist yet.")
    flags.choice(
        "compiler", ["tpu", "cpu"], "`cpu` simulates devices; else the chips' own is used."
    )
    flags.text("output", "", "Write the figures to this JSON file.")
    flags.text("hlo", "", "Write the compiled program to this text file.")
    config, options = parse_with_config(flags, arguments, required=["topology"]), flags.values
    topology = Topology.parse(options.topology)
    compiler = "cpu" if options.compiler == "cpu" else topology.compiler
    files = outputs.check_outputs(options, output=outputs.PLAN, hlo=outputs.PROGRAM)
    output, hlo = files.get("output"), files.get("hlo")
    devices = absent_devices(topology, compiler)  # before anything else starts JAX

    from vlmo_jax.distributed.cost import CHIPS
    from vlmo_jax.experiment.checks import check
    from vlmo_jax.experiment.config import read_settings
    from vlmo_jax.planning.abstract_inputs import planned_model
    from vlmo_jax.planning.plan import Planner

    settings, chip = read_settings(config), CHIPS[topology.kind]
    check(settings, topology.chips)
    after = planned_model(read_settings(read_config(options.after))) if options.after else None
    model = planned_model(settings, after)
    planner = Planner(settings, model, devices, chip)
    chosen = planner.chosen()
    asked = planner.plan_with(chosen)
    figures = {"topology": options.topology, "chips": topology.chips, "compiler": compiler}
    figures |= asked.figures | {"chosen": chosen.flags(planner.given)}
    if figures["chosen"]:
        print(f"The plain step is too large, so a run would choose {figures['chosen']}.")
    if asked.hlo:
        print(_report(figures, settings.batch_size, chip.is_gpu), flush=True)
    if asked.hlo and hlo:
        outputs.write_text(hlo, asked.hlo)
    if not figures["fits"]:
        figures["fits_with"] = _advise(planner)
    if not asked.hlo:  # the TPU compiler gives no program that is too large, only its reason
        raise UserError(f"It does not fit as it is: {figures['refusal']}")
    if output:
        outputs.write_json(output, figures)


def _advise(planner: "Planner") -> str | None:
    """Prints each try, as it takes a compile. Returns the flags that fit, if any do."""

    def tell(tried: Footprint, need: Need) -> None:
        if flags := tried.flags(planner.given):
            size = "" if need.refusal else f", in {need.total / GIB:.2f} GiB"
            print(f"{'It fits' if need.fits else 'Nor does it'} with {flags}{size}.", flush=True)

    if advised := planner.advised(tell):
        return advised.flags(planner.given)
    print("No remat, accumulation or sharding makes it fit. Use more chips or a smaller model.")
    return None


def _report(figures: dict[str, Any], batch: int, on_gpus: bool) -> str:
    parts = ", ".join(f"{name} {n / GIB:.2f}" for name, n in figures["memory_parts"].items())
    collectives = ", ".join(f"{kind} {n / 1e9:.3g}" for kind, n in figures["collectives"].items())
    lines = [
        f"{figures['parameters']:,} parameters on {figures['topology']}, with "
        f"{batch // figures['chips']} rows on each chip. A chip's share of a step:",
        f"  memory   {figures['memory_bytes'] / GIB:.2f} of "
        f"{figures['capacity_bytes'] / GIB:.3g} GiB ({parts})",
        f"  work     {figures['matrix_flops'] / 1e12:.3g} TFLOP, which take "
        f"{1000 * figures['least_seconds']:.3g} ms at the peak rate",
        f"  traffic  {figures['traffic_bytes'] / 1e9:.3g} GB ({collectives or 'no collectives'})",
    ]
    if "kernels" in figures:
        lines += _kernel_report(figures)
    if on_gpus:
        lines.append("The capacity is JAX's share of a card: XLA_CLIENT_MEM_FRACTION, or 0.75.")
    if figures["compiler"] == "cpu":
        lines.append(
            "This is the CPU compiler's estimate. The chips' own lays memory out otherwise."
        )
    return "\n".join([*lines, "It fits." if figures["fits"] else "It does not fit."])


def _kernel_report(figures: dict[str, Any]) -> list[str]:
    groups = figures["kernels"]
    return [
        f"  moved    {groups['all']['bytes'] / 1e9:.3g} GB, to and from the card's memory",
        f"  time     {1000 * groups['all']['estimated_seconds']:.3g} ms, so "
        f"{figures['estimated_samples_per_second']:,.0f} samples/s on all chips. This is an "
        "estimate, without collectives.",
        *(
            f"    {name:16}{groups[kind]['count']:7,} kernels{groups[kind]['bytes'] / 1e9:9.3g} GB"
            f"{1000 * groups[kind]['estimated_seconds']:9.3g} ms"
            for kind, name in KERNEL_NAMES.items()
        ),
    ]
