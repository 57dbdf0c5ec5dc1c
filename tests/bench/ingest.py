"""Spans per CPU-second, beside the other receivers."""

from statistics import median

from bench import contenders
from bench.results import in_turn, percentile, ratios, spread
from bench.traffic import Mix, Traffic

CASES = {
    "small": ("Small spans, batches of 512", Mix(runs=2000)),
    "plans": ("4 kB in each plan span", Mix(runs=1000, plan_text=4096)),
    "large": ("4 kB in every span", Mix(runs=400, plan_text=4096, other_text=4096)),
    "trickle": ("Batches of 8 from 32 senders", Mix(runs=256, batch=8, senders=32, at_once=1)),
}
RIVALS = (
    contenders.PlainWithRows,
    contenders.Floor,
    contenders.Collector,
    contenders.Rotel,
    contenders.RotelWithChecks,
)


def measure(case, effort, results, rivals=RIVALS):
    title, mix = CASES[case]
    traffic = Traffic(mix._replace(runs=effort.of(mix.runs, mix.senders)))
    warm_up = Traffic(mix._replace(runs=effort.of(mix.runs / 8, mix.senders)))
    rates = []
    with contenders.running(contenders.Sidewatch, contenders.Plain, *rivals) as receivers:
        for receiver in receivers:
            receiver.round(warm_up)
        measured = in_turn(receivers, effort.rounds, lambda each: each.round(traffic))
        for receiver, rounds in zip(receivers, measured, strict=True):
            rates.append([traffic.spans / each.cpu_seconds / 1000 for each in rounds])
            waits = [wait * 1000 for each in rounds for wait in each.waits]
            results.receivers.append(
                (
                    title if receiver is receivers[0] else "",
                    receiver.name,
                    spread(rates[-1], ",.1f" if median(rates[-1]) < 100 else ",.0f"),
                    spread(ratios(rates[0], rates[-1]), ".2f", "x"),
                    f"{median(waits):.0f}, {percentile(waits, 0.99):.0f}",
                    f"{contenders.mebibytes(receiver.pid, 'VmHWM'):.0f}",
                )
            )
    gains = ratios(*rates[:2])
    results.target(title, "1x the plain receiver", spread(gains, ".2f", "x"), median(gains) >= 1)
    size = f"{traffic.spans:,} spans of {traffic.bytes / traffic.spans:,.0f} B"
    results.details.append((f"{title}: one round", size))
